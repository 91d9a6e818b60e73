"""A row may be far larger than a piece."""

import gzip
import json
import tracemalloc
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small import TOKENIZER

import bpe_nb
from bpe_nb import Corpus
from bpe_nb._corpus import json_arrays
from bpe_nb._corpus.options import Reading

pytestmark = pytest.mark.usefixtures("scratch")


def write_row(name, text):
    if name == "a.parquet":
        pyarrow.parquet.write_table(pyarrow.table({"text": [text]}), name)
    else:
        Path(name).write_text(json.dumps({"text": text}) if name == "a.jsonl" else f"text\n{text}")


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_long_row_is_encoded_in_blocks(name):
    text = "low lower newest " * 1_000_000
    write_row(name, text)
    tokenizer = bpe_nb.load(TOKENIZER, engine="compiled")
    n_ids = tokenizer.count(text)
    tracemalloc.start()
    try:
        assert tokenizer.encode_file(name, "ids.bin", workers=1) == n_ids + 1
        assert tracemalloc.get_traced_memory()[1] < 3.5 * len(text)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
def test_an_endless_word_in_a_row_is_refused_as_in_a_text(name, monkeypatch):
    monkeypatch.setattr("bpe_nb._text.ranges.MAX_WORD_BYTES", 1 << 20)
    write_row(name, "a" * 3_000_000)
    with pytest.raises(ValueError, match="over 1 MiB inside one word"):
        TOKENIZER.encode_file(name, "ids.bin")


@pytest.mark.parametrize("start", ['[{"text": "', '["', '[{"a": [{"text": "\\"]}'])
def test_an_overlong_record_is_refused_before_its_end_is_read(start, tmp_path, monkeypatch):
    monkeypatch.setattr(json_arrays, "MAX_LINE_BYTES", limit := 24 << 20)
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(start.encode() + b"a" * (3 * limit), 1))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="line 1: a record is longer than"):
            list(Corpus(tmp_path / "a.json.gz", format="json").chunks())
        assert tracemalloc.get_traced_memory()[1] < 2.5 * limit
    finally:
        tracemalloc.stop()


@given(st.lists(st.text('a"\\[]{}é\n', max_size=30), max_size=5), st.integers(1, 9), st.booleans())
def test_long_records_are_found_wherever_their_chunks_end(texts, size, are_bare):
    records = texts if are_bare else [{"a": [{"b": text}], "text": text} for text in texts]
    data = json.dumps(records, ensure_ascii=False).encode()
    chunks = (data[start : start + size] for start in range(0, len(data), size))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_arrays, "BLOCK_BYTES", size)
        found = json_arrays.json_rows(chunks, "a.json", Reading())
        assert [document.decode() for document in found] == texts
