"""Every reader, against a reference of a few lines, wherever its pieces end and whoever reads them."""

import csv
import gzip
import io
import json
import os
import random
import sys
import threading
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.ipc
import pyarrow.parquet
import pytest
from cutting import cut_small
from hypothesis import given
from hypothesis import strategies as st

import bpe_nb
from bpe_nb import Corpus, Tokenizer, samples
from bpe_nb._basics.running import Run
from bpe_nb._basics.utf8 import to_bytes
from bpe_nb._engine.compiled import Compiled
from bpe_nb._text import documents as pieces_module
from bpe_nb._text.documents import Documents, Log
from bpe_nb._text.ranges import Cutting

PROSE = samples.prose()[:60_000].replace("the", "thé 猫")
T = bpe_nb.train(PROSE, 500, special_tokens=["<s>", "</s>"], engine="compiled")
PLAIN = Tokenizer._of(T._model, "plain")
RNG = random.Random(0)
DOCUMENTS = [PROSE[at : at + RNG.choice([0, 1, 40, 300, 2500])] for at in range(0, len(PROSE), 300)]
SUFFIXES = [
    "txt",
    "txt.gz",
    "jsonl",
    "jsonl.gz",
    "json",
    "csv",
    "tsv.gz",
    "parquet",
    "parquet.gz",
    "arrow",
    "feather",
]
ODD_ROWS = [
    rb'{"text": "\" \\ \/ \b \f \n \r \t \u0000 \u00e9 \ud83d\ude00"}',
    rb'{"text": "lone \ud83d"}',
    rb'{"text": "lone \ude00"}',
    rb'{"text": "a", "other": "\ud83d"}',
    rb'{"te\u0078t": "an escaped key"}',
    b'{"text": "first", "text": "second"}',
    b'{"id": 1, "id": 2, "text": "a"}',
    b'{"meta": {"text": "inner"}, "text": "outer", "list": [{"text": 1}]}',
    b'{"meta": {"text": "only inner"}}',
    b'{"text": "a", "n": 1e999, "m": NaN, "k": ' + b"9" * 5000 + b"}",
    b"",
    b"  ",
    b' {"text": "indented"} ',
    b'\xef\xbb\xbf{"text": "after a BOM"}',
    b'{"text": "a"} {"text": "b"}',
    b'{"text":\n"two lines"}',
    b'{"text":\r"a CR"}',
    b'{"text": "CRLF"}\r',
    b'{"text": "a"}\x00{}',
    b'{"text": "a\ttab"}',
    b'{"text": "caf\xe9"}',
    b'{"text": "a", "other": "caf\xe9"}',
    b'{"text": null}',
    b'{"text": 5}',
    b'{"text": ["a"]}',
    b'{"text": "a",}',
    b'{"text": "cut sh',
    b"null",
    b'{"score":nan,"text":"a"}',
    b"{}",
]


pytestmark = [pytest.mark.usefixtures("scratch"), pytest.mark.filterwarnings("error::UserWarning")]


@pytest.fixture
def small_pieces(monkeypatch):
    cut_small(monkeypatch, 2000, read_bytes=777)
    monkeypatch.setattr("bpe_nb._corpus.decoding.HEAD_BYTES", 500)


def json_lines(documents):
    ids = [1, "one", None, [1], {"text": 1}, 1.5]  # The type of the other field changes from row to row.
    rows = (
        json.dumps({"id": ids[len(each) % 6], "text": each}, ensure_ascii=len(each) % 2) for each in documents
    )
    return "".join(row + "\n" for row in rows)


def write(name, documents):
    kind, file = name.split(".")[1], io.BytesIO()
    table = pyarrow.table({"id": range(len(documents)), "text": documents})
    if kind == "parquet":
        pyarrow.parquet.write_table(table, file, max(len(documents) // 9, 7))
    elif kind in ("arrow", "feather"):
        with (pyarrow.ipc.new_stream if kind == "arrow" else pyarrow.ipc.new_file)(
            file, table.schema
        ) as writer:
            writer.write_table(table, 50)
    elif kind in ("csv", "tsv"):
        rows = [["id", "text"], *enumerate(documents)]
        csv.writer(text := io.StringIO(), delimiter="," if kind == "csv" else "\t").writerows(rows)
        file.write(text.getvalue().encode())
    else:
        as_text = {
            "txt": lambda texts: "".join(f"{each}<>" for each in texts),
            "json": json.dumps,
            "jsonl": json_lines,
        }
        file.write(as_text[kind](documents).encode())
    Path(name).write_bytes(gzip.compress(file.getvalue(), 1) if name.endswith(".gz") else file.getvalue())


def check(paths, documents, workers=3, shard_bytes=20_000, **options):
    "Reading, counting, one file, shards, a curve and an audit all give what `documents` give one by one."
    documents = [to_bytes(each) for each in documents]
    assert list(Corpus(paths, **options)) == documents
    ids = [[498, *T.encode_ordinary(each), 499] for each in documents]
    marks = {"start_of_document": "<s>", "end_of_document": "</s>", "workers": workers}
    files = T.encode_files(paths, f"shards{len(os.listdir())}", shard_bytes=shard_bytes, **marks, **options)
    assert [each.tolist() for each in files] == ids
    T.encode_file(paths, "ids.npy", **marks, **options)
    assert np.load("ids.npy").tolist() == [id_ for each in ids for id_ in each]
    words = Counter(word for each in documents for word in T._model.splitter.words(each))
    assert dict(bpe_nb.count_files(paths, workers=workers, engine="compiled", **options)) == words
    corpus = Corpus(paths, **options)
    assert bpe_nb.compression_curve(T, corpus, workers=workers).n_tokens[-1] == sum(map(len, ids)) - 2 * len(
        ids
    )
    n_documents = Counter(id_ for each in ids for id_ in set(each[1:-1]))
    assert {
        row.id: row.n_documents for row in bpe_nb.audit(T, corpus, workers=workers) if row.n_uses
    } == n_documents
    return files


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_each_kind_of_file_gives_its_documents_to_every_job(suffix, workers, small_pieces):
    for number in range(3):
        write(f"{number}.{suffix}", DOCUMENTS[number::3])
    expected = [each for number in range(3) for each in DOCUMENTS[number::3]]
    check(f"?.{suffix}", expected, workers, separator="<>")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_large_files_with_awkward_rows_at_every_border(suffix):
    rng = random.Random(suffix)
    scraps = ["😀", "é", '"', "\\", "\r\n", "\n\n", "}\n{", "\u2028", ",", " low", "<", ">"]
    documents = ["".join(rng.choices(scraps, k=rng.choice([0, 3, 900]))) for _ in range(4000)]
    documents = [each.replace("<>", "< >") for each in documents]
    documents[2000:2000] = ["a long 😀 row\n" * 100_000]
    write(f"a.{suffix}", documents)
    files = Tokenizer._of(T._model, "compiled").encode_files(
        f"a.{suffix}", "ids", separator="<>", end_of_document=None
    )
    expected = T.encode_batch(documents, numpy=True)
    assert files.offsets.tolist() == np.cumsum([0, *map(len, expected)]).tolist()
    assert T.decode_bytes(files.read(0, files.n_ids)) == "".join(documents).encode()
    assert np.array_equal(files.read(0, files.n_ids), np.concatenate(expected))


@pytest.mark.parametrize(
    "options", [{}, {"encoding": "utf-8"}, {"errors": "replace"}, {"normalize_newlines": True}]
)
@pytest.mark.parametrize("suffix", ["txt", "jsonl.gz", "parquet"])
def test_the_workers_read_whatever_the_job_and_the_options(suffix, options, small_pieces, monkeypatch):
    write(name := f"a.{suffix}", DOCUMENTS)
    threads, apply = [], pieces_module._apply
    monkeypatch.setattr(
        pieces_module, "_apply", lambda *it: threads.append(threading.current_thread()) or apply(*it)
    )
    corpus = Corpus(name, separator="<>", **options)
    for job in [
        lambda: T.encode_files({"named": corpus}, "ids", workers=2, validation=0.3, shard_bytes=8000),
        lambda: bpe_nb.compression_curve(T, corpus, workers=2),
        lambda: bpe_nb.compare({"a": T}, corpus, workers=2),
        lambda: bpe_nb.audit(T, corpus, workers=2),
    ]:
        threads.clear()
        job()
        assert len(threads) > 10 and threading.current_thread() not in threads


@pytest.mark.parametrize("separator", ["\n\n", "\n", "aa", "thé", "<|endoftext|>", "\xa9", None])
@pytest.mark.parametrize("ending", ["", "\n\n", "\n\n\n"])
def test_separators_wherever_the_ranges_end(separator, ending, small_pieces):
    rng = random.Random(0)
    text = (
        "".join(each + rng.choice("\na") * rng.choice([1, 2, 3, 5, 401, 4001]) for each in DOCUMENTS[:40])
        + ending
    )
    Path("a.txt").write_bytes(text.encode())
    Path("b.txt").write_bytes(b"")
    *whole, last = text.split(separator) if separator else [text, ""]
    check("?.txt", [*whole, last] if last or not separator else whole, separator=separator)


def test_a_folder_of_every_kind_and_of_odd_files(small_pieces):
    some = DOCUMENTS[:40]
    for name in ["a.txt", "b.jsonl", "d.parquet", "f.jsonl.gz"]:
        write(name, some)
    Path("c.txt").write_text(PROSE[:9000], "utf-16")
    Path("e.jsonl").write_text(json.dumps([{"text": each} for each in some], indent=1))
    Path("g.csv").write_text("text\nlow\nlower\n")
    Path("h.txt").write_text("one<>two", "utf-8-sig")
    Path("i.txt").write_text(PROSE[:9000], "utf-8-sig")
    expected = [*some, *some, PROSE[:9000], *some * 3, "low", "lower", "one", "two", PROSE[:9000]]
    check("?.*", expected, separator="<>")


def outcome(job):
    "The result or the error, and the warnings."
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = job()
        except ValueError as error:
            result = str(error)
    return result, [str(each.message) for each in caught]


def texts_by_json(row):
    "The reference: what Python's own parser finds in each line, or None for a bad one."
    for line in filter(bytes.strip, row.removeprefix(b"\xef\xbb\xbf").splitlines()):
        try:
            text = json.loads(line.decode(), parse_int=float)["text"]
            yield to_bytes(text)
        except (ValueError, TypeError, KeyError):
            yield None


@pytest.mark.parametrize("row", ODD_ROWS, ids=lambda row: repr(row[:30]))
def test_an_odd_row_of_json_fares_alike_in_a_file_of_any_size(row, small_pieces):
    def read(n_rows, **options):
        rows = json_lines(["low"] * n_rows).encode()
        Path("a.jsonl").write_bytes(rows + row + b"\n" + rows)
        found, said = outcome(lambda: list(Corpus("a.jsonl", **options)))
        if isinstance(found, str):
            assert f"a.jsonl, line {n_rows + 1}: " in found
            return found.partition(": ")[2]
        assert found[:n_rows] == found[-n_rows:] == [b"low"] * n_rows
        return found[n_rows:-n_rows], [each.replace(f"line {n_rows + 1}:", "") for each in said]

    for options in [{}, {"skip_bad_rows": True}, {"errors": "keep"}]:
        assert read(2, **options) == read(75, **options) == read(400, **options)
    texts, expected = read(400, skip_bad_rows=True)[0], list(texts_by_json(row))
    may_differ = b"nan" in row or b'"other": "caf' in row  # Some releases of pyarrow pass over these.
    assert texts == [each for each in expected if each is not None] or (may_differ and texts == [b"a"])
    assert isinstance(read(400), str) == (len(texts) < len(expected))


@given(
    st.lists(
        st.sampled_from(ODD_ROWS) | st.text().map(lambda text: json_lines([text]).encode()[:-1]), max_size=3
    )
)
def test_a_row_never_passes_or_fails_by_its_neighbours(rows):
    warnings.filterwarnings("ignore", "skipped")

    def read(*some):
        Path("a.jsonl").write_bytes(b"\n".join([b'{"text": ""}'] * 2 + [*some]))
        return list(Corpus("a.jsonl", skip_bad_rows=True))[2:]

    assert read(*rows) == [text for row in rows for text in read(row)]


@pytest.mark.parametrize("tokenizer", [T, PLAIN], ids=["compiled", "plain"])
def test_a_fault_far_into_a_file_is_named_with_its_place(tokenizer, small_pieces):
    write("a.parquet", [*DOCUMENTS[:100], None, *DOCUMENTS[100:]])
    Path("b.txt").write_bytes(b"\xef\xbb\xbf" + PROSE.encode() + b"\xff and more")
    write("c.jsonl.gz", DOCUMENTS)
    Path("c.jsonl.gz").write_bytes(Path("c.jsonl.gz").read_bytes()[:-99])
    Path("d.parquet").write_bytes(Path("a.parquet").read_bytes()[:-9])
    Path("e.jsonl").write_text((json_lines(DOCUMENTS) + "\n{").replace("\n", "\r\n"), "utf-8", newline="")
    for name, place in {
        "a.parquet": "a.parquet, row 101: ",
        "b.txt": f"at byte offset {3 + len(PROSE.encode())};",
        "c.jsonl.gz": "truncated",
        "d.parquet": "truncated",
        "e.jsonl": f"e.jsonl, line {len(DOCUMENTS) + 2}: ",
    }.items():
        with pytest.raises(ValueError, match=place):
            tokenizer.encode_file(name, "ids.txt", workers=3, skip_bad_rows="truncated" in place)


@pytest.mark.parametrize("shard_bytes", [700, 2400, 30_000])
@pytest.mark.parametrize("suffix", ["txt", "jsonl", "parquet"])
def test_only_a_document_longer_than_a_shard_is_cut(suffix, shard_bytes):
    documents = [*DOCUMENTS[:30], PROSE, *DOCUMENTS[30:60]]
    write(f"a.{suffix}", documents)
    files = check(f"a.{suffix}", documents, shard_bytes=shard_bytes, separator="<>")
    borders = np.cumsum([len(files.shard(number)) for number in range(len(files.paths))])
    cut = {np.searchsorted(files.offsets, border) - 1 for border in borders if border not in files.offsets}
    assert 30 in cut and all(len(documents[number].encode()) >= shard_bytes for number in cut)


@pytest.mark.parametrize("suffix", [*SUFFIXES, "stdin"])
def test_the_progress_adds_up_to_the_size_of_the_file(suffix, small_pieces, monkeypatch):
    write(name := f"a.{suffix}".replace("stdin", "csv"), DOCUMENTS)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path(name).read_bytes())))
    corpus = Corpus("-", format="csv") if suffix == "stdin" else Corpus(name)
    reported = []
    list(Documents.of(corpus).pieces(Cutting(), Run(), Log(reported.append)).blocks())
    assert sum(reported) == os.path.getsize(name) and min(reported) >= 0 and len(reported) > 10


def truncate(name):
    os.truncate(name, os.path.getsize(name) // 2)


def grow(name):
    with open(name, "ab") as file:
        file.write(b"\n")


def replace(name):
    Path("new").write_bytes(Path(name).read_bytes())
    os.replace("new", name)


@pytest.mark.skipif(sys.platform == "win32", reason="an open file cannot be replaced there")
@pytest.mark.parametrize("change", [truncate, grow, replace])
@pytest.mark.parametrize("suffix", [each for each in SUFFIXES if each != "parquet.gz"] + ["marked.txt"])
def test_a_file_that_changes_during_the_job_is_an_error(suffix, change, small_pieces):
    name = f"a.{suffix}"
    texts = DOCUMENTS + [RNG.randbytes(5000).hex() for _ in range(300)]  # more than any library holds
    if suffix == "marked.txt":
        Path(name).write_text("<>".join(texts), "utf-16")
    else:
        write(name, texts)
    documents = iter(Corpus(name, separator="<>"))
    next(documents)
    change(name)
    with pytest.raises(OSError, match=f"{name} changed while it was being read"):
        list(documents)


@given(st.text("ab<é", max_size=60), st.text("ab<é", min_size=1, max_size=10))
def test_the_kernel_separates_as_python_does(text, separator):
    data, ends = Compiled.separated(text.encode(), separator.encode())
    documents = text.encode().split(separator.encode())
    assert (data, ends.tolist()) == (b"".join(documents), np.cumsum([*map(len, documents)])[:-1].tolist())
