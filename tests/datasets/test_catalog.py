import shutil
import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_iris, load_wine

from kmx.datasets import catalog
from kmx.datasets.catalog import BUNDLED_DATASETS, load_bundled
from kmx.datasets.named import describe_named_dataset, load_named_dataset
from kmx.errors import KmxError
from kmx.system.bundled import DATA_DIRECTORY


@pytest.mark.parametrize(
    ("name", "shape", "sizes"),
    [
        ("wine", (178, 13), [59, 71, 48]),
        ("glass", (214, 9), [70, 76, 17, 13, 9, 29]),
        ("ecoli", (336, 7), [143, 77, 2, 2, 35, 20, 5, 52]),
        ("iris", (150, 4), [50, 50, 50]),
        ("pima", (768, 8), [500, 268]),
    ],
)
def test_shapes_and_class_sizes_match_published_values(name, shape, sizes):
    dataset = load_bundled(name)
    assert (dataset.X.shape, dataset.class_sizes) == (shape, sizes)
    assert (len(dataset.feature_names), len(dataset.class_names)) == (shape[1], len(sizes))
    assert f"{shape[0]} rows, {shape[1]} columns, {len(sizes)} classes" == describe_named_dataset(name).format_size()
    assert dataset.redistributable == (name != "pima")


@pytest.mark.parametrize(("name", "load"), [("wine", load_wine), ("iris", load_iris)])
def test_values_match_sklearn(name, load):
    np.testing.assert_array_equal(load_bundled(name).X, load().data)
    np.testing.assert_array_equal(load_bundled(name).y, load().target)


@pytest.mark.parametrize(
    ("name", "file", "delimiter", "columns"),
    [
        ("wine", "wine.data", ",", range(1, 14)),
        ("glass", "glass.data", ",", range(1, 10)),
        ("ecoli", "ecoli.data", None, range(1, 8)),
        ("iris", "bezdekIris.data", ",", range(4)),
    ],
)
def test_values_match_original_files(reference_data, name, file, delimiter, columns):
    original = np.loadtxt(reference_data / "uci" / file, delimiter=delimiter, usecols=columns)
    np.testing.assert_array_equal(load_bundled(name).X, original)


def test_modified_or_missing_file_is_rejected(tmp_path, monkeypatch):
    shutil.copy(DATA_DIRECTORY / "iris.csv", tmp_path)
    monkeypatch.setattr(catalog, "DATA_DIRECTORY", tmp_path)
    (tmp_path / "iris.csv").write_bytes((DATA_DIRECTORY / "iris.csv").read_bytes().replace(b"5.1", b"5.2", 1))
    with pytest.raises(KmxError, match=r"checksum.*Reinstall"):
        load_bundled("iris")
    with pytest.raises(KmxError, match="Cannot read the wine data"):
        load_bundled("wine")


def test_missing_package_error_names_package(monkeypatch):
    monkeypatch.setattr(catalog, "find_spec", lambda name: None)
    with pytest.raises(KmxError, match="faraway"):
        load_bundled("pima")


def test_unknown_name_gets_suggestion():
    with pytest.raises(KmxError, match="Did you mean 'wine'"):
        load_named_dataset("wines")


def test_data_readme_lists_every_checksum():
    readme = (DATA_DIRECTORY / "README.md").read_text(encoding="utf-8")
    assert [name for name, entry in BUNDLED_DATASETS.items() if entry.sha256 not in readme] == []


def test_loading_imports_neither_pandas_nor_sklearn():
    code = (
        "import sys; from kmx.datasets.catalog import *; [*map(load_bundled, BUNDLED_DATASETS)];"
        "print({'pandas', 'sklearn'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
