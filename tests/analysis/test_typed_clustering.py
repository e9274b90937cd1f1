"""Each column type from the file to the clusters, their profiles, the saved model and the output file."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.spatial.distance import pdist
from scipy.stats import circmean
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import haversine_distances

import kmx
from kmx.cli.cluster import assign, cluster
from kmx.preprocessing import fit_pipeline
from kmx.readers import read_file


def invoke_json(command, *arguments):
    result = CliRunner().invoke(command, [*map(str, arguments), "--json"], catch_exceptions=False)
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("name", "options", "types"),
    [
        ("ordinal_words", [], {"Q0": "ordinal"}),
        ("single_digit_missing_codes", [], {"item0": "numeric"}),
        ("real_999", [], {"price": "numeric"}),
        ("checkbox_columns", [], {"Q4_1": "binary", "age": "numeric"}),
        ("durations", [], {"swim": "duration"}),
        ("cyclic", [], {"hour_of_day": "cyclic", "minutes_online": "numeric"}),
        ("date_line", [], {"latitude": "geographic", "longitude": "geographic"}),
        ("numeric_codes", [], {"store_code": "categorical"}),
        ("unix_times", [], {"created_at": "date"}),
        ("sorted_id", [], {"X": "id"}),
        ("stray_period", [], {"region": "categorical"}),
        ("long_format", ["--group-by", "shop"], {"shop": "id", "product": "categorical", "sales": "numeric"}),
        ("genes_in_rows", ["--transpose"], {"sample": "id", "G0": "numeric"}),
    ],
)
def test_recovers_planted_clusters_and_assigns_them_again(cases, tmp_path, name, options, types):
    path, model, output = cases / "tables" / f"{name}.csv", tmp_path / "model.json", tmp_path / "out.csv"
    expected = np.loadtxt(path.with_suffix(".labels.txt"))
    result = invoke_json(cluster, path, *options, "--quick", "--save-model", model, "-o", output)
    assert result["n_clusters"] == len(set(expected))
    assert adjusted_rand_score(expected, result["labels"]) >= 0.95
    assert types.items() <= result["column_types"].items()
    assert pd.read_csv(output).cluster.tolist() == result["labels"]
    for source in (path, output):
        assert invoke_json(assign, model, source)["labels"] == result["labels"]


@pytest.mark.parametrize(
    ("center", "spread", "tolerance"), [((-17, 179), 3, 0.01), ((88, 0), 1, 0.01), ((0, 0), 80, 0)]
)
def test_encoded_locations_have_great_circle_distances(center, spread, tolerance):
    locations = center + np.random.RandomState(0).uniform(-1, 1, (100, 2)) * [spread, 2 * spread]
    locations[:, 1] = (locations[:, 1] + 180) % 360 - 180
    X = fit_pipeline(read_file(pd.DataFrame(locations, columns=["lat", "lon"])).dataset)[1].X
    arcs = haversine_distances(np.radians(locations))[np.triu_indices(100, 1)]
    # A worldwide data set has the chords of the arcs.
    expected = np.degrees(arcs if tolerance else 2 * np.sin(arcs / 2))
    np.testing.assert_allclose(pdist(X), expected, rtol=tolerance or 1e-6)


@pytest.mark.parametrize("scale", ["none", "auto", "zscore", "minmax", "robust", "log"])
def test_every_scaling_keeps_the_circle(scale):
    hours = np.array([23, 1, 5, 7, 11, 13, 23, 23, 0, 22] * 3, float)
    X = fit_pipeline(read_file(pd.DataFrame({"hour": hours})).dataset, scale)[1].X
    distances = np.linalg.norm(X[0:6:2] - X[1:6:2], axis=1)
    np.testing.assert_allclose(distances, distances[0])


@pytest.fixture(scope="module")
def visits():
    random, group = np.random.RandomState(0), np.repeat([0, 1], [70, 50])
    weeks = np.where(group, random.randint(40, 52, 120), random.randint(0, 30, 120))
    return pd.DataFrame(
        {
            "hour": (np.where(group, 13, 24) + random.normal(0, 1, 120)) % 24,
            "stay": pd.to_timedelta(np.where(group, 5400, 600) + random.randint(-60, 60, 120), "s"),
            "rating": np.where(group, "Good", random.choice(["Poor"] * 9 + ["Fair"], 120)),
            "day": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(7 * weeks + np.where(group, 5, random.randint(5, size=120)), "D"),
        }
    )


def test_profiles_follow_the_types(visits):
    result = kmx.cluster(visits, 2, quick=True).to_dict()
    assert result["labels"] == [0] * 70 + [1] * 50
    profile = result["profiles"][1]
    traits = {trait["column"]: trait for trait in profile["columns"] + profile["other_columns"]}
    assert traits["hour"]["words"] == "hour around 13:00"
    assert (traits["stay"]["words"], traits["stay"]["text"]) == (
        "long stay",
        str(visits.stay[70:].mean().round("s"))[-7:],
    )
    assert traits["rating"]["text"] == "Good"
    assert (traits["day"]["words"], traits["day"]["text"]) == ("recent day", str(visits.day[70:].mean().date()))
    assert traits["day weekday"]["words"] == "day weekday always Saturday"
    assert result["centers"][0][0] == pytest.approx(circmean(visits.hour[:70], 24))


def test_date_is_a_feature_on_request(visits):
    result = kmx.cluster(visits, 2, features="day", quick=True)
    assert result.labels.tolist() == [0] * 70 + [1] * 50
    assert result.assign(pd.DataFrame({"day": ["2024-12-24", "3 Feb 2024"]})).cluster.tolist() == [1, 0]


@pytest.mark.parametrize("options", [{}, {"algorithm": "kmeans", "scale": "zscore"}])
def test_missing_hour_in_a_new_row_is_imputed(visits, options):
    result = kmx.cluster(visits, 2, quick=True, **options)
    rows = visits.iloc[[0, -1]].assign(hour=np.nan)
    assert result.assign(rows, missing="median").cluster.tolist() == [0, 1]


def test_study_reads_types_and_groups(cases, tmp_path):
    tables = cases / "tables"
    datasets = [
        {"file": str(tables / f"{name}.csv"), "labels_file": str(tables / f"{name}.labels.txt"), **options}
        for name, options in [
            ("long_format", {"group_by": "shop"}),
            ("genes_in_rows", {"transpose": True}),
            ("cyclic", {"type": {"hour_of_day": "cyclic:24"}, "features": "hour_of_day"}),
        ]
    ]
    config = {"datasets": datasets, "algorithms": ["kmeans"], "metrics": ["ari"], "seeds": 1, "figures": []}
    assert kmx.run(config, tmp_path / "out").runs.ari.min() > 0.95


@pytest.mark.parametrize("options", [[], ["--no-rows"], ["--ignore", "signup date"]])
def test_note_on_ambiguous_dates_names_working_option(tmp_path, options):
    dates = [f"0{1 + i % 9}/0{1 + i % 7}/{2020 + i // 20 * 4}" for i in range(40)]
    frame = pd.DataFrame(np.random.RandomState(0).rand(40, 2) + np.repeat([0, 9], 20)[:, None], columns=["a", "b"])
    frame.assign(**{"signup date": dates}).to_csv(tmp_path / "t.csv", index=False)
    arguments = tmp_path / "t.csv", "-a", "kmeans", "-k", 2, "--quick", *options
    (note,) = (note for note in invoke_json(cluster, *arguments)["notes"] if "the day or the month" in note)
    assert "--type 'signup date=date:day-first'" in note
    result = invoke_json(cluster, *arguments, "--type", "signup date=date:day-first")
    assert note not in result["notes"]
    assert "signup date" in {row["column"] for row in result["breakdown"]}
