"""The follow-up questions on a fitted clustering of 8 columns, beside what an analyst would write instead: a
scikit-learn tree with the same number of leaves for the rules, and `predict` with SciPy's Kolmogorov-Smirnov test
for drift. kmx also writes the SQL, and computes each row's confidence and flags.
"""

import warnings
from collections.abc import Iterator

import numpy as np
from scipy.stats import ks_2samp
from sklearn.cluster import KMeans
from sklearn.tree import DecisionTreeClassifier

import kmx
from benchmarks.harness import Case, Comparison, compare_with_peers, generate_input, make_case
from kmx.analysis.rules.rule_set import build_rule_set

TITLE = "Follow-up questions"

_K = 5


def _generate_rows(n_rows: int) -> np.ndarray:
    return generate_input("blobs", n_rows, k=_K)


def _compare_rules(name: str, n_rows: int) -> Comparison:
    X = _generate_rows(n_rows)
    result = kmx.cluster(X, _K, algorithm="kmeans", quick=True)
    tree, labels = DecisionTreeClassifier(max_leaf_nodes=len(result.rules), random_state=0), result.labels
    return compare_with_peers(
        name,
        lambda: build_rule_set(result._analysis).accuracy,
        {"scikit-learn": lambda: tree.fit(X, labels).score(X, labels)},
        lambda ours, theirs: f"accuracy {ours:.3f} against {theirs:.3f}",
    )


def _compare_drift(name: str, n_rows: int) -> Comparison:
    old, new = np.split(np.random.RandomState(0).permutation(_generate_rows(2 * n_rows)), 2)
    new[:, 0] += old[:, 0].std()
    result, peer = kmx.cluster(old, _K, algorithm="kmeans", quick=True), KMeans(_K, random_state=0).fit(old)

    def assign_with_kmx() -> int:
        with warnings.catch_warnings(action="ignore"):
            return len(result.assign(new).attrs["drift"]["columns"])

    def assign_with_peer() -> int:
        peer.predict(new)
        return int(np.count_nonzero(ks_2samp(old, new).pvalue < 0.01 / old.shape[1]))

    peers = {"scikit-learn and SciPy": assign_with_peer}
    return compare_with_peers(name, assign_with_kmx, peers, lambda ours, theirs: ours == theirs)


def _compare_split(name: str, n_rows: int) -> Comparison:
    X = _generate_rows(n_rows)

    def split_with_peer() -> int:
        scaled = X * [2, *[1] * (X.shape[1] - 1)]
        labels = KMeans(_K, random_state=0).fit_predict(scaled)
        return _K + KMeans(2, random_state=0).fit_predict(scaled[labels == np.bincount(labels).argmax()]).max()

    return compare_with_peers(
        name,
        lambda: kmx.cluster(X, _K, algorithm="kmeans", quick=True, split={0: 2}, weight={"1": 2}).n_clusters,
        {"scikit-learn": split_with_peer},
        lambda ours, theirs: bool(ours == theirs),
    )


def list_cases() -> Iterator[Case]:
    tasks = {"Rules": _compare_rules, "Assignment and drift": _compare_drift, "Weight and split": _compare_split}
    for task, compare in tasks.items():
        for n_rows in (2_000, 200_000):
            name = f"{task}, {n_rows:,} rows"
            yield make_case(name, compare, n_rows)
