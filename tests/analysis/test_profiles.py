import numpy as np
import pandas as pd
import pytest
from scipy.stats import mannwhitneyu

import kmx
from kmx.analysis.profiles import profiler, statistics
from kmx.numeric.sampling import hash_rows, sample_evenly
from kmx.report.analysis.values import format_statistic

KMEANS = {"algorithm": "kmeans", "params": {"n_init": 5}, "quick": True}


def test_profiles_use_original_units(customers):
    result = kmx.cluster("t.csv", 3, scale="zscore", **KMEANS).to_dict()
    young, rare, rich = result["profiles"]
    assert [item["size"] for item in result["profiles"]] == [90, 60, 30]
    assert young["description"].startswith("low age")
    assert rare["description"].startswith("low visits")
    assert rich["columns"][0] == {
        "column": "spend",
        "level": None,
        "words": "high spend",
        "text": f"{customers.spend[150:].median():.0f}",
        "statistic": "median",
        "value": pytest.approx(customers.spend[150:].median()),
        "overall": pytest.approx(customers.spend.median()),
    }
    assert young["columns"][0]["value"] == pytest.approx(customers.age[:90].mean())
    assert rich["other_columns"][0]["words"] == "plan always gold"
    assert rich["typical_names"] == customers.name[rich["typical_rows"]].tolist()
    assert min(rich["typical_rows"]) >= 150
    assert result["explained_by"] is None


@pytest.mark.parametrize("seed", range(4))
def test_breakdown_matches_pandas_and_effect_size_is_cliffs_delta(seed):
    random = np.random.RandomState(seed)
    frame = pd.DataFrame({"a": random.randn(200), "b": random.randint(1, 6, 200), "c": random.rand(200)})
    frame = frame.assign(kind=random.choice(["x", "y", "z"], 200), label=random.choice(["p", "q"], 200))
    frame.loc[::9, "c"] = np.nan
    result = kmx.cluster(frame, 3, scale="auto", ignore="b", **KMEANS)
    groups, table = frame.groupby(result.labels), result.breakdown
    for name in "abc":
        np.testing.assert_allclose(table.loc[name, [0, 1, 2]].astype(float), groups[name].mean())
    for name, level in (("kind", "y"), ("label", "q")):
        fractions = (frame[name] == level).groupby(result.labels).mean()
        np.testing.assert_allclose(table.loc[f"{name}: {level}", [0, 1, 2]].astype(float), fractions)
    assert table.role[["a", "b", "label: p"]].tolist() == ["feature", "left out", "class"]
    rating = next(item for item in result._analysis.profiles.breakdowns if item.name == "b")
    inside, outside = frame.b[result.labels == 1], frame.b[result.labels != 1]
    delta = 2 * mannwhitneyu(inside, outside).statistic / len(inside) / len(outside) - 1
    assert rating.effect_sizes[1] == pytest.approx(delta)


@pytest.mark.parametrize("width", [30, 400])
def test_dominant_feature_is_found_in_last_column(width):
    random = np.random.RandomState(0)
    frame = pd.DataFrame(random.randint(1, 7, (300, width))).add_prefix("q")
    result = kmx.cluster(frame.assign(age=random.uniform(15, 300, 300)), 3, **KMEANS)
    assert result.to_dict()["explained_by"] == "age"
    assert sorted(text.split(",")[0] for text in result.profiles.description) == [
        "high age",
        "low age",
        "mid age",
    ]
    assert "'age' alone explains the split" in repr(result)
    assert "--scale auto" in result.notes[-1]
    assert not any("--ignore" in note for note in result.notes)
    assert len(result.breakdown) == min(width + 1, profiler.MAX_FEATURES)


@pytest.mark.parametrize(("noise", "factor", "expected"), [(0.1, 1, None), (1, 1, None), (1, 100, "t0")])
def test_redundant_feature_is_not_dominant_unless_it_has_most_variance(noise, factor, expected):
    random = np.random.RandomState(0)
    X = np.repeat([-1.0, 1.0], 100)[:, None] + random.randn(200, 40) * np.append(0.05, np.full(39, noise))
    X[:, 0] *= factor
    result = kmx.cluster(pd.DataFrame(X).add_prefix("t"), 2, **KMEANS)
    assert result.to_dict()["explained_by"] == expected
    assert ("alone explains" in repr(result)) == bool(expected)


def test_dominant_categorical_feature_suggests_ignore(customers):
    class ByPlan:
        def fit_predict(self, X):
            return np.arange(180) >= 150

    result = kmx.cluster(customers[["plan", "age"]], algorithm=ByPlan, scale="auto", quick=True)
    assert result.profiles.description[1].startswith("plan always gold")
    assert "'plan' alone explains" in result.notes[-1]
    assert "--ignore plan" in result.notes[-1]


def test_tiny_cluster_is_profiled_despite_sampling(monkeypatch):
    monkeypatch.setattr(statistics, "_SAMPLE_SIZE", 200)
    X = np.random.RandomState(0).randn(5000, 2)
    X[:6, 1] += 500
    large, tiny = kmx.cluster(X, 2, **KMEANS).to_dict()["profiles"]
    assert (tiny["columns"][0]["words"], tiny["size"], large["size"]) == ("high column 2", 6, 4994)
    assert tiny["columns"][0]["value"] == pytest.approx(np.median(X[:6, 1]), abs=1)


@pytest.mark.parametrize(
    ("value", "deviation", "unit", "text"),
    [
        (1968.81, 18, "", "1968.8"),
        (52247.2, 33000, "$", "52,247 $"),
        (0.1234, 0.05, "%", "12.3%"),
        (1700000011.67, 9, "", "1700000011.7"),
        (-1e-17, 1, "", "0.00"),
        (3e-170, 1e-170, "", "3e-170"),
    ],
)
def test_statistic_precision_follows_dispersion(value, deviation, unit, text):
    variable, empty = statistics.Variable("x", "feature", np.empty(0), unit=unit), np.empty(0)
    breakdown = statistics.Breakdown(variable, None, "mean", empty, value, empty, empty, 0, deviation)
    assert format_statistic(breakdown, value) == text


def test_row_hashes_are_frozen_and_sampling_preserves_duplicate_fraction():
    rows = np.array([[0.0, np.nan], [-0.0, -np.nan], [1, 2], [2, 1]])
    hashes = hash_rows(rows)
    assert hashes[0] == hashes[1]
    assert [f"{item:016x}" for item in hashes[2:]] == ["45e1623f0c8b11e9", "bd44f82fea27c150"]
    X = (np.arange(10_000) % 10 == 0)[:, None] * 1.0
    assert X[sample_evenly(np.argsort(hash_rows(X)), 100)].sum() == 10


def profile_groups(frame, groups):
    class Given:
        def fit_predict(self, X):
            return groups

    return kmx.cluster(frame, algorithm=Given, quick=True).to_dict()


def test_feature_that_misses_a_cluster_does_not_explain_the_split():
    random, groups = np.random.RandomState(0), np.repeat([0, 1, 2], [600, 380, 20])
    frame = pd.DataFrame({"a": np.array([0, 9, 0])[groups], "b": np.array([0, 0, 9])[groups]}) + random.rand(1000, 2)
    assert profile_groups(frame, groups)["explained_by"] is None
    assert profile_groups(frame[:980], groups[:980])["explained_by"] == "a"


def test_cluster_is_not_named_for_a_value_that_another_matches():
    random, groups = np.random.RandomState(0), np.repeat([0, 1, 2], [600, 100, 90])
    frame = pd.DataFrame({"cash": 9.0 * (groups > 0), "trips": np.array([4, 3, 5])[groups]}) + random.randn(790, 2)
    _, first, second = (profile["description"] for profile in profile_groups(frame, groups)["profiles"])
    assert "trips" in first and "trips" in second and first != second


def test_equal_medians_give_way_to_means():
    random, groups = np.random.RandomState(0), np.repeat([0, 1, 2], [400, 310, 290])
    amounts = (
        np.exp(random.randn(1000))
        * np.array([1, 6, 9])[groups]
        * (random.rand(1000) < np.array([0.3, 0.4, 0.8])[groups])
    )
    frame = pd.DataFrame({"amount": amounts, "x": groups + random.rand(1000)})
    row = next(row for row in profile_groups(frame, groups)["breakdown"] if row["column"] == "amount")
    assert row["values"] == pytest.approx(frame.amount.groupby(groups).mean().tolist())


@pytest.mark.parametrize("seed", range(30))
def test_every_trait_is_true_of_the_data(seed):
    random = np.random.RandomState(seed)
    groups = np.repeat(np.arange(4), np.sort(random.randint(10, 300, 4))[::-1] - np.arange(4))
    n_rows = len(groups)
    frame = pd.DataFrame(
        {
            "sparse": random.exponential(size=n_rows) * (random.rand(n_rows) < random.rand(4)[groups] ** 3),
            "spread": random.randn(4)[groups] + random.randn(n_rows) * random.rand(4)[groups],
            "flag": 1.0 * (random.rand(n_rows) < random.choice([0, 0.5, 1], 4)[groups]),
        }
    )
    for profile in profile_groups(frame, groups)["profiles"]:
        for trait in profile["columns"]:
            words, column = trait["words"].removeprefix("very "), frame[trait["column"]]
            values = column.groupby(groups).agg("median" if trait["statistic"] == "median" else "mean")
            value, adjective = values[profile["cluster"]], words.split()[0]
            reference = values[int(words.rpartition("#")[2])] if " than #" in words else trait["overall"]
            assert trait["value"] == pytest.approx(value)
            assert {
                "mid": values.min() < value < values.max(),
                "narrow": column[groups == profile["cluster"]].std() < column.std(),
                "always": value == 1,
                "never": value == 0,
                "mostly": value > 0.5,
                **dict.fromkeys(["high", "higher", "more"], value > reference),
                **dict.fromkeys(["low", "lower", "less", "seldom"], value < reference),
            }[adjective], words
