title: Qin et al. 2011, adaptive annealed k-means
description: >-
  Table 1 of "Improvement of k-means clustering algorithm based on simulated annealing algorithm", rebuilt from
  the paper's prose. The paper does not describe its ten groups of 50 objects, beyond saying that group 3 is not
  spherical, so the data are ours and the numbers are not the paper's.
seeds: 20

datasets:
  - {name: group 1, blobs: {centers: 2, n_samples: 47, outliers: 3, seed: 1}}
  - {name: group 2, blobs: {centers: 3, n_samples: 47, outliers: 3, seed: 2}}
  - {name: group 3, moons: {n_samples: 50, seed: 3}}
  - {name: group 4, blobs: {centers: 4, n_samples: 47, outliers: 3, seed: 4}}
  - {name: group 5, blobs: {centers: 5, n_samples: 47, outliers: 3, seed: 5}}
  - {name: group 6, blobs: {centers: 2, n_samples: 47, outliers: 3, seed: 6}}
  - {name: group 7, blobs: {centers: 3, n_samples: 47, outliers: 3, seed: 7}}
  - {name: group 8, blobs: {centers: 4, n_samples: 47, outliers: 3, seed: 8}}
  - {name: group 9, blobs: {centers: 5, n_samples: 47, outliers: 3, seed: 9}}
  - {name: group 10, blobs: {centers: 3, n_samples: 47, outliers: 3, seed: 10}}

algorithms:
  - name: k-means
    use: kmeans
    params: {n_clusters: classes, init: random, stop: error, tol: 0}
    note: Given the true k.
  - name: SA k-means
    use: sa-kmeans
    params:
      n_clusters: classes
      init: random
      moves: random
      refine: false
      start_temperature: 1.0
      cooling: 0.7
      moves_per_temperature: 10
      final_temperature: 0.001
    note: >-
      Given the true k. A move puts one centre elsewhere and reruns k-means. Its iterations are the first
      k-means run's passes plus the temperature levels.
  - name: Ant-based
    use: ant-kmeans
    params: {method: paper, n_ants: 10, move_probability: 0.9, min_heap_size: 4}
    note: Ants on a toroidal grid build heaps, which give k. The paper states no threshold, so several are tried.
  - name: Improved
    use: adaptive-sa-kmeans
    params: {method: paper, min_neighbors: 3, move_probability: 0.1}
    note: The paper gives no value for L, which decides k. Choosing k by merging groups is our extension.

metrics: [iterations, compactness, n_clusters]
statistics: [compactness]

tables:
  - name: table1
    title: Iterations, compactness and cluster count of four algorithms
    reference: Improved
    notes: Group 3 is two moons. The others are 2 to 5 blobs of 47 points in all, with 3 outliers.
  - name: table1-alternatives
    title: The other ways to count iterations and to score outliers
    metrics: [total_iterations, compactness_inliers]
    reference: Improved

claims:
  - claim: The improved algorithm needs the fewest iterations, counting its final run
    metric: iterations
    subject: Improved
    is: lower
    versus: &others [k-means, SA k-means, Ant-based]
    beside: total_iterations
    over: mean
  - claim: The improved algorithm needs the fewest iterations, counting its search for k
    metric: total_iterations
    subject: Improved
    is: lower
    versus: *others
    over: mean
  - claim: The improved algorithm has the best compactness, with its outliers left out
    metric: compactness_inliers
    subject: Improved
    is: lower
    versus: *others
    datasets: &blobs [group 1, group 2, group 4, group 5, group 6, group 7, group 8, group 9, group 10]
    over: mean
    note: The algorithms are scored on different rows here, which favours those that drop outliers.
  - claim: The improved algorithm has the best compactness, with all 50 points scored
    metric: compactness
    subject: Improved
    is: lower
    versus: *others
    datasets: *blobs
    over: mean
  - claim: Its cluster count agrees with the ant-based algorithm's
    metric: n_clusters
    subject: Improved
    is: close
    versus: Ant-based
    margin: 0.5
    datasets: *blobs
  - claim: Its cluster count is near the true one
    metric: k_error
    subject: Improved
    is: close
    versus_value: 0
    margin: 1
    datasets: *blobs
  - claim: On the non-spherical group 3 its compactness goes wrong
    metric: compactness
    subject: Improved
    is: higher
    datasets: group 3
    versus_datasets: *blobs
  - claim: On the non-spherical group 3 its cluster count goes wrong
    metric: k_error
    subject: Improved
    is: higher
    datasets: group 3
    versus_value: 0.5
