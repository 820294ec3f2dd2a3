import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from stapes.errors import OptionError
from stapes.text.files import read_phrases, read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_phrases_as_editors_and_spreadsheets_save_them(tmp_path, encoding, newline):
    lines = ["caf\xe9", "", "# places", " New\xa0York ;;", '"Smith, John",', "C#:2"]
    (tmp_path / "list").write_bytes(newline.join(lines).encode(encoding))
    assert read_phrases(tmp_path / "list") == ["caf\xe9", "New York", "Smith, John", "C#:2"]


def test_unreadable_files_name_the_cause(tmp_path):
    (tmp_path / "book.xlsx").write_bytes(b"PK\3\4\0\0")
    with pytest.raises(OptionError, match="not a text file"):
        read_text(tmp_path / "book.xlsx")
    with pytest.raises(OptionError, match="No such file"):
        read_text(tmp_path / "missing")


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.text(st.characters(exclude_categories=["Cc", "Cs"], exclude_characters="\ufeff")))
@example("\u20ac5")
@example("# coding: cp1252\nZo\xeb")
@example("\u2581the 3\n\u0283 4\n" * 900)
def test_any_unicode_text_reads_back(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        path.write_bytes(text.encode(encoding))
        assert read_text(path) == text


@pytest.mark.parametrize(
    "text",
    [
        "\u20ac5",
        "\xbfQu\xe9?",
        "\xc6r\xf8\n\xc5\xc4\xd6",
        "\xab\xa0caf\xe9\xa0\xbb",
        "\u201eGru\xdf\u201c",
    ],
)
def test_short_windows_files_read_back(tmp_path, text):
    (tmp_path / "list").write_bytes(text.encode("cp1252"))
    assert read_text(tmp_path / "list") == text


@pytest.mark.parametrize("good", ["Zo\xeb", "O\u2019Brien", "\u6771\u4eac\u90fd", "\ufeffplain"])
@pytest.mark.parametrize("stray", [b"caf\xe9", b"it\x92s"])
@pytest.mark.parametrize("lines", [0, 2000])
def test_utf8_with_a_stray_byte_is_refused(tmp_path, good, stray, lines):
    (tmp_path / "list").write_bytes(f"{good}\n".encode() + b"plain words\n" * lines + stray)
    with pytest.raises(OptionError, match=r"list mixes .* save it as UTF-8"):
        read_text(tmp_path / "list")
