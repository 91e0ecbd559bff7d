import csv
import gzip
import io
import json
import random
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pkm_explore.errors import UserError
from pkm_explore.text import decoding, reading
from pkm_explore.text.reading import read_dataset, read_documents, read_upload

DOCUMENTS = ["Zoë’s café, by the river", 'She said "tea"; it cost £3.', "Two\nlines"]
PROSE = "\n\n".join(DOCUMENTS) + "\n"


def as_jsonl(documents, field="text"):
    return "".join(json.dumps({"id": 7, field: text}, ensure_ascii=False) + "\n" for text in documents)


def as_csv(documents, separator=",", field="text"):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator="\n").writerows([("id", field), *enumerate(documents)])
    return out.getvalue()


CLEAN = {
    "a.txt": (PROSE, [PROSE]),
    "a.md": (PROSE, [PROSE]),
    "a.jsonl": (as_jsonl(DOCUMENTS), DOCUMENTS),
    "a.csv": (as_csv(DOCUMENTS), DOCUMENTS),
    "a.tsv": (as_csv(DOCUMENTS, "\t"), DOCUMENTS),
    "a.json": (json.dumps([{"text": text} for text in DOCUMENTS], ensure_ascii=False, indent=2), DOCUMENTS),
    "lines.json": (as_jsonl(DOCUMENTS), DOCUMENTS),
}
SAVED_AS = {
    "utf-8": lambda text: text.encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: f"\n  \n{text}\n \n\n".encode(),
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, content, field=None):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_documents([tmp_path / name], field))

    return write_and_read


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("name", CLEAN)
def test_every_way_of_saving_gives_the_same_documents(read, name, saved_as):
    text, expected = CLEAN[name]
    data = SAVED_AS[saved_as](text)
    assert read(name, data) == expected
    assert read(name.upper() + ".GZ", gzip.compress(data)) == expected
    assert read_upload(name, data) == "\n\n".join(expected)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize(
    "text", ["café", "It’s late, and we’re tired.", "Größe", "não são", "It costs £5.", "Ça a été réglé."]
)
def test_short_files(read, text, encoding):
    assert read("a.txt", text.encode(encoding)) == [text]


@pytest.mark.parametrize("text", ["It’s", "20°C ± 3"])
def test_a_few_bytes_that_fit_several_code_pages_are_never_guessed_in_silence(text):
    notes = []
    read_upload("a.txt", text.encode("cp1252"), notify=notes.append)
    assert "name its encoding" in notes[0]
    assert read_upload("a.txt", text.encode("cp1252"), encoding="cp1252") == text


LEGACY = {
    "Czech": ("cp1250", "Včera jsme šli do města a koupili čerstvý chléb, máslo a tři růže."),
    "Hungarian": ("cp1250", "Az öreg hölgy a gyönyörű erdőben sétált a fiával, és tűzifát gyűjtött."),
    "Polish": ("cp1250", "Wczoraj poszliśmy do lasu i znaleźliśmy mnóstwo grzybów, a później wróciliśmy."),
    "Turkish": ("cp1254", "Dün akşam çocuklar bahçede oynadı, sonra yağmur başladı ve eve döndüler."),
    "Lithuanian": ("cp1257", "Vakar mes ėjome į mišką ir radome daug grybų, o paskui grįžome į namus."),
    "Russian": ("cp1251", "Вчера мы ходили в лес и нашли много грибов."),
    "Greek": ("cp1253", "Χθες πήγαμε στο δάσος και βρήκαμε πολλά μανιτάρια."),
    "Japanese": ("cp932", "昨日は友達と東京へ行って、美味しい寿司を食べました。"),
    "Chinese": ("gb18030", "昨天我们去了北京，在那里吃了很好吃的烤鸭。"),
    "Korean": ("cp949", "어제 우리는 서울에 가서 맛있는 음식을 먹었습니다."),
    "French on a Mac": ("mac-roman", "L’été dernier, nous sommes allés à la mer, où il faisait très chaud."),
}


@pytest.mark.parametrize("language", LEGACY)
def test_a_code_page_is_read_rightly_and_the_guess_is_named(read, language, caplog):
    encoding, text = LEGACY[language]
    notes = []
    assert read("a.txt", text.encode(encoding)) == [text]
    assert read_upload("a.txt", text.encode(encoding), notify=notes.append) == text
    assert len(notes) == 1 and f"read as {encoding}" in notes[0] and notes[0] in caplog.text
    assert read_upload("a.txt", text.encode("utf-16"), notify=notes.append) == text and len(notes) == 1


def test_a_named_encoding_overrules_the_guess_and_is_held_to(tmp_path, caplog):
    (tmp_path / "a.txt").write_bytes("Größe\nund Maß".encode("cp850"))
    assert list(read_documents([tmp_path], encoding="cp850")) == ["Größe\nund Maß"]
    assert read_upload("a.txt", "é".encode("utf-8-sig"), encoding="utf-8") == "é"
    assert not caplog.text
    for encoding, cause in [("utf-8", "line 1 is not utf-8"), ("utf-16", "not utf-16"), ("base64", "no encoding")]:
        with pytest.raises(UserError, match=cause) as refusal:
            list(read_documents([tmp_path], encoding=encoding))
        assert refusal.value.settings == ("encoding",)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_first_accent_comes_late(read, encoding):
    text = "Plain words only.\n" * 30_000 + "Zoë’s café\n"
    assert read("a.txt", text.encode(encoding)) == [text]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("shift", range(4))
def test_characters_that_straddle_blocks(read, encoding, shift):
    text = "a" * shift + "東京🍕é" * 15_000
    assert read("a.txt", text.encode(encoding)) == [text]


def test_crlf_that_straddles_blocks(read):
    line = "a" * (decoding.BLOCK - 1)
    assert read("a.txt", line + "\r\nb") == [line + "\nb"]


texts = st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"), min_size=1).map(str.strip).filter(bool)


@given(st.lists(texts, min_size=1, max_size=4), st.sampled_from(",;\t|"), st.sampled_from(["utf-8", "utf-16"]))
def test_any_text_survives(documents, separator, encoding):
    joined = "\n\n".join(documents)
    assert read_upload("a.txt", joined.encode(encoding)) == joined
    assert read_upload("a.jsonl", as_jsonl(documents).encode(encoding)) == joined
    assert read_upload("a.csv", as_csv(documents, separator).encode(encoding)) == joined


@pytest.mark.parametrize(
    "table",
    [
        "id;text\n1;One, two\n2;Three\n",
        'My reviews\n\nid,text\n1,"One, two"\n,\n2,Three\n',
        "Text;;\nid;text;\n1;One, two;\n2;Three;\n",
        "sep=;\nid;text\n1;One, two\n2;Three",
        'id, Text \n1, "One, two"\n2, Three \n3,\n',
        'id,text\n1,"One, two"\nid,text\n2,Three\n',
        "text\nOne, two\nThree\n",
        'Reviews\n"text"\n"One, two"\n\nThree\n',
    ],
)
def test_tables_as_people_save_them(read, table):
    assert read("a.csv", table) == ["One, two", "Three"]


def test_tabs_with_nothing_quoted(read):
    assert read("a.tsv", 'id\ttext\n1\t"Stop," she said.\n2\tA 3" nail\n') == ['"Stop," she said.', 'A 3" nail']


def test_long_cell(read):
    story = "word " * 50_000 + "end"
    assert read("a.csv", as_csv([story])) == [story]


def test_rows_without_text_are_left_out(read):
    assert read("a.jsonl", as_jsonl(["one", None, " ", "two\r\nthree"])) == ["one", "two\nthree"]


@pytest.mark.parametrize(("name", "write"), [("a.jsonl", as_jsonl), ("a.csv", as_csv)])
def test_named_field(read, name, write):
    content = write(["text", "more"], field="body")
    assert read(name, content, "body") == ["text", "more"]
    with pytest.raises(UserError, match=r"no field 'text' \(it has 'id', 'body'\)"):
        read(name, content)


BAD_FILES = {
    "pdf": ("a.pdf", b"%PDF-1.7", "is a PDF"),
    "renamed pdf": ("a.txt", b"%PDF-1.7\n1 0 obj", "is a PDF"),
    "other kind": ("a.docx", b"PK", r"use \.txt"),
    "random bytes": ("a.txt", random.Random(0).randbytes(4000), "binary"),
    "zeros": ("a.csv", bytes(100), "binary"),
    "spreadsheet": ("a.xlsx", b"PK", "save it as CSV"),
    "renamed spreadsheet": ("a.csv", b"PK\x03\x04\x14\0", "save it as CSV"),
    "settings": ("a.json", b'{\n"size": 3\n}', "must hold a list of objects"),
    "broken list": ("a.json", b'\n[\n{"text": "a"},\n{"text" "b"}\n]', "line 4 is not valid JSON"),
    "mixed encodings": ("a.txt", "café\n".encode() * 40_000 + b"caf\xe9\n", "line 40001 is not utf-8 text"),
    "empty": ("a.txt", b"", "empty"),
    "only a mark": ("a.txt", "\ufeff \n".encode(), "empty"),
    "empty table": ("a.csv", b"\n", "empty"),
    "only a header": ("a.csv", b"id,text\n", "empty"),
    "only separators": ("a.csv", b'""\n', "empty"),
    "cut gzip": ("a.txt.gz", gzip.compress(PROSE.encode())[:-12], "cut short"),
    "broken json": ("a.jsonl", b'{"text": "a"}\n\n{"text": "b\n', "line 3 is not valid JSON"),
    "deep json": ("a.jsonl", b"[" * 100_000, "line 1 is not valid JSON"),
    "json list": ("a.jsonl", b'["a"]', "record 1 is not a JSON object"),
    "number": ("a.jsonl", b'{"text": 3}', "line 1 has 3 in 'text'"),
    "half an emoji": ("a.jsonl", rb'{"text": "\ud83c"}', "line 1 holds half of a character"),
    "open quote": ("a.csv", b'id,text\n1,"a\nb"\n2,"c\n3,d\n', "row 3 is not valid CSV"),
    "unquoted comma": ("a.csv", b"Title\nid,text\n1,a\n2,b, c\n", "row 4 has 3 cells"),
    "short row": ("a.csv", b"id,text\n1\n", "row 2 ends before its 'text' cell"),
    "two text columns": ("a.csv", b"text,text\na,b\n", "2 fields called 'text'"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_bad_file_gets_one_line_with_its_name_and_cause(read, case):
    name, data, cause = BAD_FILES[case]
    for reader in read, read_upload:
        with pytest.raises(UserError, match=f"{name}: .*{cause}") as refusal:
            reader(name, data)
        assert "\n" not in str(refusal.value)


def test_folder(tmp_path, caplog):
    files = {"b.txt": "3", "a/z.md": "2", "a/c.csv": "text\n1", "blank.txt": "", ".x.txt": "no", ".git/x.txt": "no"}
    folder = tmp_path / ".hidden parent"
    for name, text in {**files, "paper.pdf": "no"}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    assert list(read_documents([str(folder), folder / "a/z.md"])) == ["1", "2", "3", "2"]
    assert "paper.pdf" in caplog.text


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_linked_folders_are_read_once_and_loops_end(tmp_path):
    write_files(tmp_path, {"texts/a/1.txt": "1", "elsewhere/2.txt": "2", "private.txt": "no"})
    links = {"b": "elsewhere", "c": "elsewhere", "d": "texts/a", "a/back": "texts", "up": ".", "x.txt": "texts/x.txt"}
    for link, target in links.items():
        (tmp_path / "texts" / link).symlink_to(tmp_path / target)
    assert list(read_documents([tmp_path / "texts"])) == ["1", "2"]


def test_excluded_output_is_not_read_and_only_files_that_were_reached_are_listed(tmp_path, monkeypatch):
    write_files(tmp_path, {"a.txt": "1", "b.txt": "", "model/README.md": "no", "x.txt": "2", "y.txt": "3"})
    (tmp_path / "latest").symlink_to("model")
    monkeypatch.chdir(tmp_path)
    documents = read_documents(["."], exclude=[tmp_path / "model", "not yet"])
    assert [next(documents), next(documents)] == ["1", "2"]
    assert list(map(str, documents.opened)) == ["a.txt", "x.txt"]


def test_settings_beside_a_folders_text_are_left_out_by_name(tmp_path, caplog):
    write_files(tmp_path, {"a.json": '[{"text": "1"}]', "config.json": '{"size": 3}', "list.tsv": "id\tyear\n1\t2"})
    assert list(read_documents([tmp_path])) == ["1"]
    assert "config.json" in caplog.text and "list.tsv" in caplog.text
    with pytest.raises(UserError, match="no field 'body'"):
        list(read_documents([tmp_path], "body"))


def test_wrong_paths_are_refused_before_reading(tmp_path):
    (tmp_path / "a.pdf").touch()
    for paths, cause in [
        ([], "No text"),
        ([tmp_path / "gone.txt"], "gone.txt: there is no such file"),
        ([tmp_path / "a.pdf"], "PDF"),
        ([tmp_path], "folder holds no"),
    ]:
        with pytest.raises(UserError, match=cause):
            read_documents(paths)


@pytest.mark.parametrize("unit", ["A whole line.\n", " word", "x"])
def test_large_text_comes_in_pieces_cut_between_lines_or_words(read, unit):
    count = 2_500_000 // len(unit)
    pieces = read("a.txt", unit * count)
    assert len(pieces) == 3
    assert max(map(len, pieces)) <= reading.PIECE
    assert sum(piece.count(unit) for piece in pieces) == count
    assert "".join(pieces) == unit * count


@pytest.mark.parametrize("name", ["a.txt.gz", "a.jsonl.gz", "a.csv.gz"])
def test_memory_does_not_grow_with_the_file(tmp_path, name):
    documents = ["Some words in a café. " * 500] * 2000
    content = as_csv(documents) if "csv" in name else as_jsonl(documents)
    (tmp_path / name).write_bytes(gzip.compress(content.encode(), compresslevel=1))
    tracemalloc.start()
    try:
        length = sum(map(len, read_documents([tmp_path / name])))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert length > 20_000_000
    assert peak < 8_000_000


def test_endless_line_is_refused(read, monkeypatch):
    monkeypatch.setattr(decoding, "LONGEST_LINE", 100_000)
    with pytest.raises(UserError, match="line is longer than 100,000"):
        read("a.jsonl", as_jsonl(["a" * 300_000]))


def test_upload_limit_is_exact():
    data = as_jsonl(["one", "two"]).encode()
    assert read_upload("a.jsonl", data, limit=8) == "one\n\ntwo"
    with pytest.raises(UserError, match="limit of 7 characters"):
        read_upload("a.jsonl", data, limit=7)


@pytest.mark.parametrize(
    ("name", "unit"), [("a.txt.gz", b"word "), ("a.txt.gz", b"\n"), ("a.jsonl.gz", b" " * 99 + b"\n")]
)
def test_upload_stops_before_the_end_of_a_large_file(monkeypatch, name, unit):
    monkeypatch.setattr(reading, "LONGEST_LINE", 2_000_000)
    damaged_at_the_end = gzip.compress(unit * (5_000_000 // len(unit)))[:-8]
    with pytest.raises(UserError, match="characters"):
        read_upload(name, damaged_at_the_end, limit=1000)


def test_large_upload_is_joined_as_it_was():
    text = "A whole line.\n" * 100_000
    assert read_upload("a.txt", text.encode()) == text


def test_local_data_set(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    folder = tmp_path / "stories"
    folder.mkdir()
    (folder / "train.jsonl").write_text(as_jsonl([*DOCUMENTS, ""], "story"), encoding="utf-8")
    (folder / "test.jsonl").write_text(as_jsonl(["Held out"], "story"))
    assert list(read_dataset(str(folder), "story")) == DOCUMENTS
    with pytest.raises(UserError, match=r"no field 'text' \(it has 'id', 'story'\)"):
        list(read_dataset(str(folder)))
    with pytest.raises(UserError, match=r"cannot be opened.*poems"):
        read_dataset(str(folder), config="poems")


def test_data_set_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(UserError, match="pip install datasets"):
        read_dataset("any/name")
