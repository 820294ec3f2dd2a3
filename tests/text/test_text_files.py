import pytest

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
