"""Every request here goes to a server on loopback."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from kmx.datasets import uci
from kmx.datasets.catalog import load_bundled
from kmx.errors import KmxError
from kmx.readers import FileOptions

TABLE = b"tag,width,height,site,price,kind\n7,1.5,2,10,9.5,oak\n3,2.5,4,30,1.25,elm\n9,0.1,8,20,3.5,oak\n"
ROLES = {
    "tag": "ID",
    "width": "Feature",
    "height": "Feature",
    "site": "Other",
    "price": "Target",
    "kind": "Target",
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        if server.stalls_on and server.stalls_on in self.path:
            server.released.wait(10)
            return
        is_table = self.path == "/data.csv"
        body = (
            server.table if is_table else server.reply or json.dumps({"status": 200, "data": server.metadata}).encode()
        )
        self.send_response(server.table_status if is_table else server.status)
        self.send_header("Content-Length", str(len(body) + server.lost_bytes * is_table))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        server.requests, server.released = [], threading.Event()
        server.table, server.reply, server.status, server.lost_bytes, server.stalls_on = (
            TABLE,
            b"",
            200,
            0,
            "",
        )
        server.table_status = 200
        server.metadata = {
            "uci_id": 5,
            "name": "Trees",
            "data_url": f"{address}/data.csv",
            "num_instances": 3,
            "dataset_doi": "10.0/trees",
            "additional_info": None,
            "intro_paper": None,
            "variables": [
                {"name": name, "role": role, "type": "Categorical" if name == "kind" else "Continuous"}
                for name, role in ROLES.items()
            ],
        }
        monkeypatch.setattr("ucimlrepo.fetch.API_BASE_URL", f"{address}/api")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("KMX_CACHE_DIR", str(tmp_path / "cache"))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


def test_columns_have_repository_roles():
    dataset = uci.load_uci(5, FileOptions())
    assert dataset.X.tolist() == [[1.5, 2], [2.5, 4], [0.1, 8]]
    assert [dataset.class_names[code] for code in dataset.y] == ["oak", "elm", "oak"]
    assert dataset.source == "Trees, UCI Machine Learning Repository, id 5, doi:10.0/trees"
    assert any("price" in note and "not a feature" in note for note in dataset.notes)


@pytest.mark.parametrize(
    ("options", "features", "classes"),
    [
        (FileOptions(label="SITE"), ("width", "height"), ("10", "20", "30")),
        (FileOptions(label=-3), ("width", "height"), ("10", "20", "30")),
        (FileOptions(label="none"), ("width", "height"), ()),
        (FileOptions(ignore=["kind", 2]), ("height",), ()),
        (FileOptions(features="width,price", id=1), ("width", "price"), ("elm", "oak")),
    ],
)
def test_options_override_repository_roles(options, features, classes):
    dataset = uci.load_uci(5, options)
    assert (dataset.feature_names, dataset.class_names) == (features, classes)


def test_missing_value_is_rejected_by_default(server):
    server.table = TABLE.replace(b"2.5", b"")
    with pytest.raises(KmxError, match="blank"):
        uci.load_uci(5, FileOptions())
    assert uci.load_uci(5, FileOptions(missing="drop")).n_rows == 2


def test_recorded_glass_response_matches_bundled_dataset(server, reference_data):
    metadata = json.loads((reference_data / "ucimlrepo" / "glass_42_api_reply.rebuilt.json").read_bytes())["data"]
    server.metadata = metadata | {"data_url": server.metadata["data_url"]}
    server.table = (reference_data / "ucimlrepo" / "glass_42_data.csv").read_bytes()
    dataset = uci.load_uci(42, FileOptions())
    np.testing.assert_array_equal(dataset.X, load_bundled("glass").X)
    np.testing.assert_array_equal(dataset.y, load_bundled("glass").y)


def test_categorical_features_are_not_numeric(server):
    server.metadata["variables"][3] |= {"role": "Feature", "type": "Categorical"}
    server.table += TABLE.partition(b"\n")[2]
    assert uci.load_uci(5, FileOptions()).feature_names == ("width", "height")
    assert uci.load_uci(5, FileOptions(), mixed=True).categories == {2: ("10", "20", "30")}


def test_class_named_none_is_not_missing(server):
    server.table = TABLE.replace(b"elm", b"None")
    assert uci.load_uci(5, FileOptions()).class_names == ("None", "oak")


def test_slightly_overstated_row_count_is_accepted(server):
    server.table += TABLE.partition(b"\n")[2] * 64
    server.metadata["num_instances"] = 197
    dataset = uci.load_uci(5, FileOptions())
    assert dataset.n_rows == 195
    assert "UCI states 197 rows, but its table has 195." in dataset.notes


def test_non_importable_dataset_error_suggests_file(server):
    server.metadata["data_url"] = None
    with pytest.raises(KmxError, match=r"does not offer it for import.*'file'"):
        uci.fetch_dataset(236)


def test_name_resolves_to_id_and_is_downloaded_once(server, tmp_path):
    path = uci.fetch_dataset("Glass")
    assert uci.fetch_dataset("42") == uci.fetch_dataset(42) == path
    assert path.is_relative_to(tmp_path / "cache")
    assert path.read_bytes() == TABLE
    assert server.requests == ["/api?id=42", "/data.csv"]


@pytest.mark.parametrize("suffix", [".csv", ".json"])
def test_corrupt_cache_is_downloaded_again(server, suffix):
    corrupt_path = uci.fetch_dataset(5).with_suffix(suffix)
    corrupt_path.write_bytes(corrupt_path.read_bytes()[:-9])
    assert uci.fetch_dataset(5).read_bytes() == TABLE
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"table": TABLE[: TABLE.index(b"9,0.1")]}, "2 of 3 rows"),
        ({"table": TABLE[:-9]}, "last row truncated"),
        ({"table": TABLE[:-2], "lost_bytes": 2}, "Cannot download"),
        ({"table": b"<html>\nDown for repair"}, "Cannot parse the response"),
        ({"table": b""}, "Cannot parse the response"),
        ({"reply": b"<html>"}, "Cannot parse the response"),
        ({"reply": b"[]"}, "Cannot parse the response"),
        ({"reply": b'{"status": 404, "message": "No such set"}'}, "No such set. Check the id"),
        ({"reply": b'{"status": 500, "message": "Database error"}'}, "Database error. UCI may be down"),
        ({"reply": b'{"status": 503}'}, "UCI may be down"),
        ({"table_status": 503}, "UCI may be down"),
        ({"status": 503}, "Cannot download"),
        ({"stalls_on": "api"}, "timed out after 0.5 seconds"),
        ({"stalls_on": "csv"}, "timed out after 0.5 seconds"),
    ],
)
def test_failed_download_is_reported_and_not_cached(server, tmp_path, monkeypatch, fault, message):
    vars(server).update(fault)
    if "stalls_on" in fault:
        monkeypatch.setattr("kmx.datasets.download.TIMEOUT_SECONDS", 0.5)
    with pytest.raises(KmxError, match=message):
        uci.fetch_dataset(5)
    assert not (tmp_path / "cache").exists()
    assert socket.getdefaulttimeout() is None


@pytest.mark.parametrize(
    ("name", "message"),
    [("pima", "no longer offers"), ("0", "neither"), ("../1", "neither")],
)
def test_invalid_id_is_rejected_without_request(server, name, message):
    with pytest.raises(KmxError, match=message):
        uci.fetch_dataset(name)
    assert server.requests == []


def test_unwritable_cache_error_names_environment_variable(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(KmxError, match="KMX_CACHE_DIR"):
        uci.fetch_dataset(5)


def test_name_is_resolved_once_and_shares_the_cache_with_its_id(server):
    path = uci.fetch_dataset("Old Trees")
    assert uci.fetch_dataset("old trees") == uci.fetch_dataset(5) == path
    assert server.requests == ["/api?name=Old%20Trees", "/data.csv"]


def test_description_has_size_and_citation():
    description = uci.describe_uci(5)
    assert description.format_size() == "3 rows, 2 columns, 2 classes"
    assert description.citations[0].format_text() == "Trees. UCI Machine Learning Repository. doi:10.0/trees"
