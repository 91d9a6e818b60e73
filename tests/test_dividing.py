"""Workers that read for themselves give what the stream gives: ids, shards, counts, errors and warnings."""

import gzip
import json
import os
import random
import threading
import warnings
import zlib
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bpe_nb
from bpe_nb import Corpus, samples
from bpe_nb._basics import lanes
from bpe_nb._basics.checksums import joined_crc
from bpe_nb._corpus import columns, dividing, json_rows, ranges
from bpe_nb._corpus.rows import ReadingLog
from bpe_nb._engine.compiled import Compiled
from bpe_nb._engine.plain import Plain
from bpe_nb._jobs import shards

PROSE = samples.prose()[:60_000].replace("the", "thé 猫")
T = bpe_nb.train(PROSE, 500, special_tokens=["<s>", "</s>"], engine="compiled")
RNG = random.Random(0)
DOCUMENTS = [PROSE[at : at + RNG.choice([0, 1, 40, 300, 2500])] for at in range(0, len(PROSE), 300)]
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
    b"{}",
]


@pytest.fixture(autouse=True)
def small_pieces(scratch, monkeypatch):
    monkeypatch.setattr(ranges, "RANGE_BYTES", 2000)
    monkeypatch.setattr(ranges, "_WINDOW_BYTES", 200)
    monkeypatch.setattr(dividing, "BLOCK_BYTES", 2000)
    monkeypatch.setattr(dividing, "WORTH_DIVIDING", 1)
    monkeypatch.setattr(dividing, "_LEAST_MEAN_BYTES", 0)
    monkeypatch.setattr(shards, "_LEAST_DIVIDED_SHARD", 0)


def json_lines(documents):
    return "".join(
        json.dumps({"id": 1, "text": each}, ensure_ascii=len(each) % 2) + "\n" for each in documents
    )


def write(name, documents, separator="<>"):
    if name.endswith(".parquet"):
        return pyarrow.parquet.write_table(pyarrow.table({"text": documents}), name, 7)
    data = (json_lines(documents) if ".jsonl" in name else separator.join(documents)).encode()
    Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)


def outcome(job):
    "The result or the error, and the warnings."
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = job()
        except ValueError as error:
            result = str(error)
    return result, [str(each.message) for each in caught]


def as_a_stream(job):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dividing, "WORTH_DIVIDING", float("inf"))
        return outcome(job)


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def check(paths, workers=3, shard_bytes=20_000, **options):
    "All three jobs give the same both ways. Returns what counting gave."
    marks = {"start_of_document": "<s>", "end_of_document": "</s>", "workers": workers}

    def in_shards():
        folder = f"shards{len(os.listdir())}"
        T.encode_files(paths, folder, shard_bytes=shard_bytes, **marks, **options)
        return files_in(folder)

    def in_one_file():
        return T.encode_file(paths, "ids.bin", **marks, **options), Path("ids.bin").read_bytes()

    def counted():
        return bpe_nb.count_files(paths, workers=workers, engine="compiled", **options)

    for job in (in_shards, in_one_file, counted):
        found = outcome(job)
        assert found == as_a_stream(job)
    return found


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("suffix", ["txt", "txt.gz", "jsonl", "jsonl.gz", "parquet"])
def test_each_kind_of_file_is_read_by_the_workers(suffix, workers, monkeypatch):
    for number in range(3):
        write(f"{number}.{suffix}", DOCUMENTS[number::3])
    options = {"separator": "<>"} if "txt" in suffix else {}
    counts, warned = check(f"?.{suffix}", workers, **options)
    assert counts == bpe_nb.count_files(Corpus.from_documents(DOCUMENTS)) and warned == []

    threads, task = set(), dividing._task
    monkeypatch.setattr(
        dividing, "_task", lambda *given: threads.add(threading.current_thread()) or task(*given)
    )
    monkeypatch.setattr(dividing, "blocks", None)  # No piece is left to the careful readers.
    T.encode_files(f"?.{suffix}", "again", workers=2, **options)
    assert threads and threading.current_thread() not in threads


@pytest.mark.parametrize("separator", ["\n\n", "\n", "aa", "thé", "<|endoftext|>", "\xa9", None])
@pytest.mark.parametrize("ending", ["", "\n\n", "\n\n\n"])
def test_separators_wherever_the_ranges_end(separator, ending):
    runs = "".join(each + RNG.choice("\na") * RNG.choice([1, 2, 3, 5, 401]) for each in DOCUMENTS[:80])
    Path("a.txt").write_bytes((runs + ending).encode())
    Path("b.txt").write_bytes(b"")
    check("?.txt", shard_bytes=10**6, separator=separator)


def test_many_workers_write_several_parts_at_once(monkeypatch):
    for number in range(4):
        write(f"{number}.jsonl.gz", DOCUMENTS[number::4])
    check("?.jsonl.gz", workers=8, shard_bytes=9000)
    meeting, write_part = threading.Barrier(2), shards.write_part
    monkeypatch.setattr(shards, "write_part", lambda *given: (meeting.wait(60), write_part(*given))[1])
    assert len(T.encode_files("?.jsonl.gz", "again", workers=8, shard_bytes=9000)) == len(DOCUMENTS)


def test_later_lanes_wait_once_their_results_fill_the_memory_allowed(monkeypatch):
    monkeypatch.setattr(lanes, "_AHEAD_BYTES", 100_000)
    made = []
    results = lanes.in_lanes(
        lambda item: made.append(item) or bytes(50_000), [range(200), range(200, 400)], 2
    )
    for n_taken, _ in enumerate(results, 1):
        assert len(made) <= n_taken + 12
    assert sorted(made) == list(range(400))


def test_a_folder_of_every_kind_and_of_odd_files():
    for name in ["a.txt", "b.jsonl", "d.parquet", "f.jsonl.gz"]:
        write(name, DOCUMENTS[:40])
    Path("c.txt").write_text(PROSE[:9000], "utf-16")
    Path("e.jsonl").write_text(json.dumps([{"text": each} for each in DOCUMENTS[:40]], indent=1))
    Path("g.log").write_text(json_lines(DOCUMENTS[:40]), "utf-8")
    Path("h.csv").write_text("text\nlow\nlower\n")
    _, (warning,) = check("?.*", separator="<>")
    assert "g.log looks like JSON Lines" in warning


@pytest.mark.parametrize("options", [{}, {"skip_bad_rows": True}, {"errors": "keep"}], ids=str)
@pytest.mark.parametrize("row", ODD_ROWS, ids=lambda row: repr(row[:30]))
def test_an_odd_row_of_json(row, options):
    rows = json_lines(DOCUMENTS[:20]).encode()
    Path("a.jsonl").write_bytes(rows + b"\n" + rows + row + b"\n" + rows + row)

    def encoded():
        return T.encode_file("a.jsonl", "ids.bin", **options), Path("ids.bin").read_bytes()

    assert outcome(encoded) == as_a_stream(encoded)


@given(
    st.lists(
        st.sampled_from(ODD_ROWS) | st.text().map(lambda text: json_lines([text]).encode()[:-1]), max_size=3
    )
)
def test_whatever_pyarrow_accepts_the_careful_reader_reads_alike(rows):
    data = b"\n".join(rows)
    if Plain.first_broken(data) < 0 and (block := columns.block_of_json_lines(data, "text")):
        expected = list(json_rows.read_json_lines([data], "a", "text", ReadingLog()))
        assert [text for text, _, _ in block.documents()] == expected


@pytest.mark.parametrize("skip", [False, True])
def test_faults_are_named_as_the_stream_names_them(skip):
    write("a.parquet", [*DOCUMENTS[:100], None, *DOCUMENTS[100:]])
    assert "a.parquet, row 101" in str(check("a.parquet", skip_bad_rows=skip))
    Path("b.txt").write_bytes(PROSE.encode() + b"\xff and more")
    assert f"at byte offset {len(PROSE.encode())};" in check("b.txt")[0]
    write("c.jsonl.gz", DOCUMENTS)
    Path("c.jsonl.gz").write_bytes(Path("c.jsonl.gz").read_bytes()[:-99])
    assert "truncated" in check("c.jsonl.gz", skip_bad_rows=skip)[0]
    Path("d.parquet").write_bytes(Path("a.parquet").read_bytes()[:-9])
    assert "truncated" in check("d.parquet", skip_bad_rows=skip)[0]


@pytest.mark.parametrize("shard_bytes", [700, 1300, 2400, 30_000])
def test_a_document_longer_than_a_shard_is_cut_where_the_stream_cuts_it(shard_bytes):
    write("a.jsonl", [*DOCUMENTS[:30], PROSE, *DOCUMENTS[30:60]])
    check("a.jsonl", shard_bytes=shard_bytes)


def test_a_run_that_the_stream_left_half_finished_resumes():
    Path("a.jsonl").write_text(json_lines(DOCUMENTS) + "{", "utf-8")
    error, _ = as_a_stream(lambda: T.encode_files("a.jsonl", "resumed", shard_bytes=9000))
    written_at = os.stat("resumed/00000-00001.bin").st_mtime_ns
    Path("a.jsonl").write_text(json_lines(2 * DOCUMENTS), "utf-8")
    T.encode_files("a.jsonl", "resumed", shard_bytes=9000)
    as_a_stream(lambda: T.encode_files("a.jsonl", "whole", shard_bytes=9000))
    assert "line 2" in error and files_in("resumed") == files_in("whole")
    assert os.stat("resumed/00000-00001.bin").st_mtime_ns == written_at


def test_without_pyarrow_a_large_job_says_once_what_would_speed_it_up(monkeypatch):
    write("a.jsonl", DOCUMENTS)
    write("b.jsonl", DOCUMENTS)
    expected = bpe_nb.count_files("?.jsonl")
    monkeypatch.setattr(dividing, "find_spec", lambda name: None)
    monkeypatch.setattr(columns, "arrow", None)
    monkeypatch.setattr(dividing, "_WORTH_A_HINT", 1000)
    counts, (warning,) = outcome(lambda: bpe_nb.count_files("?.jsonl"))
    assert counts == expected and "pip install pyarrow" in warning


@given(st.text("ab<é", max_size=60), st.text("ab<é", min_size=1, max_size=10))
def test_the_kernel_separates_as_python_does(text, separator):
    block, expected = (each.separated(text.encode(), separator.encode()) for each in (Compiled, Plain))
    assert (block.data, list(block.ends)) == (expected.data, expected.ends)


@given(st.binary(), st.binary())
def test_joined_checksums(first, second):
    assert joined_crc(zlib.crc32(first), zlib.crc32(second), len(second)) == zlib.crc32(first + second)
