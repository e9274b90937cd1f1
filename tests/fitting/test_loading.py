import sys
from pathlib import Path

import pytest

from kmx.errors import KmxError
from kmx.fitting import (
    Method,
    load_clusterer,
    load_metric,
    metric_requires_labels_true,
    resolve_reference,
)
from kmx.fitting.parameters import get_parameter_names
from kmx.records import CallableReference

MINE = "class Mine:\n    def fit_predict(self, X): ...\n"


@pytest.fixture
def code(tmp_path):
    def write_and_resolve(use, **files):
        for name, text in files.items():
            path = tmp_path / f"{name.replace('__', '/').replace('INIT', '__init__')}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return resolve_reference(use, tmp_path)

    return write_and_resolve


@pytest.mark.parametrize("use", ["kmeans", "kmx.KMeans", "kmx.estimators.KMeans"])
def test_builtin_aliases_resolve_to_same_reference(code, use):
    assert code(use) == CallableReference("kmeans")


@pytest.mark.parametrize("use", ["mine.py:Mine", "mine.Mine", "mine:Mine", "./sub/../mine.py:Mine"])
def test_file_in_config_directory_is_resolved(code, use):
    reference = code(use, mine=MINE)
    assert reference.source == MINE.encode()
    assert load_clusterer(reference).__name__ == "Mine"


@pytest.mark.parametrize(
    ("use", "message"),
    [
        ("kmean", "Did you mean 'kmeans'"),
        ("mine.py", "mine.py:Name"),
        ("mien.py:Mine", "Did you mean 'mine.py'"),
        ("mine.py:Mien", "Did you mean 'Mine'"),
        ("sklearn.cluster.DBSCN", "Did you mean 'DBSCAN'"),
        ("sklearn.clustr.DBSCAN", "Did you mean 'cluster'"),
        ("no_such_package.Thing", "'no_such_package' is not installed"),
        ("__main__.Mine", "Save it in a file"),
        ("pip.__main__.Thing", "Workers cannot import"),
        ("os.system", "not a clusterer"),
        ("subprocess.Popen", "not a clusterer"),
        ("sklearn.cluster.k_means", "not a clusterer"),
        ("sklearn.preprocessing.StandardScaler", "not a clusterer"),
    ],
)
def test_invalid_reference_error_names_cause(code, use, message):
    with pytest.raises(KmxError, match=message):
        load_clusterer(code(use, mine=MINE))


def test_validation_calls_no_user_code(code):
    text = """\
calls = []
def function(): calls.append("function")
class Plain:
    def __init__(self): calls.append("Plain")
class Mine(Plain):
    seen = calls
    def fit(self, X): calls.append("fit")
"""
    for name in ("function", "Plain"):
        with pytest.raises(KmxError, match="not a clusterer"):
            load_clusterer(code(f"mine.py:{name}", mine=text))
    assert Method(code("mine.py:Mine")).validate_params() == []
    assert load_clusterer(code("mine.py:Mine")).seen == []


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"mine": "x = 1\nclass Mine(:\n"}, r"SyntaxError: .* \(mine.py, line 2\)"),
        ({"mine": "\n\n1 / 0\n"}, r"ZeroDivisionError: division by zero \(mine.py, line 3\)"),
        ({"mine": "import sys\nsys.exit(4)\n"}, r"SystemExit: 4 \(mine.py, line 2\)"),
        ({"mine": "import missing_thing\n"}, r"No module named 'missing_thing' \(mine.py, line 1\)"),
        ({"mine": "import helpers\n", "helpers": "\nundefined\n"}, r"NameError.*\(helpers.py, line 2\)"),
    ],
)
def test_import_error_reports_file_and_line(code, files, message):
    with pytest.raises(KmxError, match=message):
        load_clusterer(code("mine.py:Mine", **files))


@pytest.mark.parametrize(
    ("use", "files"),
    [
        ("mine.py:Mine", {"mine": "from helpers import Mine", "helpers": MINE}),
        ("mine.py:Mine", {"mine": "from lib.parts import Mine", "lib__parts": MINE}),
        ("lib/mine.py:Mine", {"lib__mine": "from parts import Mine", "lib__parts": MINE}),
        ("lib/mine.py:Mine", {"lib__mine": "from lib.parts import Mine", "lib__parts": MINE}),
        ("lib/mine.py:Mine", {"lib__mine": "from .parts import Mine", "lib__parts": MINE}),
        ("lib.Mine", {"lib__INIT": "from .parts import Mine", "lib__parts": MINE}),
        ("lib.parts.Mine", {"lib__INIT": "", "lib__parts": MINE}),
        ("my file.py:Mine", {"my file": MINE}),
        ("random.py:Mine", {"random": f"import random\nrandom.seed\n{MINE}"}),
    ],
)
def test_reference_includes_imported_sibling_modules(code, tmp_path, use, files):
    reference = code(use, **files)
    for path in tmp_path.rglob("*.py"):
        path.unlink()
    assert load_clusterer(reference).__name__ == "Mine"


def test_loading_detects_edits_and_restores_import_state(code, tmp_path, capsys):
    path = list(sys.path)
    text = f"import helpers\nprint('hello')\n{MINE}    size = helpers.SIZE\n    home = __file__\n"
    for size in (1, 2):
        mine = load_clusterer(code("mine.py:Mine", mine=text, helpers=f"SIZE = {size}"))
        assert (mine.size, Path(mine.home)) == (size, tmp_path / "mine.py")
    assert not {"mine", "helpers"} & {*sys.modules}
    assert sys.path == path
    assert capsys.readouterr().out == ""
    assert not (tmp_path / "__pycache__").exists()


def test_recursive_import_error_suggests_main_guard(code):
    text = """\
from pathlib import Path
from kmx.fitting import load_clusterer, resolve_reference
load_clusterer(resolve_reference("mine.py:Mine", Path(__file__).parent))
"""
    with pytest.raises(KmxError, match=r"if __name__.*\(mine.py, line 3\)"):
        load_clusterer(code("mine.py:Mine", mine=text + MINE))


def collect_parameter_errors(code, params):
    return {name: str(error) for name, error in Method(code, params).validate_params()}


@pytest.mark.parametrize("use", ["kmeans", "sklearn.cluster.KMeans"])
def test_every_invalid_parameter_is_reported(code, use):
    errors = collect_parameter_errors(code(use), {"n_cluster": 3, "max_iter": 0, "random_state": 1, "n_init": 2})
    assert errors.keys() == {"n_cluster", "max_iter", "random_state"}
    assert "Did you mean 'n_clusters'" in errors["n_cluster"]
    assert "seeds" in errors["random_state"]


def test_custom_constructor_is_inspected(code):
    text = """\
from sklearn.cluster import KMeans
class Needs:
    def __init__(self, k, seed, width=1): ...
    def fit(self, X): ...
class Any:
    def __init__(self, **options): ...
    def fit(self, X): ...
class Child(KMeans):
    def __init__(self, extra=1, **options): ...
"""
    assert get_parameter_names(load_clusterer(code("mine.py:Needs", mine=text))) == ["k", "seed", "width"]
    assert "needs the parameter 'k'" in collect_parameter_errors(code("mine.py:Needs"), {})["k"]
    assert (
        collect_parameter_errors(code("mine.py:Needs"), {"k": 2})
        == collect_parameter_errors(code("mine.py:Any"), {"x": 1})
        == {}
    )
    assert collect_parameter_errors(code("mine.py:Child"), {"extra": 2, "n_clusters": 3, "x": 1}).keys() == {"x"}


def test_metric_is_recognized_by_its_parameters(code):
    text = "def good(X, labels, power=2): ...\ndef bad(a, b): ...\ndef blind(X): ...\n"
    assert load_metric(code("mine.py:good", mine=text)).__name__ == "good"
    assert not metric_requires_labels_true(code("sklearn.metrics.silhouette_score"))
    assert metric_requires_labels_true(code("sklearn.metrics.v_measure_score"))
    for use in ("mine.py:bad", "mine.py:blind", "os.system", "numpy.save", "sklearn.cluster.KMeans"):
        with pytest.raises(KmxError, match="not a metric"):
            load_metric(code(use))
