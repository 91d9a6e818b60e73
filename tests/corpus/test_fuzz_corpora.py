"""Seeded mutations of corpora, counts and token files: a clear error or a valid result, and nothing else.

Set BPE_NB_FUZZ_ROUNDS for a longer run than the default of 100 mutations for each file.
"""

import bz2
import gzip
import io
import json
import lzma
import os
import random
import re
from hashlib import sha256
from pathlib import Path

import pyarrow
import pyarrow.ipc
import pyarrow.parquet
import pytest

import bpe_nb
from bpe_nb import Corpus, TokenFiles
from bpe_nb._corpus.opening import zstd_module

ROUNDS = int(os.environ.get("BPE_NB_FUZZ_ROUNDS", "100"))
DOCUMENTS = ["low lower\r\n", "", "naïve 中文 😀<s>", "newest widest " * 9]
ROWS = "".join(
    json.dumps({"id": i, "text": text}, ensure_ascii=i % 2) + "\n" for i, text in enumerate(DOCUMENTS)
)
ODD = [b"\0", b"\xff", b"\r", b"\n", b'"', b"[", b"{", b"\\ud800", b"\xef\xbb\xbf", b"\xff" * 8]
VALUES = [b"-1", b"0", b"1", b"9" * 25, b"1e9", b"null", b"true", b"[]", b"{}", b'""', b'"../x"']

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, span, kind = rng.randint(0, len(data)), rng.choice([1, 1, 2, 8, 40]), rng.randrange(6)
        if kind == 0:
            data[at : at + 1] = bytes(byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1])
        elif kind == 1:
            data[at : at + span] = rng.choice([b"", rng.randbytes(span), data[at : at + span] * 2])
        elif kind == 2:
            data[at:at] = rng.choice(ODD)
        elif kind == 3:
            del data[at:]
        elif values := list(re.finditer(rb'"[^"]*"|[0-9]+', bytes(data))):
            data[slice(*rng.choice(values).span())] = rng.choice(VALUES)
    return bytes(data)


def fuzz(path, original, use, repair=bytes):
    "Call `use` with mutations of `original` in the file at `path`. It may raise only a clear ValueError."
    n_refused = 0
    for number in range(ROUNDS):
        rng = random.Random(f"{path} {number}")
        Path(path).write_bytes(repair(mutated(original, rng)))
        try:
            use(rng)
        except ValueError as error:
            assert type(error).__name__ in ("ValueError", "NotText", "WrongKind") and "\n" not in str(
                error
            ), (
                number,
                error,
            )
            assert Path(path).parts[0] in str(error), (number, error)
            n_refused += 1
    assert n_refused


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def tokenizer():
    return bpe_nb.train(DOCUMENTS, 270, special_tokens=["<s>"], engine="compiled")


def parquet(**options):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"text": DOCUMENTS}), file, row_group_size=3, **options)
    return file.getvalue()


def arrow(new):
    table = pyarrow.table({"text": DOCUMENTS})
    with new(file := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, 3)
    return file.getvalue()


CORPORA = {
    "stream.arrow": arrow(pyarrow.ipc.new_stream),
    "file.arrow": arrow(pyarrow.ipc.new_file),
    "array.json": json.dumps(DOCUMENTS, indent=1).encode(),
    "table.csv": b"id;text\r\n" + "".join(f'1;"{text}"\r\n' for text in DOCUMENTS).encode(),
    "utf8.txt": "".join(DOCUMENTS).encode(),
    "utf16.txt": "".join(DOCUMENTS).encode("utf-16"),
    "utf32.txt": "".join(DOCUMENTS).encode("utf-32"),
    "utf8.jsonl": ROWS.encode(),
    "utf16.jsonl": ROWS.encode("utf-16"),
    "snappy.parquet": parquet(),
    "plain.parquet": parquet(compression="none", use_dictionary=False, store_schema=False),
}
ARCHIVES = {
    "a.gz": gzip.compress(ROWS.encode(), mtime=0),
    "a.xz": lzma.compress(ROWS.encode()),
    "a.bz2": bz2.compress(ROWS.encode()),
    "a.zst": zstd_module().compress(
        ROWS.encode(), options={zstd_module().CompressionParameter.checksum_flag: 1}
    ),
}


@pytest.mark.parametrize("name", CORPORA)
def test_corpora(name, tokenizer):
    def use(rng):
        errors = rng.choice(["strict", "strict", "replace", "keep"])
        for document in Corpus(name, errors=errors, skip_bad_rows=rng.random() < 0.3):
            assert errors == "keep" or document.decode(errors="replace").encode() == document
            assert tokenizer.decode_bytes(tokenizer.encode(document, ordinary=False)) == document

    fuzz(name, CORPORA[name], use)


@pytest.mark.parametrize("name", ARCHIVES)
def test_archives_give_all_of_their_text_or_an_error(name):
    def use(rng):
        assert list(Corpus(name, format="text", errors="keep")) == [ROWS.encode()]

    fuzz(name, ARCHIVES[name], use)


def test_counts_with_a_good_checksum():
    def use(rng):
        counts = bpe_nb.load_counts("a.counts")
        assert len(dict(counts)) == len(counts)
        plain, compiled = (
            bpe_nb.train_counts(counts, 270, engine=engine) for engine in ("plain", "compiled")
        )
        assert plain.merges == compiled.merges

    bpe_nb.count_files(Corpus.from_documents(DOCUMENTS), special_tokens=["<s>"]).save("a.counts")
    fuzz(
        "a.counts", Path("a.counts").read_bytes()[:-32], use, repair=lambda data: data + sha256(data).digest()
    )


@pytest.mark.parametrize("name", ["a.bin", "a.npy", "a.txt"])
def test_files_of_ids(name, tokenizer):
    tokenizer.encode_file(Corpus.from_documents(DOCUMENTS * 4), name)
    fuzz(name, Path(name).read_bytes(), lambda rng: tokenizer.decode_file(name, "back"))


@pytest.mark.parametrize("name", ["manifest.json", "documents.idx", "00000-00001.npy"])
def test_folders_of_shards(name, tokenizer):
    def use(rng):
        files = TokenFiles("tokens")
        assert (
            sum(map(len, files)) == files.n_ids == sum(len(files.shard(i)) for i in range(len(files.paths)))
        )
        tokenizer.decode_file("tokens", "back")

    tokenizer.encode_files(Corpus.from_documents(DOCUMENTS), "tokens", shard_bytes=10, suffix=".npy")
    fuzz(f"tokens/{name}", Path("tokens", name).read_bytes(), use)
