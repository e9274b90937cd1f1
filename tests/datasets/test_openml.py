"""Every request here goes to a server on loopback."""

import hashlib
import json

import pytest

from kmx.datasets import openml
from kmx.errors import KmxError
from kmx.study.planning import build_plan

ARFF = b"""@relation trees
@attribute serial numeric
@attribute kind {oak,elm}
@attribute width numeric
@attribute height numeric
@attribute price numeric
@data
71,oak,1.5,2,9.5
33,elm,2.5,4,1.25
96,oak,0.1,8,3.5
"""


def publish_dataset(server, **fields):
    metadata = {
        "id": "7",
        "name": "trees",
        "version": "2",
        "url": f"{server.url}/trees.arff",
        "md5_checksum": hashlib.md5(ARFF).hexdigest(),
        "licence": "CC0",
        "default_target_attribute": "kind",
        "row_id_attribute": "serial",
        "ignore_attribute": ["price"],
    }
    listing = {"data": {"dataset": [{"did": 99, "version": 3}, {"did": 7, "version": 2}]}}
    server.missing_status = 412
    server.files = {
        "/trees.arff": ARFF,
        "/api/7": json.dumps({"data_set_description": metadata | fields}).encode(),
        "/api/list/data_name/trees/status/active": json.dumps(listing).encode(),
        "/api/list/data_name/trees/data_version/2/status/all": json.dumps(listing).encode(),
    }


def load_entry(entry):
    plan = build_plan({"datasets": [entry], "algorithms": [{"use": "kmeans", "params": {"n_clusters": 2}}]})
    return next(iter(plan.datasets.values()))


@pytest.mark.parametrize("entry", [{"openml": 7}, {"openml": "Trees"}, {"openml": "trees", "version": 2}, "openml/7"])
def test_columns_have_declared_roles_and_second_load_is_offline(file_server, entry):
    publish_dataset(file_server)
    load_entry(entry)
    file_server.files.clear()
    dataset = load_entry(entry)
    assert dataset.X.tolist() == [[1.5, 2], [2.5, 4], [0.1, 8]]
    assert [dataset.class_names[code] for code in dataset.y] == ["oak", "elm", "oak"]
    description = openml.describe_openml(7)
    assert (description.format_size(), description.terms) == ("3 rows, 2 columns, 2 classes", "CC0")


def test_numeric_target_is_neither_label_nor_feature(file_server):
    publish_dataset(file_server, default_target_attribute="price", ignore_attribute='"kind","serial"')
    dataset = load_entry({"openml": 7})
    assert (dataset.y, dataset.feature_names) == (None, ("width", "height"))


@pytest.mark.parametrize(
    ("name", "fields", "fault", "message"),
    [
        ("trees", {"md5_checksum": "0" * 32}, "", "does not match its checksum"),
        ("trees", {"url": None}, "", "Cannot parse"),
        ("trees", {}, "truncated", "was truncated"),
        ("trees", {}, "truncated without length", "Cannot download"),
        ("shrubs", {}, "", "OpenML has no data set 'shrubs'"),
    ],
)
def test_failure_is_an_error_and_caches_nothing(file_server, cache_directory, name, fields, fault, message):
    publish_dataset(file_server, **fields)
    file_server.fault = fault
    with pytest.raises(KmxError, match=message):
        load_entry({"openml": name})
    assert [path for path in cache_directory.rglob("*") if path.is_file()] == []
