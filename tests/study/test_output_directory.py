"""Overwrite rules of the output directory. The runner and the report are stubbed for speed."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import kmx
from kmx.cli import main
from kmx.records import Outcome

STUDY = "seeds: 1\nfigures: []\ndatasets: [iris]\nalgorithms: [kmeans]\nmetrics: [ari, nmi]\n"
OUTPUT_DIRECTORY = Path("results/config")
FIGURE = "figures/clusters-iris.svg"


@pytest.fixture(autouse=True)
def started_studies(monkeypatch):
    """Stub the runner and the report, whose outputs then depend on the run count. Return the recorded calls."""
    calls = []

    def execute_runs(runs, metrics, **_):
        calls.append(runs)
        scores = {metric.name: len(runs) / 10 for metric in metrics}
        labels = [np.zeros(run.dataset.n_rows, int) for run in runs]
        return [Outcome("ok", labels=run_labels, seconds=len(runs) / 10, scores=scores) for run_labels in labels]

    def render_report_files(*_):
        names = ["report.html", *(f"figures/clusters-{run.dataset.name}.svg" for run in calls[-1])]
        return {name: f"{len(calls[-1])} runs".encode() for name in names}

    monkeypatch.setattr("kmx.study.pipeline.execute_runs", execute_runs)
    monkeypatch.setattr("kmx.study.pipeline.render_report_files", render_report_files)
    return calls


def run_command(*arguments, status=0):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def run_study(text=STUDY, config="config.yaml", *options, status=0):
    write_file(config, text)
    return run_command("run", config, *options, status=status)


def write_file(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def snapshot_files(directory="results"):
    return {str(p.relative_to(directory)): p.read_bytes() for p in Path(directory).rglob("*") if p.is_file()}


def delete_ignored_files():
    for line in (OUTPUT_DIRECTORY / ".gitignore").read_text().splitlines()[1:]:
        path = OUTPUT_DIRECTORY / line.strip("/")
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def increase_seeds(text=STUDY):
    return text.replace("seeds: 1", "seeds: 2")


def test_table_never_overwrites_input_file(started_studies):
    write_file("survey/plants.csv", "a,b,class\n1,2,x\n3,4,y\n5,6,y\n")
    config = "datasets: [plants.csv]\nalgorithms: [kmeans]\ntables: [{name: plants}]\n"
    write_file("survey/survey.yaml", config)
    before = snapshot_files(".")
    assert "plants.csv: The study reads this" in run_study(config, "survey/survey.yaml", "--out", ".", status=2)
    assert (snapshot_files("."), started_studies) == (before, [])


def test_result_file_used_as_input_is_not_replaced_or_deleted():
    run_study()
    config = STUDY.replace("[iris]", "[iris, {file: results/config/nmi.csv, label: none}]")
    config = config.replace("[kmeans]", "[{use: kmeans, params: {n_clusters: 1}}]")
    assert "reads this" in run_study(config, status=2)
    run_study(config.replace("[ari, nmi]", "[ari]"))
    assert [path.name for path in OUTPUT_DIRECTORY.glob("nmi.*")] == ["nmi.csv"]


@pytest.mark.parametrize(
    "name", ["report.html", "runs.csv", "results.json", "ari.tex", "ari.md/inner", "figures", FIGURE]
)
def test_conflicting_path_aborts_all_studies_before_any_run(name, started_studies):
    write_file(OUTPUT_DIRECTORY / name, "user content")
    write_file("first.yaml", STUDY)
    write_file("config.yaml", STUDY)
    assert name.removesuffix("/inner") in run_command("run", "first.yaml", "config.yaml", status=2)
    assert (snapshot_files(), started_studies) == ({f"config/{name}": b"user content"}, [])


def test_user_files_are_preserved_and_never_adopted():
    for name in ("notes.md", "figures/photo-iris.svg", "purity.csv"):
        write_file(OUTPUT_DIRECTORY / name, "user content")
    run_study()
    run_study(increase_seeds())
    assert "purity.csv: kmx did not write" in run_study(STUDY.replace("nmi", "purity"), status=2)
    assert list(snapshot_files().values()).count(b"user content") == 3


@pytest.mark.parametrize("other", [STUDY.replace("iris", "wine"), increase_seeds()])
def test_different_study_with_same_name_is_rejected(other):
    run_study(config="A/config.yaml")
    before = snapshot_files()
    assert "different study" in run_study(other, "B/config.yaml", status=2)
    assert snapshot_files() == before
    run_study(f"name: other\n{other}", "B/config.yaml")


def test_equal_configs_with_different_data_are_different_studies():
    for directory, last in (("A", 6), ("B", 7)):
        write_file(f"{directory}/data.csv", f"a,b,class\n1,2,x\n3,4,y\n5,{last},y\n")
    run_study(STUDY.replace("iris", "data.csv"), "A/config.yaml")
    run_study(STUDY.replace("iris", "data.csv"), "B/config.yaml", status=2)


def test_edited_copied_or_moved_config_is_same_study():
    edited = STUDY.replace("iris", "wine").replace("kmeans", "ap").replace(", nmi", "")
    run_study(config="A/config.yaml")
    run_study(edited, "A/config.yaml")
    assert not {"config/nmi.tex", f"config/{FIGURE}"} & snapshot_files().keys()
    run_study(f"# A copy\n{edited}", "B/config.yaml")
    Path("B").rename("C")
    run_study(edited, "C/config.yaml")
    run_study(STUDY, "C/config.yaml")
    assert not (OUTPUT_DIRECTORY / "kept").exists()


def test_moved_and_edited_study_backs_up_previous_results():
    run_study(config="A/config.yaml")
    before = snapshot_files(OUTPUT_DIRECTORY)
    shutil.rmtree("A")
    assert "different study, of kmeans on iris" in run_study(STUDY.replace("iris", "wine"), status=2)
    assert "kept" in run_study(increase_seeds().replace(", nmi", ""))
    assert all(
        snapshot_files(OUTPUT_DIRECTORY / "kept")[name] == before[name] for name in ("ari.tex", "nmi.tex", FIGURE)
    )


def test_dict_config_may_grow_but_not_replace_another_study():
    config = {"datasets": ["iris"], "algorithms": ["kmeans"], "seeds": 1}
    kmx.run(config, out="results")
    kmx.run(config | {"datasets": ["iris", "wine"], "seeds": 2}, out="results")
    assert not Path("results/study/kept").exists()
    with pytest.raises(kmx.KmxError, match="different study"):
        kmx.run(config | {"datasets": ["glass"]}, out="results")


def test_committed_files_are_independent_of_location_and_rerun():
    timed = STUDY.replace("nmi", "seconds")
    run_study(timed, "project/config.yaml", "--out", "project/results")
    for path in list(Path("project").iterdir()):
        path.rename(path.name)
    delete_ignored_files()
    committed = snapshot_files()
    run_command("check", "config.yaml")
    for path in OUTPUT_DIRECTORY.glob("ari.*"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert "kept" not in run_study(timed)
    delete_ignored_files()
    assert snapshot_files() == committed


def test_clone_distinguishes_edited_study_from_different_study():
    run_study(config="A/config.yaml")
    delete_ignored_files()
    assert "different study" in run_study(increase_seeds(), "B/config.yaml", status=2)
    assert "kept" not in run_study(increase_seeds(), "A/config.yaml")


@pytest.mark.parametrize("name", ["ari.tex", "runs.csv", "results.json", "report.html", FIGURE])
def test_edited_file_is_backed_up_and_reported(name):
    run_study()
    written = (OUTPUT_DIRECTORY / name).read_text()
    for edit in ("first", "second"):
        write_file(OUTPUT_DIRECTORY / name, edit)
        backup_path = run_study().partition("Your version is now ")[2].splitlines()[0].removesuffix(".")
        assert (Path(backup_path).read_text(), (OUTPUT_DIRECTORY / name).read_text()) == (edit, written)
    assert sorted(snapshot_files(OUTPUT_DIRECTORY / "kept").values()) == [b"first", b"second"]


def test_edit_in_clone_is_detected_and_warns():
    run_study()
    delete_ignored_files()
    write_file(OUTPUT_DIRECTORY / "ari.tex", "user content")
    with pytest.warns(UserWarning, match="ari.tex was edited"):
        kmx.run("config.yaml", out="results")
    assert snapshot_files(OUTPUT_DIRECTORY / "kept") == {"ari.tex": b"user content"}


def test_edited_stale_file_is_not_deleted():
    run_study()
    write_file(OUTPUT_DIRECTORY / FIGURE, "user content")
    assert FIGURE in run_study(STUDY.replace("iris", "wine"))
    assert (OUTPUT_DIRECTORY / FIGURE).read_text() == "user content"


def test_symlink_target_is_not_overwritten():
    run_study()
    write_file("paper.tex", "user content")
    (OUTPUT_DIRECTORY / "ari.tex").unlink()
    (OUTPUT_DIRECTORY / "ari.tex").symlink_to(Path("paper.tex").resolve())
    run_study()
    assert Path("paper.tex").read_text() == "user content"


def test_write_protected_files_are_not_replaced_or_deleted():
    run_study()
    before = snapshot_files(OUTPUT_DIRECTORY)
    for name in ("ari.tex", "nmi.tex"):
        (OUTPUT_DIRECTORY / name).chmod(0o444)
    assert "NOT up to date: results/config/ari.tex" in run_study(increase_seeds().replace(", nmi", ""))
    assert {
        name for name in ("ari.tex", "nmi.tex", "ari.md") if snapshot_files(OUTPUT_DIRECTORY)[name] == before[name]
    } == {
        "ari.tex",
        "nmi.tex",
    }
    (OUTPUT_DIRECTORY / "ari.tex").chmod(0o644)
    assert "kept" not in run_study(increase_seeds().replace(", nmi", ""))
    assert snapshot_files(OUTPUT_DIRECTORY)["ari.tex"] != before["ari.tex"]


@pytest.mark.parametrize("protected", ["results", "results/config"])
def test_write_protected_directory_is_rejected_before_any_run(protected, started_studies):
    Path(protected).mkdir(parents=True)
    Path(protected).chmod(0o555)
    assert "write-protected" in run_study(status=2)
    assert started_studies == []


def test_user_lines_in_gitignore_are_preserved():
    run_study()
    write_file(OUTPUT_DIRECTORY / ".gitignore", (OUTPUT_DIRECTORY / ".gitignore").read_text() + "*.aux\n")
    run_study(STUDY.replace("nmi", "seconds"))
    assert {"*.aux", "/seconds.md"} <= set((OUTPUT_DIRECTORY / ".gitignore").read_text().splitlines())


@pytest.mark.parametrize("is_first", [True, False])
def test_rerun_recovers_from_failure_at_any_write(is_first, monkeypatch):
    final = increase_seeds().replace("nmi", "purity")
    run_study(final)
    expected, replace = snapshot_files(), os.replace
    for write_count in range(30):
        shutil.rmtree("results")
        if not is_first:
            run_study()
        allowed = iter(range(write_count))

        def replace_until_disk_full(*paths, allowed=allowed):
            if next(allowed, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            replace(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", replace_until_disk_full)
            write_file("config.yaml", final.replace("seeds: 2", "seeds: 3"))
            stopped = CliRunner().invoke(main, ["run", "config.yaml"], catch_exceptions=False)
        run_study(final)
        assert snapshot_files().keys() == expected.keys()
        assert snapshot_files()["config/manifest.json"] == expected["config/manifest.json"]
        if stopped.exit_code == 0:
            return
        assert "No space left" in stopped.output
    pytest.fail("The run never succeeded.")


def test_manifest_names_outside_directory_are_ignored():
    write_file("results/thesis.tex", "user content")
    write_file(
        OUTPUT_DIRECTORY / "manifest.json", '{"format": 1, "repeatable": ["../thesis.tex", ".."], "changing": []}'
    )
    run_study()
    assert Path("results/thesis.tex").read_text() == "user content"


@pytest.mark.parametrize(("old", "new"), [("0.100", "0.900"), ("0.1000", "0.0001"), (None, None)])
def test_check_covers_timed_table(old, new):
    run_study(STUDY + "tables: [{name: both, metrics: [ari, seconds]}]\n")
    run_command("check", "config.yaml")
    table = OUTPUT_DIRECTORY / "both.md"
    table.write_text(table.read_text().replace(old, new, 1)) if old else table.unlink()
    assert "both.md" in run_command("check", "config.yaml", status=1)


def test_rerun_in_0_1_0_directory_backs_up_edits(release_0_1_0):
    write_file(release_0_1_0 / "ari.tex", "my table")
    write_file(release_0_1_0 / "figures/clusters-far_off.svg", "my figure")
    run_command("run", "old.yaml")
    kept = snapshot_files(release_0_1_0 / "kept")
    assert (kept["ari.tex"], kept["figures/clusters-far_off.svg"]) == (b"my table", b"my figure")
    assert [name for name in kept if name.startswith("figures/")] == ["figures/clusters-far_off.svg"]
    assert "kept" not in run_command("run", "old.yaml")
    run_command("check", "old.yaml")


def test_different_study_is_rejected_in_0_1_0_directory(release_0_1_0):
    assert "different study" in run_study(STUDY, "elsewhere/old.yaml", status=2)
