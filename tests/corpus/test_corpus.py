"""Reading corpora: every way of storing the same text reads the same, and nothing is misread."""

import bz2
import gzip
import io
import json
import lzma
import os
import pickle
import random
import re
import shutil
import sys
import threading
import time
import tracemalloc
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from cutting import cut_small
from hypothesis import given
from hypothesis import strategies as st

import bpe_nb
from bpe_nb import Corpus
from bpe_nb._corpus import json_lines
from bpe_nb._corpus.opening import zstd_module

DOCUMENTS = ["low lower\r\n", "", "naïve 中文 😀 \u2028 \x85", ' "quoted"\t\\', "\ufeffmarked"]
CLEAN = [text.encode() for text in DOCUMENTS]
ROWS = "".join(json.dumps({"id": 1, "text": text}, ensure_ascii=False) + "\n" for text in DOCUMENTS)
COMPRESSORS = {
    "": bytes,
    ".gz": gzip.compress,
    ".xz": lzma.compress,
    ".bz2": bz2.compress,
    ".zst": zstd_module().compress,
}
MARKED = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name, data, **options):
    Path(name).write_bytes(data)
    return list(Corpus(name, **options))


def parquet(column, **options):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"id": range(len(column)), "text": column}), file, **options)
    return file.getvalue()


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_every_format_in_every_archive_from_files_and_pipes(suffix, monkeypatch):
    cases = [
        ("txt", "text", CLEAN[2], CLEAN[2:3]),
        ("jsonl", "jsonl", ROWS.encode(), CLEAN),
        ("parquet", "parquet", parquet(DOCUMENTS), CLEAN),
    ]
    for kind, format, content, expected in cases:
        data = COMPRESSORS[suffix](content)
        assert read(f"a.{kind}{suffix}", data) == expected
        assert read("no_suffix", data, format=format) == expected
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        assert list(Corpus("-", format=format)) == expected


@pytest.mark.parametrize("suffix", [".gz", ".xz", ".bz2", ".zst"])
def test_frames_add_up_and_a_cut_or_a_tail_is_an_error(suffix):
    frames = [COMPRESSORS[suffix](line + b"\n") for line in ROWS.encode().split(b"\n")]
    name, whole = "a.jsonl" + suffix, b"".join(frames)
    assert read(name, whole + bytes(0 if suffix == ".zst" else 8)) == CLEAN  # zstd allows no padding.
    with pytest.raises(ValueError, match="truncated"):
        read(name, whole[:-1], skip_bad_rows=True)
    with pytest.raises(ValueError, match="damaged"):
        read(name, whole + b"these bytes are no frame")
    text = random.Random(0).randbytes(50_000).hex().encode() + b"a" * (2 << 20)
    assert read("long" + suffix, COMPRESSORS[suffix](text)) == [text]


def test_zstd_with_a_skippable_frame_and_a_long_window():
    zstd = zstd_module()
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
    frame = compressor.compress(b"low") + compressor.flush()
    assert read("a.zst", b"\x50\x2a\x4d\x18\x02\x00\x00\x00hi" + frame) == [b"low"]


@pytest.mark.parametrize("encoding", MARKED)
def test_a_bom_names_the_encoding_whatever_else_is_said(encoding):
    text = "".join(DOCUMENTS)
    assert read("a.txt", ("\ufeff" + text).encode(encoding)) == [text.encode()]
    assert read("a.txt", ("\ufeff" + text).encode(encoding), encoding="cp1252") == [text.encode()]
    assert read("a.jsonl", ("\ufeff" + ROWS).encode(encoding)) == CLEAN


@pytest.mark.parametrize("encoding", MARKED[1:])
@pytest.mark.parametrize("text", ["ab", "plain English\r\n", "привет, мир", "中文很难 é", ROWS])
def test_wide_text_without_a_bom_is_refused(encoding, text):
    with pytest.raises(ValueError, match=r"a\.txt.* `encoding=.*'keep'"):
        read("a.txt", text.encode(encoding))
    assert read("a.txt", text.encode(encoding), encoding=encoding, format="text") == [text.encode()]
    assert read("a.txt", text.encode(encoding), errors="keep") == [text.encode(encoding)]


@pytest.mark.parametrize(
    "data", [b"a stray \0 zero" + b" in a long text" * 100, b"1\t2\n3\t4\n", bytes(range(1, 128))]
)
def test_control_codes_alone_are_not_taken_for_wide_text(data):
    assert read("a.txt", data) == [data]


def test_zeros_may_separate_documents():
    assert read("a.txt", b"one\0two\0", separator="\0") == [b"one", b"two"]


def test_the_offset_of_a_bad_byte_counts_from_the_start_of_the_file():
    good = b"\xef\xbb\xbf" + "é".encode() * 600_000
    for tail in [b"\xff and more", b"\xe2\x82"]:
        with pytest.raises(ValueError, match=f"offset {len(good)};"):
            read("a.txt", good + tail)
    with pytest.raises(ValueError, match=r"line 2: not valid UTF-8;"):
        read("a.jsonl", b'{"text": "ab"}\r\n{"text": "a\xff"}')
    with pytest.raises(ValueError, match="not valid UTF-16-LE at byte offset 4;"):
        read("a.txt", b"\xff\xfea\0b")


@given(
    st.lists(st.sampled_from([b"a", "é".encode(), "😀".encode(), b"\xf0\x9f", b"\x80"])), st.integers(1, 5)
)
def test_chunks_never_change_the_verdict_on_utf8(pieces, size):
    data = b"x" + b"".join(pieces * 3)
    with pytest.MonkeyPatch.context() as patch:
        cut_small(patch, 9, read_bytes=size)
        assert read("a.txt", data, errors="replace") == [data.decode(errors="replace").encode()]
        try:
            data.decode()
        except UnicodeDecodeError as error:
            with pytest.raises(ValueError, match=f"offset {error.start};"):
                read("a.txt", data)
        else:
            assert read("a.txt", data) == [data]


@given(
    st.text("ab\r\n", max_size=60).map(str.encode), st.integers(1, 5), st.sampled_from([b"a", b"aa", b"aba"])
)
def test_chunks_never_change_lines_documents_or_passages(data, size, separator):
    *whole, last = data.split(separator)
    drawn = read("a.txt", data * 9, sample_bytes=70)
    with pytest.MonkeyPatch.context() as patch:
        cut_small(patch, 2 * size, read_bytes=size)
        assert read("a.txt", data, normalize_newlines=True) == [re.sub(rb"\r\n?", b"\n", data)]
        assert read("a.txt", data, separator=separator) == whole + [last] * bool(last)
        assert read("a.txt", data * 9, sample_bytes=70) == drawn


@pytest.mark.parametrize("end", ["\r\n", "\r", "\n\n", " \n \t\n", "\n\ufeff"])
def test_untidy_json_lines_read_like_clean(end):
    assert read("a.jsonl", ROWS.replace("\n", end).encode()) == CLEAN
    assert read("a.jsonl", ROWS[:-1].replace("\n", end).encode()) == CLEAN


@pytest.mark.parametrize(
    "row, cause",
    [
        (b'{"body": "x", "id": 1}', "no field 'text' .fields present: 'body', 'id'"),
        (b'{"text": ["x"], "id": 1}', "is a list, not text .fields present: 'text', 'id'"),
        (b'{"text": null}', "is null"),
        (b'"text"', "is a string, not an object"),
        (b'{"text": "cut', "not valid JSON"),
        (b'{"text": "a"} {"text": "b"}', "not valid JSON"),
        (b'{"text": "\xff"}', "not valid UTF-8"),
        pytest.param(b"[" * 200_000, "nested too deeply|not valid JSON", id="deep"),
    ],
)
def test_a_bad_row_is_named_or_skipped_and_counted(row, cause):
    data = b'{"text": "a", "n": ' + b"9" * 5000 + b"}\n\n" + row + b'\n{"text": "b"}\n' + row
    with pytest.raises(ValueError, match=f"a.jsonl, line 3: .*({cause})"):
        read("a.jsonl", data)
    with pytest.warns(UserWarning, match="skipped 4 bad rows; the first was a.jsonl, line 3") as caught:
        assert (
            list(Corpus(["a.jsonl", shutil.copy("a.jsonl", "b.jsonl")], skip_bad_rows=True))
            == [b"a", b"b"] * 2
        )
    assert len(caught) == 1


def test_an_endless_json_line_is_refused_at_the_limit(monkeypatch):
    monkeypatch.setattr(json_lines, "_RULES", json_lines._RULES._replace(limit=1000))
    with pytest.raises(ValueError, match=r"a\.jsonl: a row is longer than the limit"):
        read("a.jsonl", b'{"text": "' + b"x" * (3 << 20))


@pytest.mark.parametrize("name", ["wiki_00", "-", "a.txt"])
@pytest.mark.parametrize(
    "data, format", [(ROWS, "json"), ('[\n {\n  "text": "low"}]', "json"), ("id;Text\r\n1;low\r\n", "csv")]
)
def test_rows_with_no_name_to_show_it_are_never_read_as_plain_text(name, data, format, monkeypatch):
    def documents(**options):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data.encode())))
        return read(name, data.encode(), **options)

    with pytest.raises(ValueError, match=f"for its rows say `format='{format}'`"):
        documents()
    assert documents(format=format) == (CLEAN if data == ROWS else [b"low"])
    assert documents(format="text") == [data.encode()]
    assert name == "a.txt" or documents(field="text") == documents(format=format)


def test_a_separator_that_would_cut_nothing_by_a_slip_is_refused():
    with pytest.raises(ValueError, match="say `normalize_newlines=True`"):
        read("a.txt", b"a\r\n\r\nb", separator="\n\n")
    with pytest.raises(ValueError, match="holds backslashes"):
        read("a.txt", b"a\n\nb", separator=r"\n\n")
    assert read("a.txt", b"a\r\n\r\nb", separator="\n\n", normalize_newlines=True) == [b"a", b"b"]


def test_parquet_columns_of_every_text_type():
    array = pyarrow.array(DOCUMENTS)
    for column in [array.cast("large_string"), array.cast("binary"), array.dictionary_encode()]:
        assert read("a.parquet", parquet(column, row_group_size=2)) == CLEAN
    data = parquet([b"caf\xe9", None, b"a\r\n"])
    with pytest.raises(ValueError, match="row 1: not valid UTF-8"):
        read("a.parquet", data)
    with pytest.warns(UserWarning, match="skipped 1 bad row;"):
        options = {"encoding": "cp1252", "skip_bad_rows": True, "normalize_newlines": True}
        assert read("a.parquet", data, **options) == ["café".encode(), b"a\n"]
    with pytest.raises(ValueError, match=r"no field 'body' \(fields present: 'id', 'text'"):
        read("a.parquet", data, field="body", skip_bad_rows=True)


def test_a_missing_extra_is_named(monkeypatch):
    data = COMPRESSORS[".zst"](b"a")
    monkeypatch.setitem(sys.modules, zstd_module().__name__, None)
    with pytest.raises(ImportError, match=r'pip install "\.\[zstd\]"'):
        read("a.zst", data)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_of_files_is_not_read_as_text(kind):
    Path("folder").mkdir()
    Path("folder/a.txt").write_text("low")
    with pytest.raises(ValueError, match="unpack an archive"):
        list(Corpus(shutil.make_archive("files", kind, "folder"), errors="replace"))


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and named pipes")
def test_links_loops_pipes_and_a_change_of_folder():
    Path("data").mkdir()
    Path("data/a").write_text("a")
    Path("data/loop").symlink_to(".")
    Path("data/b").symlink_to("a")
    corpus = pickle.loads(pickle.dumps(Corpus("data")))
    os.chdir("data")
    assert list(corpus) == list(corpus) == [b"a", b"a"]
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_text, args=["low low"], daemon=True).start()
    assert dict(bpe_nb.count_files("pipe", engine="plain")) == {b"low": 1, b" low": 1}
    Path("broken").symlink_to("nowhere")
    with pytest.raises(FileNotFoundError, match="broken"):
        Corpus(".").chunks()


@pytest.mark.parametrize(
    "paths, options, error, cause",
    [
        ("missing.txt", {}, FileNotFoundError, "missing.txt"),
        ("", {}, FileNotFoundError, "No such file"),
        (".", {}, FileNotFoundError, "holds no files"),
        ([], {}, ValueError, "no files"),
        (None, {}, TypeError, "not NoneType"),
        ([3], {}, TypeError, "not int"),
        ("-", {"errors": "ignore"}, ValueError, "'strict', 'replace', 'keep'"),
        ("-", {"sample_bytes": 0}, ValueError, "at least 1"),
        ("-", {"seed": "x"}, TypeError, "seed"),
        ("-", {"separator": ""}, ValueError, "empty"),
        ("-", {"format": "raw", "encoding": "cp1252"}, ValueError, "raw"),
    ],
)
def test_mistakes_are_refused_before_reading(paths, options, error, cause):
    with pytest.raises(error, match=cause):
        Corpus(paths, **options)


@given(st.lists(st.text("ab \né", max_size=150), max_size=12), st.integers(4, 900), st.randoms())
def test_a_sample_fits_and_ignores_order(documents, budget, rng):
    documents += documents[:3]
    drawn = sorted(Corpus.from_documents(documents, sample_bytes=budget))
    rng.shuffle(documents)
    assert sorted(Corpus.from_documents(iter(documents), sample_bytes=budget)) == drawn
    assert sum(map(len, drawn)) <= budget
    assert all(any(text.decode() in document for document in documents) for text in drawn)
    if sum(len(text.encode()) for text in documents) <= budget:
        assert drawn == sorted(text.encode() for text in documents if text)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pipe that does not block")
def test_a_pause_in_a_pipe_is_not_its_end(monkeypatch):
    reading_end, writing_end = os.pipe()
    os.set_blocking(reading_end, False)
    os.write(writing_end, b"low")
    monkeypatch.setattr(time, "sleep", lambda _: (os.write(writing_end, b"er"), os.close(writing_end)))
    with open(reading_end) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        assert list(Corpus("-")) == [b"lower"]


def test_a_sample_of_one_huge_file_comes_from_all_over_it():
    data = b"".join(b"line %07d\n" % i for i in range(400_000))
    drawn = read("a.txt", data, sample_bytes=len(data) // 3, seed=1)
    assert 0.95 * len(data) / 3 < sum(map(len, drawn)) <= len(data) / 3
    assert {int(text[5:12]) // 100_000 for text in drawn} == {0, 1, 2, 3}
    assert read("a.gz", gzip.compress(data, 1), sample_bytes=len(data) // 3, seed=1) == drawn
    assert read("a.txt", data, sample_bytes=len(data) // 3, seed=2) != drawn


@pytest.mark.parametrize("name", ["a.txt.zst", "a.jsonl.zst"])
def test_memory_is_flat_however_much_a_file_expands(name):
    Path(name).write_bytes(COMPRESSORS[".zst"](b'{"body": "' + b"a" * 500_000 + b'"}\n') * 100)
    tracemalloc.start()
    try:
        n_bytes = sum(
            len(data)
            for data, _ in Corpus(
                name, field="body", format=name.split(".")[1].replace("txt", "text")
            ).chunks()
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert n_bytes >= 50_000_000 and peak < 10_000_000
