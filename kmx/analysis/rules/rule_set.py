"""Fitting the rules of an analysis, and stating each as a sentence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from kmx.analysis.features import FeatureFormat, has_rule_columns, has_vector_features, list_feature_formats
from kmx.analysis.output.rows import get_cluster_heading
from kmx.analysis.rules.sql import Expression, build_expression, format_statement
from kmx.analysis.rules.tree import Condition, Node, Path, fit_tree
from kmx.formatting.phrases import format_cluster
from kmx.numeric.disclosure import MIN_DISCLOSED_SIZE, find_rare_values
from kmx.numeric.sampling import sample_stratified
from kmx.records import Ints

if TYPE_CHECKING:
    from kmx.analysis.analysis import Analysis

_MAX_FEATURES = 30
_SAMPLE_SIZE = 5_000
_MIN_SAMPLED_PER_CLUSTER = 20
_LEAVES_PER_CLUSTER, _MIN_LEAF_LIMIT, _MAX_LEAF_LIMIT = 4, 24, 256
_MIN_LEAF_SIZE = 2
_MIN_GAIN_BESIDE_VECTORS = 0.75
"""The fraction of the majority baseline's errors that rules must remove if they omit a text or a vector."""


@dataclass(frozen=True)
class Rule:
    """A leaf of the tree."""

    cluster: int
    text: str
    """The rule as a sentence."""
    n_rows: int
    precision: float
    """The fraction of its `n_rows` rows that are in `cluster`."""


@dataclass(frozen=True, eq=False)
class RuleSet:
    rules: list[Rule]
    """By cluster, and then by descending row count. Every row matches exactly one."""
    labels: Ints
    """The cluster that the rules give each row."""
    accuracy: float
    """The fraction of all rows to which the rules give their cluster."""
    sql: str
    unreadable: list[str]
    """The features that the tree could not use, because SQL cannot read them."""


def build_rule_set(analysis: Analysis) -> RuleSet | None:
    clustering, file = analysis.clustering, analysis.file
    min_size = 1 if analysis.show_rows else MIN_DISCLOSED_SIZE
    strata = [rows for rows in clustering.strata if len(rows) >= min_size]
    if not has_rule_columns(file) or not clustering.n_clusters or not strata:
        return None
    formats = list_feature_formats(file.build_feature_schema())
    root, expressions, unreadable = _fit_readable_tree(analysis, strata, formats)
    labels, rules = np.empty_like(clustering.labels), []
    has_missing = {j: bool(np.isnan(file.dataset.X[:, j]).any()) for j in expressions}
    pending = [(root, np.arange(len(labels)))]
    leaf_paths = dict(root.iterate_leaves())
    while pending:
        node, rows = pending.pop()
        if node.condition is not None:
            is_match = expressions[node.condition.feature].match_rows(node.condition)[rows]
            pending += zip(node.children, (rows[is_match], rows[~is_match]), strict=True)
            continue
        labels[rows] = node.label
        text = _format_rule(leaf_paths[node], format_cluster(node.label, clustering.names), formats, has_missing)
        precision = np.count_nonzero(clustering.labels[rows] == node.label) / max(1, len(rows))
        rules.append(Rule(node.label, text, len(rows), precision))
    accuracy, baseline = float(np.mean(labels == clustering.labels)), max(map(len, strata)) / len(labels)
    # If the components of a vector determine the clusters, a tree on the other features is trivial or fits noise.
    if has_vector_features(file) and accuracy - baseline < _MIN_GAIN_BESIDE_VECTORS * (1 - baseline):
        return None
    rules.sort(key=lambda rule: (rule.cluster < 0, rule.cluster, -rule.n_rows))
    sql = format_statement(root, expressions, get_cluster_heading(file.table), clustering.names)
    return RuleSet(rules, labels, accuracy, sql, unreadable)


def _fit_readable_tree(
    analysis: Analysis, strata: list[Ints], formats: list[FeatureFormat]
) -> tuple[Node, dict[int, Expression], list[str]]:
    """Fit a tree on a sample of `strata`. Return it, the SQL of its features, and the features that have none."""
    file, show_rows = analysis.file, analysis.show_rows
    rows = np.concatenate(sample_stratified(strata, _SAMPLE_SIZE, _MIN_SAMPLED_PER_CLUSTER))
    table_columns, names = set(file.table.columns), file.dataset.feature_names
    ranks = {name: rank for rank, name in enumerate(row.variable.name for row in analysis.profiles.breakdowns)}
    features = [j for j, column in enumerate(file.roles.features) if column in table_columns]
    features = sorted(features, key=lambda j: (ranks.get(names[j], math.inf), names[j]))[:_MAX_FEATURES]
    columns = {j: file.dataset.X[rows, j].astype(float) for j in features}
    categorical = columns.keys() & file.dataset.categories
    for j in () if show_rows else categorical:
        columns[j][find_rare_values(columns[j])] = np.nan
    max_leaves = min(_MAX_LEAF_LIMIT, max(_MIN_LEAF_LIMIT, _LEAVES_PER_CLUSTER * len(strata)))
    min_leaf_size = min(_MIN_LEAF_SIZE, *map(len, strata)) if show_rows else MIN_DISCLOSED_SIZE
    expressions: dict[int, Expression] = {}
    # The components of a vector or an embedding are no columns of the table.
    derived = (column.name.partition("[")[0] for column in file.roles.features if column not in table_columns)
    unreadable = list(dict.fromkeys(derived))
    # Building an expression reads a whole column, so it is done only for the features that a tree uses.
    while True:
        root = fit_tree(columns, categorical, analysis.clustering.labels[rows], max_leaves, min_leaf_size)
        used = {condition.feature for _, path in root.iterate_leaves() for condition, _ in path}
        for j in sorted(used - expressions.keys()):
            if expression := build_expression(file, j, formats[j].levels, show_rows=show_rows):
                expressions[j] = expression
            else:
                unreadable.append(names[j])
                del columns[j]
        if used <= expressions.keys():
            return root, expressions, unreadable


def _format_rule(path: Path, cluster: str, formats: list[FeatureFormat], has_missing: dict[int, bool]) -> str:
    clauses = []
    for j in dict.fromkeys(condition.feature for condition, _ in path):
        tests = [(condition, is_match) for condition, is_match in path if condition.feature == j]
        text = (_format_levels if tests[0][0].levels else _format_interval)(tests, formats[j])
        if text != "missing" and has_missing[j] and not any(is_match for _, is_match in tests):
            text += " (or missing)"
        clauses.append(f"{formats[j].name} is {text}")
    return f"If {' and '.join(clauses)}, then {cluster}." if clauses else f"Every row is given {cluster}."


def _format_levels(tests: Sequence[tuple[Condition, bool]], feature: FeatureFormat) -> str:
    excluded = frozenset().union(*(condition.levels for condition, is_match in tests if not is_match))
    included = [condition.levels for condition, is_match in tests if is_match]
    codes = frozenset.intersection(*included) - excluded if included else excluded
    names = [feature.levels[code] for code in sorted(codes)]
    return " or ".join(names) if included else f"{'neither' if names[1:] else 'not'} {' nor '.join(names)}"


def _format_interval(tests: Sequence[tuple[Condition, bool]], feature: FeatureFormat) -> str:
    low = max((test.threshold for test, is_match in tests if test.is_above == is_match), default=-math.inf)
    high = min((test.threshold for test, is_match in tests if test.is_above != is_match), default=math.inf)
    if low >= high:
        return "missing"
    if feature.levels:
        levels = [level for code, level in enumerate(feature.levels) if low < code <= high]
        return " or ".join(levels) if len(levels) < 3 else f"from {levels[0]} to {levels[-1]}"
    bounds = [
        f"{relation} {feature.format_threshold(bound)}"
        for relation, bound in (("over", low), ("at most", high))
        if math.isfinite(bound)
    ]
    return " but ".join(bounds) or "not missing"
