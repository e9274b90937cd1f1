"""Name normalization, and suggestions for common config errors."""

import pytest

from kmx.errors import KmxError
from kmx.study.planning import build_plan


def build_test_plan(**config):
    return build_plan({"datasets": ["iris"], "algorithms": ["kmeans"], "seeds": 1} | config)


def test_metric_references_are_case_insensitive():
    plan = build_test_plan(
        algorithms=[
            {"use": "kmeans", "grid": {"n_init": [1, 2]}, "select": "ARI"},
            {"name": "Theirs", "quoted": {"NMI": {"iris": 0.7}}},
        ],
        metrics=["ARI", {"name": "NMI", "use": "nmi", "params": {"average_method": "max"}}],
        tables=[{"name": "t", "metrics": ["Ari", "NMI", "Purity"], "percent": ["NMI"]}],
        figures=[{"name": "f", "show": "spread", "metrics": "ARI"}],
        claims=[{"claim": "c", "metric": "ARI", "subject": "kmeans", "is": "higher", "versus_value": 0}],
        statistics=["ARI"],
    )
    assert list(plan.metrics) == ["ari", "nmi", "purity"]
    assert plan.metrics["nmi"].params == {"average_method": "max"}
    assert plan.quoted[0].values == {("iris", "nmi"): (0.7, None, 0.005)}


def test_builtin_metric_can_be_renamed():
    plan = build_test_plan(metrics=[{"name": "ACC", "use": "accuracy"}], tables=[{"name": "t", "metrics": "acc"}])
    assert [(metric.name, metric.noun) for metric in plan.metrics.values()] == [("ACC", "ACC")]


@pytest.mark.parametrize(
    ("config", "suggestion"),
    [
        ({"metrics": [{"name": "Accuracy", "use": "purity"}]}, "'Accuracy' is another metric"),
        ({"metrics": [{"name": "Time", "use": "seconds"}]}, "Write 'seconds'"),
        ({"metrics": [{"use": "ari", "better": "lower"}]}, "Remove 'better'"),
        ({"metrics": ["ACC"]}, "Did you mean 'accuracy'"),
        ({"metrics": ["DBI"]}, "Did you mean 'davies_bouldin'"),
        ({"runs": 5}, "Did you mean 'seeds'"),
        ({"scale": "minmax"}, "defaults: {scale: ...}"),
        ({"tables": [{"name": "t", "caption": "c"}]}, "Did you mean 'title'"),
        ({"datasets": [{"file": "X.npy", "labels": "y.npy"}]}, r"Did you mean 'labels_file'\?$"),
        ({"datasets": [{"use": "data.py:load"}]}, "with 'loader'"),
        ({"datasets": [([[1], [2]], [0, 1])]}, "X: ..., y: ..."),
        (
            {"algorithms": [{"use": "kmeans", "grid": {"n_init": {"from": 1, "stop": 3}}}]},
            "Did you mean 'to'",
        ),
    ],
)
def test_error_suggests_intended_key_or_name(config, suggestion):
    with pytest.raises(KmxError, match=f"(?m){suggestion}"):
        build_test_plan(**config)
