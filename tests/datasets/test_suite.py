"""The suite's data is not in the repository, so most tests serve generated files under its names, on loopback."""

import gzip
import hashlib
import socket
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn import datasets
from sklearn.metrics import adjusted_rand_score

import kmx
from kmx.cli import main
from kmx.config.loading import parse_config
from kmx.datasets import suite
from kmx.datasets.named import describe_named_dataset, list_dataset_names, load_named_dataset
from kmx.errors import KmxError
from kmx.study.planning import build_plan

X = np.repeat([[0.0, 0], [0, 9], [50, 0]], 10, axis=0) + np.random.RandomState(0).rand(30, 2)
LABELINGS = [np.repeat([1, 1, 2], 10), np.r_[0, np.repeat([1, 2, 3], 10)[1:]]]


@pytest.fixture(autouse=True)
def serve_generated_sets(file_server, monkeypatch):
    for name in ("sipu/flame", "sipu/pathbased"):
        arrays = {"data": X, "labels0": LABELINGS[0], "labels1": LABELINGS[1]}
        texts = ("".join(f"{' '.join(map(str, np.ravel(row)))}\n" for row in array) for array in arrays.values())
        files = {f"/{name}.{kind}.gz": gzip.compress(text.encode()) for kind, text in zip(arrays, texts, strict=True)}
        file_server.files |= files
        index = suite.read_suite_index()
        checksums = [hashlib.sha256(content).hexdigest() for content in files.values()]
        monkeypatch.setitem(index, name, replace(index[name], sha256=checksums))


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_dataset_is_downloaded_once_and_label_0_is_noise(file_server):
    for _ in range(2):
        dataset = load_named_dataset("SIPU/Flame")
    assert len(file_server.requests) == 3
    assert np.array_equal(dataset.X, X)
    assert dataset.class_sizes == [20, 10]
    assert dataset.alternative_labelings[0][:2].tolist() == [-1, 0]


@pytest.mark.parametrize("form", ["directory", "file URL", "http URL"])
def test_mirror_replaces_the_host(file_server, tmp_path, monkeypatch, form):
    (mirror := tmp_path / "my mirror").joinpath("sipu").mkdir(parents=True)
    for path, content in file_server.files.items():
        (mirror / path[1:]).write_bytes(content)
    file_server.files = {f"/mirror{path}": content for path, content in file_server.files.items()}
    locations = {"directory": str(mirror), "file URL": mirror.as_uri(), "http URL": f"{file_server.url}/mirror/"}
    monkeypatch.setenv("KMX_DATA_MIRROR", locations[form])
    assert np.array_equal(load_named_dataset("sipu/flame").X, X)
    assert len(file_server.requests) == (3 if form == "http URL" else 0)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("wrong content", "does not match its checksum"),
        ("truncated", "was truncated"),
        ("truncated without length", "checksum: it is truncated"),
        ("missing", "HTTP 404"),
        ("stall", "timed out"),
        ("closed port", "unreachable"),
        ("empty directory", "missing or unreadable"),
    ],
)
def test_failed_download_is_one_error_and_leaves_cache_intact(
    file_server, cache_directory, tmp_path, monkeypatch, fault, message
):
    load_named_dataset("sipu/pathbased")
    cached, file_server.fault = read_tree(cache_directory), fault
    if fault == "wrong content":
        file_server.files["/sipu/flame.data.gz"] = gzip.compress(b"1 2\n")
    elif fault == "missing":
        file_server.files.clear()
    elif fault == "stall":
        monkeypatch.setattr("kmx.datasets.download.TIMEOUT_SECONDS", 0.2)
    elif fault == "empty directory":
        monkeypatch.setenv("KMX_DATA_MIRROR", str(tmp_path))
    with socket.socket() as reserved_port:
        reserved_port.bind(("127.0.0.1", 0))
        if fault == "closed port":
            monkeypatch.setenv("KMX_DATA_MIRROR", f"http://127.0.0.1:{reserved_port.getsockname()[1]}")
        with pytest.raises(KmxError, match=f"{message}.*KMX_DATA_MIRROR") as raised:
            build_plan({"datasets": ["sipu/flame", {"suite": "fcps"}, "iris"], "algorithms": ["kmeans"]})
    assert len(str(raised.value).splitlines()) == 1
    assert len(file_server.requests) <= 4
    assert read_tree(cache_directory) == cached


def test_corrupt_cache_file_is_downloaded_again():
    (suite.fetch_suite_files(["sipu/flame"]) / "sipu/flame.data.gz").write_bytes(b"corrupt")
    assert np.array_equal(load_named_dataset("sipu/flame").X, X)


def test_unwritable_cache_names_the_variable(cache_directory):
    cache_directory.write_text("a file")
    with pytest.raises(KmxError, match="KMX_CACHE_DIR"):
        load_named_dataset("sipu/flame")


def test_external_metrics_use_the_closest_labeling(tmp_path):
    (tmp_path / "mine.py").write_text("def count_classes(truth, labels): return len(set(truth))")
    config = {
        "seeds": 1,
        "datasets": [
            "sipu/flame",
            {"name": "first", "use": "sipu/flame", "labeling": 0},
            {"name": "sample", "use": "sipu/flame", "sweep": {"rows": [15]}},
        ],
        "algorithms": [{"use": "ward", "grid": {"n_clusters": [2, 3]}}],
        "metrics": ["ari", "k_error", f"{tmp_path}/mine.py:count_classes"],
        "figures": [],
    }
    runs = kmx.run(config, tmp_path, jobs=1).runs.groupby("dataset")[["ari", "k_error", "count_classes"]]
    assert runs.get_group("sipu/flame").values.tolist() == [[1, 0, 2], [1, 0, 3]]
    assert runs.get_group("sample (rows=15)").values.tolist() == [[1, 0, 2], [1, 0, 3]]
    expected = adjusted_rand_score(LABELINGS[0], np.repeat([0, 1, 2], 10))
    assert runs.get_group("first").values[1] == pytest.approx([expected, 1, 2])
    for suffix in ("md", "tex"):
        assert "closest" in (tmp_path / f"study/ari.{suffix}").read_text()


@pytest.mark.parametrize(
    ("entry", "count"),
    [
        ({"suite": "all"}, 75),
        ({"suite": "FCPS"}, 9),
        ({"suite": ["fcps", "uci"], "exclude": ["atom", "uci/wine"]}, 15),
        ({"suite": "all", "exclude": "wut"}, 53),
        ({"suite": "sipu", "max_rows": 10_000}, 16),
    ],
)
def test_suite_entry_expands_to_its_members(entry, count):
    config, errors = parse_config({"datasets": [{"name": "group", **entry}], "algorithms": ["kmeans"]})
    assert (len(errors), len(config.group_members["group"])) == (0, count)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("flame", "Did you mean 'sipu/flame'"),
        ("sipu/flam", "Did you mean 'sipu/flame'"),
        ("fcps", "{suite: fcps}"),
        ({"suite": "fcsp"}, "Did you mean 'fcps'"),
        ({"suite": "fcps", "exclude": "fcps/atoms"}, "Did you mean 'fcps/atom'"),
        ({"suite": "fcps", "max_rows": 5}, "leave no data set"),
        ({"use": "sipu/flame", "labeling": 2}, "at most 1"),
    ],
)
def test_invalid_entry_has_a_remedy(entry, message):
    with pytest.raises(KmxError, match=message):
        build_plan({"datasets": [entry], "algorithms": ["kmeans"]})


@pytest.mark.parametrize("name", ["digits", "breast_cancer", "diabetes", "linnerud"])
def test_sklearn_dataset_matches_its_description(name):
    dataset, description = load_named_dataset(name.replace("_", "-")), describe_named_dataset(f"sklearn/{name}")
    assert np.array_equal(dataset.X, getattr(datasets, f"load_{name}")().data)
    assert dataset.X.shape == (description.n_rows, description.n_features)
    assert len(dataset.class_sizes) == sum(description.class_counts)


def test_commands_list_offline_and_fetch_into_the_cache(file_server, cache_directory):
    def run_command(*arguments):
        result = CliRunner().invoke(main, ["data", *arguments])
        assert result.exit_code == 0, result.output
        return result.stdout

    listing = run_command()
    assert [name for name in list_dataset_names() if f" {name} " not in listing] == []
    for text in ("240 rows, 2 columns, 2 classes in 2 labelings", "research use only", "Medico"):
        assert text in run_command("show", "sipu/flame")
    assert "@article{thrun2020," in run_command("show", "--bibtex", "fcps")
    assert file_server.requests == []
    assert run_command("fetch", "sipu/flame").strip() in map(str, read_tree(cache_directory))


def test_index_matches_the_published_suite(reference_data, monkeypatch):
    monkeypatch.setenv("KMX_DATA_MIRROR", str(reference_data / "clustering-data-v1"))
    suite.read_suite_index.cache_clear()
    for name, entry in suite.read_suite_index().items():
        dataset = load_named_dataset(name)
        assert dataset.X.shape == (entry.n_rows, entry.n_features)
        assert [len(variant.class_sizes) for variant in dataset.split_labelings()] == entry.class_counts
