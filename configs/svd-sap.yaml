title: Wang et al. 2014, SVD-SAP
description: >-
  Tables 1 to 3 of "Self-adaptive affinity propagation clustering algorithm based on singular value decomposition",
  rebuilt from the paper's prose. Its own numbers could not be recovered, so only its claims are compared.
seeds: 10

datasets: [wine, glass, ecoli, pima]

algorithms:
  - name: AP
    use: ap
    params: &shared {n_clusters: classes, damping: 0.5, convergence_iter: 50, max_iter: 1000, refine: false}
    note: >-
      The similarity is minus the squared distance on unscaled columns. The preference is searched until a
      converged run gives the class count.
  - name: k-means
    use: kmeans
    params: {n_clusters: classes, init: random}
  - name: SVD-SAP
    use: svd-sap
    params: &svd {<<: *shared, damping: rising, error_ratio: 0.1, singular_values: plain, center: true}
    note: The damping rises from 0.4 to 0.9 in 100 iterations.
  - name: SVD-SAP literal
    use: svd-sap
    params: {<<: *svd, center: false}
    note: The decomposition of the uncentred data, as the paper's text has it.

metrics: [silhouette, accuracy, iterations, n_clusters]
statistics: []

tables:
  - {name: table1, title: The four UCI data sets, show: datasets}
  - name: table2
    title: Clustering accuracy
    metrics: [silhouette, accuracy]
    baseline: true
    summary: [mean, rank]
    notes: >-
      The silhouette is the only index that the paper names for its "accuracy". It uses plain distances in the
      unreduced space.
  - {name: table2-sizes, title: The cluster sizes behind the accuracies, show: sizes}
  - name: table3
    title: Iterations
    metrics: [iterations]
    summary: [mean, rank]
    notes: AP's and SVD-SAP's counts include the 50 iterations of the stop rule. k-means has no such window.
  - name: table3-details
    title: When the exemplars settled, what the search for the class count cost, and what it found
    notes: A range of preferences gives the class count, and the scores vary within it. The search takes the first.
    metrics: [settled_iteration, total_iterations, preference]
    algorithms: [AP, SVD-SAP, SVD-SAP literal]
  - {name: time, title: "Seconds for one fit, search included", metrics: [seconds]}

claims:
  - claim: On wine, SVD-SAP needs under a tenth of AP's iterations
    metric: iterations
    subject: SVD-SAP
    is: lower
    versus: AP
    factor: 0.1
    datasets: wine
    beside: total_iterations
    note: >-
      The paper counts one run at a tuned preference. The total adds our search for that preference, in which
      AP first oscillates up to its cap at the paper's damping: a cost of our search, not of a run that converges.
  - claim: SVD-SAP needs far fewer iterations than k-means
    metric: iterations
    subject: SVD-SAP
    is: lower
    versus: k-means
    note: Read generously, as any fewer.
  - claim: SVD-SAP needs far fewer iterations than k-means, not counting its stop window
    metric: settled_iteration
    subject: SVD-SAP
    is: lower
    versus: k-means
    versus_metric: iterations
  - {claim: SVD-SAP converges faster than AP, metric: iterations, subject: SVD-SAP, is: lower, versus: AP}
  - claim: SVD-SAP takes less time than AP
    metric: seconds
    subject: SVD-SAP
    is: lower
    versus: AP
    note: The times include the search for the class count, where AP oscillates at damping 0.5 before that is raised.
  - &clearly
    claim: SVD-SAP is clearly more accurate on wine and pima, by silhouette
    metric: silhouette
    subject: SVD-SAP
    is: higher
    versus: [AP, k-means]
    margin: 0.02
    datasets: [wine, pima]
    note: '"Clearly" is read as by more than 0.02. See table2-sizes for how uneven the split of pima is.'
  - {<<: *clearly, claim: "SVD-SAP is clearly more accurate on wine and pima, by the true labels", metric: accuracy}
  - &little
    claim: The three differ little on glass, by silhouette
    metric: silhouette
    subject: SVD-SAP
    is: close
    versus: [AP, k-means]
    margin: 0.05
    datasets: glass
  - {<<: *little, claim: "The three differ little on glass, by the true labels", metric: accuracy}
