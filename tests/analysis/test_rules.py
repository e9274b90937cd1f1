"""The rules' SQL, run in SQLite and PostgreSQL on typed and on text imports of the file."""

import csv
import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.tree import DecisionTreeClassifier

import kmx
from kmx.analysis.rules.tree import fit_tree
from kmx.cli import main

GROUPS = np.repeat([0, 1, 2], [50, 40, 30])


def quote(text, mark):
    return mark + text.replace(mark, 2 * mark) + mark


def build_import_script(path, is_typed):
    """Return SQL that loads the CSV file `path` into `data`: as text, or with the types and NULLs of pandas."""
    with path.open(newline="", encoding="utf-8") as stream:
        headings, *rows = csv.reader(stream)
    types = ["TEXT"] * len(headings)
    if is_typed:
        frame = pd.read_csv(path)
        types = [{"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN"}.get(t.kind, "TEXT") for t in frame.dtypes]
        rows = frame.astype(object).to_numpy().tolist()
    columns = ", ".join(f"{quote(heading, '"')} {kind}" for heading, kind in zip(headings, types, strict=True))
    cells = ([quote(v, "'") if isinstance(v, str) else "NULL" if pd.isna(v) else str(v) for v in row] for row in rows)
    return f"CREATE TEMP TABLE data ({columns}); INSERT INTO data VALUES ({'), ('.join(map(', '.join, cells))});\n"


def run_sqlite(script, query):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(script)
        return [row[-1] for row in connection.execute(query)]


@pytest.fixture(scope="module")
def run_postgresql():
    """Start a temporary server that listens only on a socket in its own directory."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), *filter(None, [shutil.which("initdb")])]
    if not found:
        pytest.skip("PostgreSQL is not installed")
    binaries = Path(found[0]).resolve().parent
    # The server refuses to run as root, and another user cannot enter pytest's directories.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_program(name, *arguments, stdin=None):
            command, environment = [binaries / name, *arguments], {"LC_ALL": "C", "PGCLIENTENCODING": "UTF8"}
            result = subprocess.run(
                command, input=stdin, capture_output=True, encoding="utf-8", user=user, cwd=directory, env=environment
            )
            assert result.returncode == 0, result.stderr
            return result.stdout

        def run_query(script, query):
            options = "-h", directory, "-U", "kmx", "-Xqt", "-v", "ON_ERROR_STOP=1", "postgres"
            fields = run_program("psql", *options, "--csv", stdin=script + query)
            return [int(row[-1]) for row in csv.reader(fields.splitlines(keepends=True))]

        run_program("initdb", "-D", "data", "-U", "kmx", "-A", "trust", "-E", "UTF8", "--no-sync")
        run_program("pg_ctl", "-D", "data", "-l", "log", "-o", f"-k {directory} -c listen_addresses='' -F", "start")
        try:
            yield run_query
        finally:
            run_program("pg_ctl", "-D", "data", "-m", "immediate", "stop")


@pytest.fixture(params=["sqlite", "postgresql"])
def run_sql(request):
    return run_sqlite if request.param == "sqlite" else request.getfixturevalue("run_postgresql")


def cluster_file(path, *options):
    arguments = ["cluster", path, "--quick", "--json", "--rules", path.with_suffix(".sql"), *options]
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout), path.with_suffix(".sql").read_text(encoding="utf-8")


def check_sql(run_sql, path, output, sql):
    assert sql.startswith("SELECT *, CASE") and sql.endswith("END AS cluster FROM data;\n")
    for is_typed in (False, True):
        labels = run_sql(build_import_script(path, is_typed), sql)
        assert np.delete(labels, output["dropped_rows"]).tolist() == output["rules_labels"]
    assert output["rules_accuracy"] == np.mean(np.equal(output["rules_labels"], output["labels"]))


NOTATIONS = {
    "plain": lambda x: f"{x:.3f}",
    "exponent": lambda x: f"{x * 1e-9:.4e}",
    "currency": lambda x: f"${x * 100:,.2f}",
    "percent": lambda x: f"{x:.1f}%",
    "unit": lambda x: f"{x:.1f} kg",
    "decimal comma": lambda x: f"{x:.2f}".replace(".", ","),
    "duration": lambda x: f"{int(x) // 20}:{int(x) % 20 * 3:02}:{int(x * 100) % 60:02}",
    "ordinal": lambda x: ["Never", "Sometimes", "Always"][int(x // 30)],
    "category": lambda x: ["it's", '"); DROP TABLE data; --', "a\\b É"][int(x // 30)],
}


@pytest.mark.parametrize("notation", NOTATIONS)
def test_sql_gives_the_reported_labels(run_sql, tmp_path, notation):
    values = 15 + 30 * GROUPS + np.random.RandomState(0).uniform(-4, 4, len(GROUPS))
    cells = np.array(list(map(NOTATIONS[notation], values)), object)
    cells[[3, 60]], cells[100] = "", "NA"
    path = tmp_path / "t.csv"
    pd.DataFrame({"name": [f"r{i}x" for i in range(len(cells))], "the \"x'; --": cells}).to_csv(path, index=False)
    output, sql = cluster_file(path, "-k", 3, "--name", "0=A'; DROP TABLE data;\n--")
    check_sql(run_sql, path, output, sql)
    assert output["rules_accuracy"] >= 0.97


@pytest.mark.parametrize("seed", range(3))
def test_sql_handles_mixed_tables_with_missing_values(run_sql, tmp_path, seed):
    random = np.random.RandomState(seed)
    frame = pd.DataFrame(
        {
            "select": random.randn(300).round(2),
            "Größe": random.randint(1, 6, 300) * 1.0,
            "kind": random.choice(["north", "North ", "south", "east"], 300),
        }
    ).mask(random.rand(300, 3) < 0.15)
    frame["Größe"] = frame["Größe"].fillna(-99)
    frame.assign(active=random.rand(300) < 0.5, x=random.rand(300)).to_csv(path := tmp_path / "t.csv", index=False)
    output, sql = cluster_file(
        path, "-a", "kmeans", "-k", 7, "--scale", "auto", "--weight", "kind=2", "--weight", "active=2"
    )
    check_sql(run_sql, path, output, sql)
    assert all(name in sql for name in ('"kind"', '"active"'))
    assert sum(rule["n_rows"] for rule in output["rules"]) == output["n_rows"]


@pytest.mark.parametrize("options", [(), ("-k", 3), ("-k", 5), ("-k", 8)])
def test_rules_agree_with_the_clusters_of_countries(run_sql, reference_data, tmp_path, options):
    if not (source := reference_data.parent / "suite/unlabelled/country.csv").exists():
        pytest.skip("country.csv is not available")
    path = Path(shutil.copyfile(source, tmp_path / "country.csv"))
    output, sql = cluster_file(path, *options)
    check_sql(run_sql, path, output, sql)
    assert output["rules_accuracy"] >= 0.9


def test_single_cluster_gives_a_constant_rule(run_sql, tmp_path):
    pd.DataFrame({"a": [0.5, 1.5, 1, 2.5]}).to_csv(path := tmp_path / "t.csv", index=False)
    check_sql(run_sql, path, *cluster_file(path, "-k", 1))


def test_sentences_use_the_units_of_the_file(tmp_path):
    (path := tmp_path / "t.csv").write_text("rate\n" + "".join(f"{x}%\n" for x in (1, 2, 3, 41, 42, 43, 44)))
    result = kmx.cluster(path, 2, name={1: "Low"}, rules=tmp_path / "r.sql")
    assert result.rules.text.tolist() == [
        "If rate is over 20%, then cluster 0.",
        "If rate is at most 20%, then cluster 1 (Low).",
    ]
    assert (result.rules_accuracy, result.rules_sql) == (1, (tmp_path / "r.sql").read_text())


def test_column_with_an_ambiguous_sql_name_is_not_used(tmp_path):
    x = np.repeat([0.0, 9.0], 10) + np.linspace(0, 1, 20) ** 2
    pd.DataFrame({"a": x, "A": -x, "b": x[::-1]}).to_csv(path := tmp_path / "t.csv", index=False)
    sql = kmx.cluster(path, 2).rules_sql
    assert '"b"' in sql and '"a"' not in sql.lower()


@pytest.mark.parametrize("seed", range(5))
def test_first_split_matches_scikit_learn(seed):
    random = np.random.RandomState(seed)
    X = random.randn(200, 3)
    labels = np.digitize(X @ random.randn(3) + random.randn(200) / 3, [-0.5, 0.5])
    condition = fit_tree(dict(enumerate(X.T)), (), labels, 2, 1).condition
    expected = DecisionTreeClassifier(max_depth=1).fit(X, labels).tree_
    assert condition.feature == expected.feature[0]
    values = X[:, condition.feature]
    assert np.array_equal(values <= condition.threshold, values <= expected.threshold[0])
