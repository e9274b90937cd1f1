title: Which readings make the papers' claims hold
description: >-
  Two papers leave choices open, and a reading is one way to settle them all. A claim holds under a reading only if it
  is true on all its data sets. For SVD-SAP (Wang et al. 2014) the choices are the similarity, column scaling, the rank
  rule, centring and the damping schedule; for the improved k-means (Qin et al. 2011), how k is searched for.
seeds: 10

datasets:
  - wine
  - glass
  - ecoli
  - pima
  - {name: wine minmax, use: wine, scale: minmax}
  - {name: glass minmax, use: glass, scale: minmax}
  - {name: ecoli minmax, use: ecoli, scale: minmax}
  - {name: pima minmax, use: pima, scale: minmax}
  - {name: 2 blobs, blobs: {centers: 2, n_samples: 47, outliers: 3}, redraw: true}
  - {name: 3 blobs, blobs: {centers: 3, n_samples: 47, outliers: 3}, redraw: true}
  - {name: 5 blobs, blobs: {centers: 5, n_samples: 47, outliers: 3}, redraw: true}
  - {name: moons, moons: {n_samples: 50}, redraw: true}

algorithms:
  - {name: k-means, use: kmeans, params: {n_clusters: classes, init: random}}
  - name: AP
    use: ap
    params: &shared {n_clusters: classes, damping: 0.5, convergence_iter: 50, max_iter: 1000, refine: false}
    grid: {affinity: [euclidean, plain-euclidean]}
    datasets: &uci [wine, glass, ecoli, pima, wine minmax, glass minmax, ecoli minmax, pima minmax]
    note: '"euclidean" is the squared distance, as Frey and Dueck have it; the paper''s prose has the plain one.'
  - name: AP stuck
    use: ap
    params: {preference: -1501780, damping: 0.5, convergence_iter: 50, refine: false}
    grid: {max_iter: [1000, 2000]}
    datasets: wine
    note: At a preference that gives three clusters once the damping is raised, but with it held at 0.5.
  - name: SVD-SAP
    use: svd-sap
    params: {n_clusters: classes, convergence_iter: 50, max_iter: 1000, refine: false}
    grid:
      affinity: [euclidean, plain-euclidean]
      singular_values: [plain, squared]
      center: [true, false]
      damping: [rising, falling]
    datasets: *uci
    note: The paper's text has the damping rise from 0.4, and its Algorithm 1 has it fall from 0.9.
  - name: SA k-means
    use: sa-kmeans
    params:
      {n_clusters: classes, init: random, moves: random, refine: false, start_temperature: 1.0, cooling: 0.7,
       moves_per_temperature: 10, final_temperature: 0.001}
    datasets: &groups [2 blobs, 3 blobs, 5 blobs, moons]
  - {name: Ant-based, use: ant-kmeans, grid: {method: [paper, valleys]}, datasets: *groups}
  - name: Improved
    use: adaptive-sa-kmeans
    grid: {method: [paper, valleys]}
    datasets: *groups
    note: '"paper" picks k by the Calinski-Harabasz index, and "valleys" by dips in density. Both searches are ours.'

metrics: [iterations, silhouette, accuracy]
statistics: []

tables:
  - {name: wang-iterations, title: Iterations, metrics: iterations, datasets: *uci, algorithms: &wang [k-means, AP, SVD-SAP]}
  - {name: wang-silhouette, title: Silhouette, metrics: silhouette, datasets: *uci, algorithms: *wang}
  - {name: wang-accuracy, title: Accuracy, metrics: accuracy, datasets: *uci, algorithms: *wang, baseline: true}
  - name: qin
    title: Qin et al.'s algorithms under both counts, both scorings and both searches
    metrics: [iterations, total_iterations, compactness, compactness_inliers, n_clusters]
    datasets: *groups
    algorithms: [k-means, SA k-means, Ant-based, Improved]
    rows: algorithms

claims:
  - &tenth
    claim: "Wang: on wine, SVD-SAP needs under a tenth of the iterations of an AP that converges"
    metric: iterations
    subject: SVD-SAP
    is: lower
    versus: AP
    factor: 0.1
    readings: {no scaling: wine, min-max scaling: wine minmax}
  - <<: *tenth
    claim: "Wang: the same, against an AP that oscillates up to its cap"
    versus: AP stuck
    readings: {no scaling: wine}
  - &fewer
    claim: "Wang: SVD-SAP needs fewer iterations than k-means"
    metric: iterations
    subject: SVD-SAP
    is: lower
    versus: k-means
    readings:
      no scaling: [wine, glass, ecoli, pima]
      min-max scaling: [wine minmax, glass minmax, ecoli minmax, pima minmax]
  - {<<: *fewer, claim: "Wang: SVD-SAP converges faster than AP", versus: AP}
  - &clearly
    claim: "Wang: SVD-SAP is clearly more accurate on wine and pima, by silhouette"
    metric: silhouette
    subject: SVD-SAP
    is: higher
    versus: [AP, k-means]
    margin: 0.02
    readings: {no scaling: [wine, pima], min-max scaling: [wine minmax, pima minmax]}
  - {<<: *clearly, claim: "Wang: SVD-SAP is clearly more accurate on wine and pima, by the true labels", metric: accuracy}
  - &little
    claim: "Wang: SVD-SAP, AP and k-means differ little on glass, by silhouette"
    metric: silhouette
    subject: SVD-SAP
    is: close
    versus: [AP, k-means]
    margin: 0.05
    readings: {no scaling: glass, min-max scaling: glass minmax}
  - {<<: *little, claim: "Wang: SVD-SAP, AP and k-means differ little on glass, by the true labels", metric: accuracy}
  - &fewest
    claim: "Qin: the improved k-means needs the fewest iterations, counting the final run"
    metric: iterations
    subject: Improved
    is: lower
    versus: [k-means, SA k-means, Ant-based]
    datasets: &blobs [2 blobs, 3 blobs, 5 blobs]
  - {<<: *fewest, claim: "Qin: the improved k-means needs the fewest iterations, counting the search for k", metric: total_iterations}
  - {<<: *fewest, claim: "Qin: it has the best compactness, with outliers left out", metric: compactness_inliers}
  - {<<: *fewest, claim: "Qin: it has the best compactness, with all points scored", metric: compactness}
  - {claim: "Qin: its k agrees with the ant-based algorithm's", metric: n_clusters, subject: Improved, is: close, versus: Ant-based, margin: 0.5, datasets: *blobs}
  - {claim: "Qin: its k is near the true one", metric: k_error, subject: Improved, is: close, versus_value: 0, margin: 1, datasets: *blobs}
  - {claim: "Qin: its compactness goes wrong on the non-spherical group", metric: compactness, subject: Improved, is: higher, datasets: moons, versus_datasets: *blobs}
  - {claim: "Qin: its k goes wrong on the non-spherical group", metric: k_error, subject: Improved, is: higher, datasets: moons, versus_value: 0.5}
