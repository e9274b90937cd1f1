import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmx.formatting.escaping import escape_control_characters
from kmx.system.text import decode_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["größe;°C\n1;2\n", "é", "“café” – 5 €", "x\n1\n"])
def test_common_encodings_decode_by_default(text, encoding):
    assert decode_text(text.encode(encoding)) == text


@settings(derandomize=True, deadline=None, database=None)
@given(st.text().filter(lambda text: not text.startswith("\ufeff")))
def test_valid_utf8_round_trips(text):
    assert decode_text(text.encode()) == text


@pytest.mark.parametrize("text", ['<?xml encoding="latin-1"?>é', "+AGE-", "~{x~}", "\x1b$B é\0"])
def test_content_cannot_override_encoding(text):
    assert decode_text(text.encode()) == text


def test_explicit_encoding_is_used():
    assert decode_text("重量".encode("gbk"), "gbk") == "重量"
    with pytest.raises(UnicodeError):
        decode_text("é".encode("cp1252"), "utf-8")


def test_bidirectional_overrides_are_escaped():
    assert escape_control_characters("a\u202eb\u2067c שלום") == r"a\u202eb\u2067c שלום"
