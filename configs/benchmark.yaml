# Downloads its data on first use, so `make reproduce` and `make check` leave it out.
title: Tuned baselines on the smaller data sets of Gagolewski's benchmark suite
description: >-
  Every data set of the suite with at most 1,050 rows. Algorithms that take a cluster count get that of the first
  reference labeling. Each algorithm that has parameters tries up to six combinations of its default grid.
seeds: 3
selection: {trials: 6, seeds: 1}

datasets:
  - {suite: [fcps, graves, other, sipu, wut], max_rows: 1050}
  - {suite: uci, max_rows: 1050, scale: zscore}

algorithms:
  - auto
  - {use: kmeans, grid: default, select: ari}
  - {use: minibatch-kmeans, grid: default, select: ari}
  - {use: kmedoids, grid: default, select: ari}
  - {use: fcm, grid: default, select: ari}
  - {use: gmm, grid: default, select: ari}
  - ward
  - {use: single, grid: default, select: ari}
  - {use: average, grid: default, select: ari}
  - {use: complete, grid: default, select: ari}
  - {use: dpc, grid: default, select: ari}
  - {use: dbscan, grid: default, select: ari}
  - {use: hdbscan, grid: default, select: ari}
  - {use: spectral, grid: default, select: ari}

metrics: [ari, nca]
