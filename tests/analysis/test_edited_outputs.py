import datetime
import subprocess
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner

import kmx
from kmx.cli import main
from kmx.system.atomic import TEMPORARY_PREFIX, replace_atomically

FRAME = pd.DataFrame({"x": [0.5, 1, 0, 9, 10, 9.5], "y": [0, 0.5, 1, 9, 9.5, 11]})


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("t.csv", index=False)


def run_cluster(*arguments, k=2):
    result = CliRunner().invoke(main, ["cluster", "t.csv", "-a", "kmeans", "-k", str(k), "--quick", *arguments])
    assert result.exit_code == 0, result.output
    return result.output


def list_files():
    return sorted(path.as_posix() for path in Path().rglob("*"))


@pytest.mark.parametrize("arguments", [("-o", "out.csv"), ("--report", "out.html"), ("--save-model", "out.json")])
def test_only_edited_output_is_backed_up(arguments):
    path = Path(arguments[1])
    run_cluster(*arguments, k=3)
    run_cluster(*arguments)
    assert list_files() == [path.name, "t.csv"]
    original = path.read_bytes()
    for name in (path.name, f"out-2{path.suffix}"):
        path.write_bytes(original + name.encode())
        assert "was edited" in run_cluster(*arguments)
        assert Path("kept", name).read_bytes() == original + name.encode()
    path.write_text("edited")
    run_cluster(*arguments, "--overwrite")
    assert (path.read_bytes(), len(list(Path("kept").iterdir()))) == (original, 2)


def test_column_added_to_workbook_survives_assign():
    run_cluster("-o", "out.xlsx", "--save-model", "model.json")
    book = openpyxl.load_workbook("out.xlsx")
    book.worksheets[0]["H1"] = "my note"
    book.save("out.xlsx")
    assert CliRunner().invoke(main, ["assign", "model.json", "t.csv", "-o", "out.xlsx"]).exit_code == 0
    assert openpyxl.load_workbook("kept/out.xlsx").worksheets[0]["H1"].value == "my note"


def test_without_record_only_differing_output_is_backed_up(monkeypatch, tmp_path_factory):
    run_cluster("-o", "out.csv")
    for k, expected in ((2, []), (3, ["kept", "kept/out.csv"])):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        monkeypatch.setattr("platformdirs.user_state_path", lambda name: tmp_path_factory.mktemp(name))
        run_cluster("-o", "out.csv", k=k)
        assert list_files() == [*expected, "out.csv", "t.csv"]


def test_removes_temporary_file_of_killed_command_only():
    script = (
        "import os, pathlib; from kmx.system.atomic import replace_atomically\n"
        "with replace_atomically(pathlib.Path('old.csv')) as path: path.touch(); os._exit(1)"
    )
    subprocess.run([sys.executable, "-c", script])
    assert len(list(Path().glob(f"{TEMPORARY_PREFIX}*"))) == 1
    with replace_atomically(Path("active.csv")) as active_path:
        active_path.touch()
        run_cluster("-o", "out.csv")
        assert list_files() == [active_path.name, "out.csv", "t.csv"]


def test_dates_outside_spreadsheet_range_are_written_as_text():
    dates = [datetime.date(*parts) for parts in [(1850, 3, 4), (1900, 1, 1), (2020, 1, 2)] * 2]
    table = pa.table(FRAME).append_column("born", pa.array(dates))
    table = table.append_column("far", pa.array([10**12] * 6, pa.timestamp("s")))
    kmx.cluster(table, k=2, algorithm="kmeans", features="x,y").save("out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").worksheets[0]
    assert [cell.value for cell in sheet["C"][1:4]] == ["1850-03-04", "1900-01-01", datetime.datetime(2020, 1, 2)]
    assert isinstance(sheet["D2"].value, str)
