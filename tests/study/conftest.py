import zipfile
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def extract_release(version):
    """Extract old.yaml and the output directory that kmx `version` wrote for it, and return that directory."""
    with zipfile.ZipFile(Path(__file__).with_name(f"written-by-{version}.zip")) as archive:
        archive.extractall()
    return Path("results/old")


@pytest.fixture
def release_0_1_0():
    return extract_release("0.1.0")


@pytest.fixture
def release_0_2_0():
    """Also extracts loaded-by-0.2.0.json, which has what that release's own `kmx.load` returned."""
    return extract_release("0.2.0")
