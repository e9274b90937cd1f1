import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def cases():
    """Return the directory of small edge-case input files."""
    return Path(__file__).parent / "cases"


@pytest.fixture(scope="session")
def reference_data():
    """Return the directory in KMX_REFERENCE_DATA, which has published data that may not be redistributed."""
    directory = os.environ.get("KMX_REFERENCE_DATA")
    if not directory:
        pytest.skip("KMX_REFERENCE_DATA is not set")
    return Path(directory)


@pytest.fixture(scope="session", autouse=True)
def state_directory(tmp_path_factory):
    """Keep the digests of output files out of the user's state directory."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield
