import pytest

from stapes.batch.manifests import read_manifest
from stapes.errors import OptionError

FORMS = {
    "a.jsonl": '{"path": "a.wav", "text": "yes, caf\xe9"}\n\n{"path": "b/c d.wav", "text": "no"}',
    "nemo.json": '{"audio_filepath": "a.wav", "text": "yes, caf\xe9", "offset": 0}\n'
    '{"audio_filepath": "b\\\\c d.wav", "text": "no"}\n',
    "array.json": '[\n {"path": "a.wav",\n "text": "yes, caf\xe9"},\n'
    ' {"path": "b/c d.wav", "text": "no"}\n]',
    "a.csv": 'path,text\na.wav,"yes, caf\xe9"\nb/c d.wav,no\n',
    "excel.CSV": "sep=;\nMy calls;;\n;;\nTranscript; File Name ;\nyes, caf\xe9;a.wav;\n;;\n"
    "no;b\\c d.wav;\n",
    "unicode.txt": 'path\ttext\na.wav\t"yes,\ncaf\xe9"\nb/c d.wav\tno\n',
    "wav.scp": "one a.wav\ntwo\tb/c d.wav \n",
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_every_form_gives_the_same_recordings(tmp_path, name, encoding):
    (tmp_path / name).write_text(FORMS[name], encoding, newline="\r\n")
    (tmp_path / "text").write_text("two no\none yes, caf\xe9\n", encoding)
    assert [(r.path, r.text) for r in read_manifest(tmp_path / name)] == [
        (tmp_path / "a.wav", "yes, caf\xe9"),
        (tmp_path / "b" / "c d.wav", "no"),
    ]


def test_common_voice_tables(tmp_path):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips" / "a.mp3").touch()
    (tmp_path / "dev.tsv").write_text('client_id\tpath\tsentence\nx\ta.mp3\t"Go," he said\n')
    (recording,) = read_manifest(tmp_path / "dev.tsv")
    assert recording.path.exists()
    assert (recording.text, recording.speaker) == ('"Go," he said', "x")


def test_a_list_of_paths_may_start_at_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lists").mkdir()
    (tmp_path / "a.wav").touch()
    (tmp_path / "lists" / "all.txt").write_text('# calls\n"a.wav"\n')
    assert [str(r.path) for r in read_manifest("lists/all.txt")] == ["a.wav"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("wav.scp", "a a.wav\nb touch ran |\n", "line 2: b is a command"),
        ("a.jsonl", '{"path": "a.wav"}\n{"path": \n', "line 2: not valid JSON"),
        ("a.jsonl", '\n{"text": "hello"}\n', "line 2: no 'path'"),
        ("a.jsonl", '{"path": "a.wav", "offset": 3.5}', "'offset' is not supported"),
        ("a.csv", "path,text\na.wav,yes, please\n", "line 2: more cells"),
        ("a.csv", 'path,text\na.wav,"yes\nb.wav,no\n', "broken CSV"),
        ("a.csv", "a.wav,yes\n", "needs a header row"),
        ("a.csv", "path,text\n", "lists no recordings"),
    ],
)
def test_bad_manifests_name_the_line_and_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(OptionError, match=cause):
        read_manifest(tmp_path / name)


def test_a_lenient_reading_goes_on_past_a_bad_line(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"path": "a.wav"\n{"path": "b.wav"}\n')
    bad, good = read_manifest(tmp_path / "a.jsonl", strict=False)
    assert "line 1" in bad.problem
    assert (good.path.name, good.problem) == ("b.wav", None)
