title: The k-means listing's demo
description: >-
  Lloyd's algorithm as a widely copied Java listing has it: start from the first k rows, make at most ten
  passes, and stop once the centres move less than 0.1 in all. Its demo draws four points from each of three
  squares. Here the demo is drawn 200 times, and two other starts stand beside the listing's.
seeds: 200

datasets:
  - name: 12 points
    boxes: {ranges: [[1, 3], [0, 1], [3, 4]], n_samples: [4, 4, 4]}
    redraw: true

algorithms:
  - name: First rows
    use: kmeans
    params: &listing {n_clusters: 3, init: first, stop: shift, tol: 0.1, max_iter: 10}
    note: The listing, less its two bugs (an empty cluster gives NaN; the shift skips the last coordinate).
  - {name: Random, use: kmeans, params: {<<: *listing, init: random}}
  - {name: k-means++, use: kmeans, params: {<<: *listing, init: k-means++}}

metrics: [iterations, compactness, accuracy, silhouette, recovered]

tables:
  - name: demo
    title: The listing's demo from three starts
    rows: algorithms
    metrics: [recovered, iterations, compactness, accuracy, silhouette]

claims:
  - claim: The demo recovers its three groups
    metric: recovered
    subject: First rows
    is: close
    versus_value: 1
    margin: 0.05
    note: The listing prints no result; this is what its demo sets out to show, read as 95% of draws.
  - claim: The first-rows start recovers the groups in about half of all draws
    metric: recovered
    subject: First rows
    is: close
    versus_value: 0.5
    margin: 0.1
    note: Our expectation, not the listing's. All three starting centres come from the first square.
