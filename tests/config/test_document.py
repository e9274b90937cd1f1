import numpy as np
import pytest

from kmx.config.document import MAX_BYTES, convert_dict, parse_value, parse_yaml, read_yaml
from kmx.errors import KmxError


def test_scalar_resolution(cases):
    assert read_yaml(cases / "yaml_scalars.yaml").values == {
        "tol": 1e-4,
        "preference": -1000.0,
        "label_column": "no",
        "seeds": [7, 10, 8],
        "k_range": "2:10",
        "name": "2024-01-05",
    }


def test_duplicate_key_error_names_both_lines(cases):
    with pytest.raises(KmxError, match="'kmeans' is given twice, on lines 2 and 3"):
        read_yaml(cases / "yaml_duplicate_keys.yaml")


@pytest.mark.parametrize(
    ("text", "value"),
    [("TRUE", True), ("null", None), ("'7'", "7"), ("10_000", 10000), ("1_2", "1_2"), ("[1, .5]", [1, 0.5])],
)
def test_parse_value_resolves_types(text, value):
    assert parse_value(text) == value


def test_explicit_keys_override_merged_keys():
    values = parse_yaml("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}", "f").values
    assert values["b"] == {"x": 1, "y": 3}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_utf8_config_ignores_bom_and_newline_style(tmp_path, encoding, newline):
    path = tmp_path / "c.yaml"
    path.write_text("title: Größe der Blätter\nseeds: 3\n", encoding=encoding, newline=newline)
    document = read_yaml(path)
    assert document.values == {"title": "Größe der Blätter", "seeds": 3}
    assert document.get_line_number(("seeds",)) == 2


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("title", "encoding", "line"),
    [("聚类分析", "gbk", 2), ("Größe", "cp1252", 2), ("Größe", "utf-16", 1), ("Size", "utf-16-le", 1)],
)
def test_non_utf8_config_is_rejected_with_line_and_remedy(tmp_path, title, encoding, line, newline):
    path = tmp_path / "c.yaml"
    path.write_text(f"seeds: 3\ntitle: {title}\n", encoding=encoding, newline=newline)
    with pytest.raises(KmxError) as caught:
        read_yaml(path)
    assert caught.value.location == f"{path}:{line}"
    assert "UTF-8" in caught.value.remedy


def build_alias_bomb():
    levels = [f"l{i}: &l{i} [{', '.join([f'*l{i - 1}'] * 9)}]" for i in range(1, 12)]
    return "\n".join(["l0: &l0 [a]", *levels])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(build_alias_bomb(), "over 100,000 values", id="aliases"),
        pytest.param("a: &a [*a]", "nests over 20", id="cycle"),
        pytest.param("[" * 50_000, "nests over 20", id="brackets"),
        pytest.param("- " * 50_000, "nests over 20", id="dashes"),
        ("a: !!python/object/apply:os.getcwd []", "tag .* is not supported"),
        ("a:\n\tb: 1", "f:2: .*spaces, not tabs"),
        ("a: 1\nb: \x00", "f:2: .*non-printable character"),
        ("a: [1, 2\nb: 3", "from line 1"),
        ("a:\xa01\nb: 2", "Line 1 has a no-break space"),
        ("a: 1\n---\nb: 2", "another document"),
    ],
)
def test_invalid_yaml_error_names_cause(text, message):
    with pytest.raises(KmxError, match=message):
        parse_yaml(text, "f")


def test_oversized_file_is_rejected(tmp_path):
    path = tmp_path / "big.yaml"
    path.write_text("#" * (MAX_BYTES + 1))
    with pytest.raises(KmxError, match="at most 256 kB"):
        read_yaml(path)


def test_dict_converts_to_builtin_values(tmp_path):
    values = convert_dict({"a": (np.int64(1), np.float64(2)), "b": np.arange(2), "c": tmp_path}).values
    assert values == {"a": [1, 2.0], "b": [0, 1], "c": str(tmp_path)}
    assert type(values["a"][1]) is float


def test_callable_parameter_is_rejected():
    with pytest.raises(KmxError, match="got a builtin_function"):
        convert_dict({"algorithms": [{"use": "kmeans", "params": {"loader": len}}]})


def test_cyclic_dict_is_rejected():
    values = {}
    values["self"] = values
    with pytest.raises(KmxError, match="nests over"):
        convert_dict(values)


def test_infinity_parses_as_float():
    values = parse_yaml("[.inf, -.Inf, +.INF, inf, '.inf']", "c").values
    assert values == [float("inf"), float("-inf"), float("inf"), "inf", ".inf"]


def test_alias_expansion_over_character_limit_is_rejected():
    with pytest.raises(KmxError, match=r"c:1: .* over 2,000,000 characters"):
        parse_yaml(f"[&a {'x' * 100_000}{', *a' * 20_000}]", "c")
