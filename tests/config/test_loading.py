import pytest
from pydantic import ValidationError

from kmx.config.loading import parse_config


def test_parsing_neither_loads_data_nor_imports_user_code(tmp_path):
    (tmp_path / "mine.py").write_text("raise SystemExit")
    (tmp_path / "study.yaml").write_text("datasets: [absent.csv, {loader: 'mine.py:load'}]\nalgorithms: ['mine.py:A']")
    config, errors = parse_config(tmp_path / "study.yaml")
    assert ([spec.name for spec in config.datasets], len(errors)) == (["absent", "load"], 0)


def test_config_is_immutable():
    config, _ = parse_config({"datasets": "iris", "algorithms": "kmeans"})
    with pytest.raises(AttributeError):
        config.name = "other"
    with pytest.raises(TypeError):
        del config.algorithms["algorithms", 0]
    with pytest.raises(ValidationError, match="frozen"):
        config.algorithms["algorithms", 0].select = "ari"
