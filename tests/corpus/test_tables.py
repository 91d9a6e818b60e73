"""CSV, TSV, JSON arrays and whole folders of data read as the programs that wrote them mean."""

import csv
import gzip
import io
import json
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow.ipc
import pyarrow.parquet
import pytest
from cutting import cut_small
from hypothesis import given
from hypothesis import strategies as st

import bpe_nb
from bpe_nb import Corpus
from bpe_nb._corpus import columns

pytestmark = [pytest.mark.usefixtures("scratch"), pytest.mark.filterwarnings("error::UserWarning")]

DOCUMENTS = [
    "low, lower; lowest",
    'she said "no"',
    "two\nlines\r\n\nand\tmore",
    "naïve 中文 \u2028",
    " 007",
    "text",
]
CLEAN = [text.encode() for text in DOCUMENTS]
RECORDS = [{"id": i, "text": text, "label": "a"} for i, text in enumerate(DOCUMENTS)]
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


def read(name, data, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
    return list(Corpus(name, **options))


def folder(files):
    for name, data in files.items():
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_bytes(data)


def table(rows=None, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows or [RECORDS[0], *(record.values() for record in RECORDS)])
    return text.getvalue()


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "above", ["", "Reviews, by text\r\n\r\n", "sep={0}\r\n", "Title{0}{0}\r\n{0}{0}\r\n"]
)
def test_a_table_as_spreadsheets_save_it(delimiter, quoting, encoding, above):
    text = above.format(delimiter) + table(delimiter=delimiter, quoting=quoting) + f"{delimiter * 2}\r\n\r\n"
    data = text.encode(encoding)
    assert read("a.csv", data) == read("a.TSV.gz", gzip.compress(data)) == CLEAN
    assert read("a.txt", data, format="csv") == read("export", data, field="text") == CLEAN


@pytest.mark.parametrize(
    "data, expected",
    [
        ('text\nlow, lower\n"a\nb"\n\ntext\n', ["low, lower", "a\nb", "text"]),
        (",Text \r0,low\r1,\r", ["low", ""]),
        ('id, text\n1, "low, lower"', ["low, lower"]),
        ("id,text,\n1,low,\n2,new\n3,old,,\n", ["low", "new", "old"]),
        ("id,text\n1,low\n\ufeffid,text\n2,new\n", ["low", "new"]),
        (
            'id\ttext\n1\t"Hi," she said\n2\t"open\n3\tand 5" more\n',
            ['"Hi," she said', '"open', 'and 5" more'],
        ),
        ("Text,text\nno,yes\n", ["yes"]),
        ("id,text\n1," + "a" * 300_000, ["a" * 300_000]),
        ("id,text\n", []),
        ("Type:,Text,\n,,\nid,text,n\n1,low,1\n", ["low"]),
        (",text,type\n0,low,text\n", ["low"]),
        ("text, label\n    return x,1\n", ["    return x"]),
        ("Reviews\ntext\nlow\n", ["low"]),
        ("Reviews\nof May\n\ntext\nlow\n", ["low"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_untidy_tables(data, expected):
    assert read("a.csv", data) == [text.encode() for text in expected]


@pytest.mark.parametrize(
    "row, cause", [("2,a,b,c", "this row 4"), ("2", "this row 1"), ('2,"open,x', "quoted cell is broken")]
)
def test_a_bad_row_of_a_table_costs_no_other(row, cause):
    data = f'id,text,label\n1,"two\nlines",x\n{row}\n3,"new",x\n4,old,x\n'
    with pytest.raises(ValueError, match=f"a.csv, line 4: .*{cause}.*skip_bad_rows"):
        read("a.csv", data)
    with pytest.warns(UserWarning, match="skipped 1 bad row;"):
        assert read("a.csv", data, skip_bad_rows=True) == [b"two\nlines", b"new", b"old"]


def test_a_table_without_the_field_lists_those_that_it_has():
    data = "A title\nid;body\n1;low, lower\n"
    with pytest.raises(ValueError, match=r"no field 'content' .fields present: 'id', 'body'"):
        read("a.csv", data, field="content", skip_bad_rows=True)
    with pytest.raises(ValueError, match=r"no field 'text' .fields present: 'id', 'email', 'review'"):
        read("a.csv", "id,email,review\n1,a@example.com,low\n")
    assert read("a.csv", data, format="text") == [data.encode()]
    with pytest.raises(ValueError, match="more than one field"):
        read("a.csv", "text,text\na,b\n")


@pytest.mark.parametrize(
    "data", ["1,low\n2,lower\n3,text\n4,new\n", "low\nlower\ntext\nnew\n", "1;a\n\n2;Text\n"]
)
def test_a_cell_of_data_is_never_taken_for_the_header(data):
    with pytest.raises(ValueError, match="line 3 would be the header, but the rows above it look like data"):
        read("a.csv", data)


@given(st.lists(st.text('a é,;\t"\\\r\n[]{}', min_size=1).filter(str.strip), min_size=1), st.integers(1, 9))
def test_any_documents_come_back_wherever_chunks_end(documents, size):
    records, expected = (
        [{"n": 1.5, "text": text} for text in documents],
        [text.encode() for text in documents],
    )
    with pytest.MonkeyPatch.context() as patch:
        cut_small(patch, 40, read_bytes=size)
        patch.setattr("bpe_nb._corpus.decoding.HEAD_BYTES", 40)
        patch.setattr("bpe_nb._corpus.json_arrays.BLOCK_BYTES", size)
        for delimiter in ",;\t":
            rows = [records[0], *(record.values() for record in records)]
            assert read("a.csv", table(rows, delimiter=delimiter), format="csv") == expected
        for content in (records, documents):
            assert (
                read("a.json", json.dumps(content, ensure_ascii=False, indent=size % 2 or None)) == expected
            )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        json.dumps(RECORDS),
        json.dumps(DOCUMENTS),
        "\n" + json.dumps(RECORDS, indent=2, ensure_ascii=False).replace("\n", "\r\n"),
        "[\n" + ",\n".join(map(json.dumps, RECORDS)) + "\n]\n",
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    ],
    ids=["one line", "strings", "indented", "a record a line", "jq"],
)
def test_json_as_scripts_write_it(text, encoding):
    data = text.encode(encoding)
    assert read("a.json", data) == read("a.jsonl", data, skip_bad_rows=True) == CLEAN
    assert read("a.txt", data, format="json") == read("export", data, field="text") == CLEAN


def test_a_cut_array_is_an_error_and_a_bad_record_can_be_skipped():
    data = json.dumps(RECORDS, indent=1)
    for end in range(1, len(data)):
        with pytest.raises(ValueError, match=r"a\.json, line \d+: (not valid JSON|the array is truncated)"):
            read("a.json", data[:end], skip_bad_rows=True)
    with pytest.raises(ValueError, match=r"record 2: no field 'text' .fields present: 'body'"):
        read("a.json", data := '[{"text": "a"}, {"body": "b"}, null]')
    with pytest.warns(UserWarning, match="skipped 2 bad rows"):
        assert read("a.json", data, skip_bad_rows=True) == [b"a"]


@pytest.mark.parametrize("name, form", [("a.json.gz", '["{}"]'), ("a.csv.gz", "text\n{}")])
def test_rows_are_read_in_flat_memory(name, form):
    rows = ('","' if "json" in name else "\n").join(["a" * 50_000] * 1000)
    Path(name).write_bytes(gzip.compress(form.format(rows).encode(), 1))
    tracemalloc.start()
    try:
        assert sum(map(len, Corpus(name))) == 50_000_000
        assert tracemalloc.get_traced_memory()[1] < 15_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["x.parquet.gz", "x.parquet.gzip", "x.gz.parquet", "x.parquet.zst"])
def test_parquet_that_is_named_for_its_own_compression(name):
    with open(name, "wb") as file:
        pyarrow.parquet.write_table(pyarrow.table({"body": DOCUMENTS}), file, compression="gzip")
    assert list(Corpus(name, field="body")) == CLEAN


@pytest.mark.parametrize("paths", ["data", "data/**", "data/**/*", ["data/_SUCCESS", "data/day=1"]])
def test_the_markers_in_a_folder_of_data_are_left_out(paths):
    markers = "_SUCCESS _started_12 _committed_12 _temporary/0/part-0.jsonl day=1_$folder$ day=1/.part-0.crc"
    markers += " README.md LICENSE dataset_info.json state.json day=1/~$part.csv"
    folder(dict.fromkeys(markers.split(), b"{\n}") | {"day=1/part-0.jsonl": b'{"text": "low"}'})
    assert list(Corpus(paths)) == [b"low"]


def test_a_tree_of_source_files_keeps_them_all():
    folder({"README.md": b"a", "__init__.py": b"b", "_private.py": b"c"})
    assert list(Corpus("data")) == [b"a", b"b", b"c"]


def parquet(*texts):
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("paths", ["data", "data/table/**/*.parquet", "data/table/day=1"])
def test_a_delta_table_is_refused_unless_its_files_are_named(paths):
    folder({"table/_delta_log/0.json": b"{}", "table/day=1/a.parquet": parquet("deleted"), "b.txt": b"b"})
    with pytest.raises(ValueError, match="table is a Delta table"):
        list(Corpus(paths))
    assert list(Corpus("data/table/day=1/a.parquet")) == [b"deleted"]
    assert list(Corpus("data", exclude="table")) == [b"b"]


@pytest.mark.parametrize("name", ["a.warc.wet.gz", "a.WARC"])
def test_a_web_archive_is_refused_by_name(name):
    data = gzip.compress(page := b"WARC/1.0\r\nWARC-Type: conversion\r\n\r\nlow")
    with pytest.raises(ValueError, match=f"{name} is a web archive"):
        read(name, data)
    assert read(name, data, format="text") == [page]


@pytest.mark.parametrize(
    "training, other, split",
    [
        ("train-00000-of-00001.parquet", "test-00000-of-00001.parquet", "test"),
        ("train/0.parquet", "validation/0.parquet", "validation"),
        ("en/c4-train.0.parquet", "en/c4-validation.0.parquet", "validation"),
        ("Stories_Train.txt", "Stories_valid.txt", "valid"),
    ],
)
def test_the_splits_of_a_data_set_are_never_read_as_one(training, other, split):
    as_file = str.encode if training.endswith(".txt") else parquet
    folder({training: as_file("low"), other: as_file("new")})
    tokenizer = bpe_nb.train("", 256)
    for job in (bpe_nb.count_files, lambda paths: tokenizer.encode_files(paths, "ids")):
        for paths in ("data", "data/**/*.*"):
            with pytest.raises(ValueError, match=f"holds the splits train and {split},"):
                job(paths)
    assert not Path("ids").exists()
    assert list(Corpus("data", exclude=f"*{split}*")) == [b"low"]
    assert list(Corpus([f"data/{training}", f"data/{other}"])) == [b"low", b"new"]


def test_names_that_only_look_like_splits():
    folder({"train.py": b"a", "test.py": b"b", "train/training.txt": b"c", "train/latest.txt": b"d"})
    assert len(list(Corpus("data"))) == 4
    folder({"books/the-girl-on-the-train.txt": b"a", "books/the-turing-test.txt": b"b"})
    assert len(list(Corpus("data/books"))) == 2
    names = ["requirements-train.txt", "requirements-dev.txt", "a.py", "b.py", "c.wat"]
    folder({f"code/{name}": b"a" for name in names})
    assert len(list(Corpus("data/code"))) == 5


@pytest.mark.parametrize("name", ["a.ipynb", "a.js.map"])
def test_one_line_of_json_in_a_source_tree_is_text(name):
    assert read(name, '{"version": 3}\n') == [b'{"version": 3}\n']
    with pytest.raises(ValueError, match="starts like JSON"):
        read(name, '{"text": "low"}\r\n{"text": "new"}')


def test_the_header_that_pandas_writes_has_no_name_for_the_index():
    with pytest.raises(ValueError, match=r"look like data.*'', 'sender', 'type', 'message'"):
        read("a.csv", ",sender,type,message\n0,Ann,text,hello\n1,Bob,image,a cat\n")
    with pytest.raises(ValueError, match=r"no field 'text' .fields present: '', 'title', 'content'"):
        read("a.csv", ",title,content\n0,A,hello\n1,B,bye\n")


def test_quotes_escaped_as_spark_does_are_never_skipped_into_fragments():
    with pytest.raises(ValueError, match=r'a.csv, line 3: .* is written \\"'):
        read(
            "a.csv", 'id,text\n0,"One\nHe said \\"hi\\"\nwell, fine\nlast, line"\n1,ok\n', skip_bad_rows=True
        )


def test_an_encoding_applies_to_a_column_of_bytes_and_not_to_one_of_strings():
    for value in ("café", "café".encode("latin-1")):
        pyarrow.parquet.write_table(pyarrow.table({"text": [value]}), "a.parquet")
        assert list(Corpus("a.parquet", encoding="latin-1")) == ["café".encode()]


def test_a_file_that_two_paths_lead_to_is_read_once():
    folder({"a.jsonl": b'{"text": "low"}', "b.txt": b"new"})
    assert list(Corpus(["data/b.txt", "data", "data/*.jsonl", Path("data/../data/a.jsonl").absolute()])) == [
        b"new",
        b"low",
    ]


def arrow(write, **columns):
    records = pyarrow.table(columns)
    with write(file := io.BytesIO(), records.schema) as writer:
        writer.write_table(records, 4)
    return file.getvalue()


def test_the_folder_that_datasets_saves():
    rows = arrow(pyarrow.ipc.new_stream, text=DOCUMENTS)
    files = {
        "data-00000-of-00001.arrow": rows,
        "cache-0a1b.arrow": rows,
        "dataset_info.json": b"{}",
        "state.json": b"{}",
    }
    folder(files)
    assert list(Corpus("data")) == CLEAN


NESTED = [{"id": 1, "page": {"links": [], "body": {"main": text}}} for text in DOCUMENTS]


def nested_file(name, records):
    table = pyarrow.Table.from_pylist(records)
    if name == "a.parquet":
        pyarrow.parquet.write_table(table, file := io.BytesIO())
        return file.getvalue()
    if name == "a.arrow":
        return arrow(pyarrow.ipc.new_file, **dict(zip(table.column_names, table.columns)))
    return json.dumps(records) if name == "a.json" else "\n".join(map(json.dumps, records))


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.parquet", "a.arrow"])
def test_a_dotted_name_reaches_into_a_row(name):
    assert read(name, nested_file(name, NESTED), field="page.body.main") == CLEAN
    with pytest.raises(ValueError, match=r"fields present: .*'page\.body"):
        read(name, nested_file(name, NESTED), field="page.main")
    both = [{"page.body": "own name", "page": {"body": "inner"}}] * 2
    assert read(name, nested_file(name, both), field="page.body") == [b"own name"] * 2
    with pytest.warns(UserWarning, match="skipped 1 bad row"):
        holed = nested_file(name, [*NESTED, {"id": 2, "page": None}])
        assert read(name, holed, field="page.body.main", skip_bad_rows=True) == CLEAN


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.parquet", "a.arrow"])
def test_a_field_that_is_a_list_gets_a_hint_that_helps(name):
    with pytest.raises(ValueError, match="join it into one text") as caught:
        read(name, nested_file(name, [{"text": ["low", "lower"]}] * 2))
    assert "skip_bad_rows" not in str(caught.value)


def test_half_an_emoji_becomes_the_replacement_character():
    row = r'{"text": "low \ud83d"}'
    assert (
        read("a.jsonl", f"{row}\n{row}") == read("a.json", f"[{row}, {row}]") == ["low \ufffd".encode()] * 2
    )


def test_a_column_with_a_dictionary_is_not_rebuilt_for_every_few_rows(monkeypatch):
    column = pyarrow.array([f"row {number}" for number in range(5000)]).dictionary_encode()
    pyarrow.parquet.write_table(pyarrow.table({"text": column}), "a.parquet")
    n_entries, column_at = [], columns._column_at
    monkeypatch.setattr(
        columns,
        "_column_at",
        lambda *it: (found := column_at(*it), n_entries.append(len(found.dictionary)))[0],
    )
    assert list(Corpus("a.parquet")) == [text.encode() for text in column.to_pylist()]
    assert sum(n_entries) == 5000


def saved(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


STRAYS = {
    "logo.png": PNG,
    "logo.txt": PNG,
    "photo": b"\xff\xd8\xff\xe0\0\x10JFIF\0\1",
    "ids.npy": saved(np.arange(9)),
    "ids.bin": np.arange(300, dtype="<u2").tobytes(),
    "other.dat": bytes(range(256)) * 2,
    "config.json": json.dumps({"width": 7, "depth": 2}, indent=2).encode(),
    "package.json": b'{"name": "low"}\n',
}


@pytest.mark.parametrize("errors", ["strict", "replace"])
@pytest.mark.parametrize("name", STRAYS)
def test_a_stray_file_is_named_and_the_advice_passes_over_it(command, name, errors):
    line = f"count data -o a.counts --errors {errors}"
    folder({"a.txt": b"low", name: STRAYS[name], "z.json": b'{"text": "new"}'})
    assert re.search(
        f"{re.escape(name)} (is not text|is one JSON object).* --exclude", command(line, status=1)[1]
    )
    assert command(f"{line} --exclude {name}")[1].startswith("wrote")
    assert dict(bpe_nb.load_counts("a.counts")) == {b"low": 1, b"new": 1}


def test_any_file_can_be_read_as_its_bytes():
    assert read("a.png", PNG, errors="keep") == read("a.png", PNG, format="raw") == [PNG]


def test_exclude_takes_files_and_folders():
    folder({"a.txt": b"a", "b.md": b"b", "old/c.txt": b"c"})
    assert list(Corpus("data", exclude="old")) == [b"a", b"b"]
    assert list(Corpus("data", exclude=["*.md", "old/*"])) == [b"a"]
    with pytest.raises(ValueError, match="leaves no file"):
        Corpus("data", exclude="*")


@pytest.mark.parametrize("ids", [("id\t", "1\t", "2\t", "3\t"), ("",) * 4])
def test_quotes_that_may_swallow_rows_of_a_tsv_name_their_line(ids):
    cells = ["text", '"Hello, she said', "a plain row", 'it measures 12"']
    Path("a.tsv").write_text("".join(f"{id_}{cell}\n" for id_, cell in zip(ids, cells)))
    with pytest.raises(ValueError, match=r"a.tsv, line 2: a quotation mark would make one row of .* line 4"):
        list(Corpus("a.tsv", skip_bad_rows=True))
    assert len(list(Corpus("a.tsv", format="csv"))) == 1
