import io
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import kmx
from kmx.citations import _read_references, get_citation
from kmx.cli import main
from kmx.report.bibtex import render_bibtex
from kmx.study.archive.environment import collect_environment

ALGORITHM = """\
# The word secrets must not pull in secrets_notes.py.
import importlib, pathlib
import numpy as np
import yaml
import helper, my_library
class Mine:
    def __init__(self, offset_file): self.offset_file = offset_file
    def fit_predict(self, X):
        importlib.import_module("late_" + "helper"), importlib.import_module("plug" + "gy")
        return (np.arange(len(X)) + int(pathlib.Path(self.offset_file).read_text())) % (helper.K + my_library.K)
"""
LOADER = """\
import numpy as np
def load(part): return np.load(f"data/part{part}.npy"), np.arange(12) % 2
"""
CONFIG = """\
# Kept comment; the old copy was in {root}/old/
seeds: 1
description: Read from {root}/private_dir/outside.csv
datasets:
  - iris
  - {{name: inside, file: data/inside.csv, label: kind}}
  - {{name: outside, file: &path "{outside}", label: kind}}
  - {{name: loaded, loader: "loader.py:load", params: {{part: 1}}}}
algorithms:
  - kmeans
  - {{use: "mine.py:Mine", params: {{offset_file: "{offset}"}}}}
metrics: [ari, seconds]
figures: [svg, {{name: points, show: clusters, datasets: [inside]}}]
"""
ROWS = "a,b,kind\n" + "".join(f"{7310.25 + i * i},{i % 5}.5,{'xy'[i % 2]}\n" for i in range(12))


def write_project(root, monkeypatch, *, absolute):
    paths = {"outside": "../private_dir/outside.csv", "offset": "data/offset.txt"}
    if absolute:
        paths = {key: os.path.normpath(root / "project" / path) for key, path in paths.items()}
    files = {
        "project/my study.yaml": CONFIG.format(root=root, **paths),
        "project/mine.py": ALGORITHM,
        "project/loader.py": LOADER,
        "project/helper.py": "K = 1",
        "project/late_helper.py": "",
        "project/secrets_notes.py": "",
        "project/data/inside.csv": ROWS,
        "project/data/offset.txt": "1",
        "project/data/unused.csv": ROWS,
        "private_dir/outside.csv": ROWS,
        "library/my_library.py": "K = 2",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    np.save(root / "project/data/part1.npy", np.random.RandomState(0).rand(12, 2))
    monkeypatch.syspath_prepend(root / "library")
    monkeypatch.delitem(sys.modules, "my_library", raising=False)
    monkeypatch.chdir(root / "project")


def run_archive(*arguments, status=0):
    result = CliRunner().invoke(main, ["archive", *arguments, "-j1"], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def read_members(source):
    with zipfile.ZipFile(source) as file:
        return {name: file.read(name) for name in file.namelist()}


@pytest.mark.parametrize("absolute", [False, True])
def test_archive_with_data_passes_check_elsewhere(tmp_path, monkeypatch, absolute):
    write_project(tmp_path / "original", monkeypatch, absolute=absolute)
    run_archive("my study.yaml", "-o", str(tmp_path / "a.zip"), "--include-data")
    members = read_members(tmp_path / "a.zip")
    (wheel_name,) = [name for name in members if name.endswith(".whl")]
    contents = [*members.values(), *read_members(io.BytesIO(members[wheel_name])).values()]
    assert not any(bytes(tmp_path) in content for content in contents)
    assert not any(re.search("unused|secrets|sqlite", name) for name in members)
    assert any(name.endswith("points.svg") for name in members)
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(tmp_path / "original")
    shutil.unpack_archive("a.zip", "copy")
    # kmx is imported from the packed wheel, and its dependencies from this environment.
    shutil.unpack_archive(f"copy/{wheel_name}", "installed", "zip")
    commands = re.findall(r"^(?:cd|kmx) .*", members["README.md"].decode().split("```")[1], re.MULTILINE)
    script = " && ".join(commands).replace("kmx check", f"'{sys.executable}' -P -m kmx check -j1")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "installed")}
    process = subprocess.run(script, shell=True, cwd="copy", env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr


def test_default_archive_has_code_versions_and_citations_but_no_rows(tmp_path, monkeypatch):
    write_project(tmp_path, monkeypatch, absolute=True)
    assert "--include-data adds them" in run_archive("my study.yaml", "-o", "a.zip")
    members = read_members("a.zip")
    assert {name for name in members if not name.startswith(("results/", "wheels/"))} == {
        *("README.md", "references.bib", "requirements.txt", "my study.yaml"),
        *("mine.py", "helper.py", "late_helper.py", "loader.py", "my_library.py"),
    }
    assert [Path(name).stem for name in members if re.search("clusters-|points", name)] == ["clusters-iris"]
    assert members["results/my study/report.html"].count(b"Its clusters are not drawn") == 3
    assert not any(re.search(rb"7310\.25|private_dir", content) for content in members.values())
    assert b"# Kept comment" in members["my study.yaml"]
    assert b"| external/1/outside.csv | " in members["README.md"]
    requirements = members["requirements.txt"].decode().split()
    assert {f"{name}=={version(name)}" for name in ("numpy", "llvmlite", "pluggy")} <= {*requirements}
    assert [line for line in requirements if "kmx" in line] == [f"./wheels/kmx-{kmx.__version__}-py3-none-any.whl"]
    keys = re.findall(r"@\w+\{(.*),", members["references.bib"].decode())
    assert keys == ["arthur2007", "demsar2006", "hubert1985", "lloyd1982", "uci-iris"]
    provenance = json.loads(Path("results/my study/provenance.json").read_text())
    assert (provenance["PyYAML"], provenance["pluggy"]) == (version("pyyaml"), version("pluggy"))


def test_package_installed_from_a_local_directory_is_packed_as_a_wheel(tmp_path, monkeypatch):
    files = {
        "lab_method/__init__.py": "K = 2",
        "lab_method-1.0.dist-info/METADATA": "Name: lab-method\nVersion: 1.0\nRequires-Dist: pluggy",
        "lab_method-1.0.dist-info/direct_url.json": json.dumps({"url": tmp_path.as_uri(), "dir_info": {}}),
    }
    for name, text in (files | {"lab_method-1.0.dist-info/RECORD": "".join(f"{name},,\n" for name in files)}).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    environment = collect_environment(["lab_method"])
    wheel_name = "wheels/lab_method-1.0-py3-none-any.whl"
    assert {f"./{wheel_name}", f"pluggy=={version('pluggy')}"} <= {*environment.requirements}
    names = {Path(name).name for name in read_members(io.BytesIO(environment.wheels[wheel_name]))}
    assert names == {"__init__.py", "METADATA", "RECORD"}


def test_absolute_path_in_code_is_refused(tmp_path):
    Path("mine.py").write_text(f"\ndef score(labels): return len('{tmp_path}/data')")
    Path("s.yaml").write_text("{seeds: 1, datasets: [iris], algorithms: [kmeans], metrics: ['mine.py:score']}")
    assert "mine.py:2: This line contains the absolute path" in run_archive("s.yaml", "-o", "a.zip", status=2)
    assert "must end in .zip" in run_archive("s.yaml", "-o", "s.yaml", status=2)
    assert not Path("a.zip").exists()


@pytest.mark.skipif(not (shutil.which("bibtex") and shutil.which("pdflatex")), reason="needs LaTeX")
def test_every_citation_compiles():
    Path("references.bib").write_text(render_bibtex(map(get_citation, _read_references())))
    body = r"\nocite{*}\bibliographystyle{plain}\bibliography{references}"
    Path("paper.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}")
    latex = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode"]
    for command in (latex, ["bibtex"], latex):
        process = subprocess.run([*command, "paper"], capture_output=True, text=True, errors="replace")
        assert process.returncode == 0, process.stdout
    assert Path("paper.bbl").read_text().count(r"\bibitem") == len(_read_references())
