import numpy as np
import pytest
import yaml

from kmx.config.redaction import format_config, redact_paths


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/me/My Data/a b.csv", "a b.csv"),
        ("~/work/mine.py:Mine", "mine.py:Mine"),
        (r"C:\Users\me\a.csv", "a.csv"),
        ("/home/me/sets/", "sets/"),
        ("No such file: '/home/my name/a.csv'", "No such file: 'a.csv'"),
        ("Read from /home/me/a.csv (see ~/notes/b.txt)", "Read from a.csv (see b.txt)"),
        *((text, text) for text in ("sets/a.csv", "win/tie/loss", "a / b / c", "https://example.org/a/b")),
    ],
)
def test_only_absolute_paths_are_redacted(text, expected):
    assert redact_paths(text) == expected


def test_arrays_and_classes_become_placeholders():
    text = format_config({"datasets": [{"x": np.ones((5, 2))}], "algorithms": [{"use": dict}]})
    assert yaml.safe_load(text) == {"datasets": [{"x": "<5 x 2 values>"}], "algorithms": [{"use": "<dict>"}]}
