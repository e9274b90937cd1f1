"""Measure SuperKMeans in its own environment. Arguments: the input .npy file, k, and the output .npz file."""

import sys

import numpy as np
from superkmeans import SuperKMeans

from benchmarks.harness import measure_job

if __name__ == "__main__":
    input_path, n_clusters, output_path = sys.argv[1:]
    X = np.load(input_path)
    options = {"iters": 15, "sampling_fraction": 1.0, "early_termination": False}
    measured = measure_job(lambda: SuperKMeans(int(n_clusters), X.shape[1], **options).train(X))
    np.savez(output_path, seconds=measured.seconds, peak_bytes=measured.peak_bytes, centers=measured.result)
