import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parent.parent


def test_wheel_runs_bundled_datasets_in_empty_directory(tmp_path):
    site, work = tmp_path / "site", tmp_path / "work"
    work.mkdir()
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
        names = archive.namelist()
    assert "kmx/py.typed" in names
    assert not [name for name in names if "pima" in name or "__pycache__" in name]

    def run_python(*arguments):
        env = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *arguments], cwd=work, env=env, text=True)

    assert run_python("-c", "from kmx.system import bundled; print(bundled.DATA_DIRECTORY)").startswith(str(site))
    assert "svd-sap" in run_python("-m", "kmx", "list")
    (work / "s.yaml").write_text("datasets: [wine, glass, ecoli, iris, pima]\nalgorithms: [kmeans]\nseeds: 1")
    run_python("-m", "kmx", "run", "s.yaml")
    assert (work / "results/s/runs.csv").read_text().count(",ok,") == 5
    assert (work / "results/s/report.html").is_file()
