title: kmx's algorithms beside scikit-learn's clusterers
description: >-
  Twelve bundled and generated sets. Algorithms that take a cluster count get the true one; Auto,
  Ant-based and Adaptive find their own, and Auto also runs with the true count. Everything else is at its default,
  and nothing is tuned.
seeds: 5
reference: Auto

datasets:
  - {name: iris, scale: zscore}
  - {name: wine, scale: zscore}
  - {name: glass, scale: zscore}
  - {name: ecoli, scale: zscore}
  - {name: pima, scale: zscore}
  - {name: separated, blobs: {n_samples: 500, centers: 5, seed: 1}}
  - {name: overlapping, blobs: {n_samples: 500, centers: 6, separation: 3.5, seed: 2}}
  - {name: many, blobs: {n_samples: 600, centers: 20, separation: 6, seed: 3}}
  - {name: unequal, blobs: {n_samples: [400, 60, 30, 15], spread: [2, 1, 0.5, 0.5], seed: 4}}
  - {name: outliers, blobs: {n_samples: 400, n_features: 10, centers: 4, outliers: 20, seed: 5}}
  - {name: moons, moons: {n_samples: 300, seed: 6}}
  - {name: rings, rings: {n_samples: 300, seed: 7}}

algorithms:
  - {name: Auto, use: auto}
  - {name: Auto given k, use: auto, params: &k {n_clusters: classes}}
  - {name: k-means, use: kmeans, params: *k}
  - {name: Annealed, use: sa-kmeans, params: *k}
  - {name: Ant-based, use: ant-kmeans}
  - {name: Adaptive, use: adaptive-sa-kmeans}
  - {name: AP, use: ap, params: *k}
  - {name: SVD-SAP, use: svd-sap, params: *k}
  - {name: sklearn KMeans, use: sklearn.cluster.KMeans, params: *k}
  - {name: Ward, use: ward}
  - {name: Gaussian mixture, use: gmm}
  - {name: Single link, use: sklearn.cluster.AgglomerativeClustering, params: {<<: *k, linkage: single}}
  # HDBSCAN is left out: it breaks ties differently on different processors, so `kmx check` could not guard it.

metrics: [ari, silhouette, n_clusters]
