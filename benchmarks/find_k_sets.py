"""Discrete tables with a known number of clusters, for the valley search's tests."""

import numpy as np
from sklearn.datasets import make_blobs

CORNERS = [[0, 0], [12, 0], [0, 12]]


def round_fraction_to_step(ages, rng, fraction=0.6, step=5):
    return np.where(rng.uniform(size=ages.shape) < fraction, np.round(ages / step) * step, ages)


def generate_noisy_patterns(patterns, rng):
    labels_true = rng.randint(len(patterns), size=300)
    return (np.array(patterns)[labels_true] + (rng.uniform(size=(300, len(patterns[0]))) < 0.05)) % 2, labels_true


def generate_ages(rng, n_columns=1):
    return rng.normal(40, 10, (800, n_columns))


STRUCTURELESS = {
    "two coins": lambda rng: rng.randint(2, size=(300, 2)),
    "three coins": lambda rng: rng.randint(2, size=(300, 3)),
    "four coins": lambda rng: rng.randint(2, size=(300, 4)),
    "unfair coins": lambda rng: rng.uniform(size=(1000, 3)) < [0.15, 0.5, 0.7],
    "rare flags": lambda rng: rng.uniform(size=(2000, 6)) < 0.05,
    "one rating": lambda rng: rng.randint(1, 6, size=(300, 1)),
    "two ratings": lambda rng: rng.randint(1, 6, size=(500, 2)),
    "a wide flag and a rating": lambda rng: rng.randint([2, 5], size=(300, 2)) * [100, 1],
    "whole ages, most in fives": lambda rng: round_fraction_to_step(generate_ages(rng).round(), rng),
    "exact ages, most in fives": lambda rng: round_fraction_to_step(generate_ages(rng), rng),
    "ages, nearly all in fives": lambda rng: round_fraction_to_step(generate_ages(rng).round(), rng, 0.97),
    "ages in fives and tens": lambda rng: round_fraction_to_step(
        round_fraction_to_step(generate_ages(rng).round(), rng), rng, 0.3, 10
    ),
    "two heaped ages": lambda rng: round_fraction_to_step(generate_ages(rng, 2).round(), rng),
}


DISCRETE_CLUSTER_KINDS = [
    "four flags",
    "twelve flags",
    "ratings",
    "heaped ages",
    "a flag that shifts a rating",
    "six repeated rows",
    "repeated blobs",
    "tight blobs",
    "blobs in a row",
    "blobs in a square",
]


def generate_discrete_clusters(kind, rng):
    if kind.endswith("flags"):
        return generate_noisy_patterns([[0] * 4, [1] * 4] if kind == "four flags" else np.eye(3).repeat(4, 1), rng)
    if kind == "ratings":
        X, labels_true = make_blobs(300, centers=[[1.5, 1.5], [4.5, 4.5]], cluster_std=0.6, random_state=rng)
        return X.round().clip(1, 5), labels_true
    if kind == "heaped ages":
        X, labels_true = make_blobs(800, centers=[[25], [65]], cluster_std=5, random_state=rng)
        return round_fraction_to_step(X.round(), rng), labels_true
    if kind == "a flag that shifts a rating":
        labels_true = rng.randint(2, size=300)
        return np.column_stack([100 * labels_true, labels_true + rng.randint(4, size=300)]), labels_true
    if kind == "six repeated rows":
        return rng.uniform(size=(6, 2)).repeat(40, axis=0), np.arange(6).repeat(40)
    if kind == "repeated blobs":
        return tuple(part.repeat(100, axis=0) for part in make_blobs(30, centers=CORNERS, random_state=rng))
    centers, spread = {
        "tight blobs": (CORNERS, 0.25),
        "blobs in a row": ([[10 * i, 0] for i in range(5)], 0.5),
        "blobs in a square": ([*CORNERS, [12, 12]], 1),
    }[kind]
    X, labels_true = make_blobs(600, centers=centers, cluster_std=spread, random_state=rng)
    return X.round(), labels_true
