"""Token files in the layouts of Megatron-LM and llm.c, read as those trainers read them."""

import json
import os
import pickle
import random
import struct
from pathlib import Path

import numpy as np
import pytest
from places import DATA

import bpe_nb
from bpe_nb import TokenFiles
from bpe_nb._corpus.sources import is_shard_file
from bpe_nb._jobs import megatron

rng = random.Random(0)
PIECES = ["low", " lower", "\n", "  ", "é", "😀", "'s"]
DOCUMENTS = ["".join(rng.choices(PIECES, k=length)) for length in [0, 1, 20, 40, 300] * 6]
NARROW = bpe_nb.train(DOCUMENTS, 270, special_tokens=["<s>"], engine="plain")
WIDE = bpe_nb.Tokenizer(
    {i: NARROW.vocab[i] for i in range(269)}, NARROW.merges, {"<s>": 70_000}, pattern="o200k", engine="plain"
)
each_layout = pytest.mark.parametrize("layout", ["megatron", "llmc"])
each_width = pytest.mark.parametrize("tokenizer", [NARROW, WIDE], ids=["uint16", "uint32"])


@pytest.fixture(autouse=True)
def corpus_file(scratch):
    Path("a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in DOCUMENTS))


def expected_of(tokenizer):
    return [tokenizer.encode(text + "<s>", ordinary=False) for text in DOCUMENTS]


def joined(documents):
    return [id_ for ids in documents for id_ in ids]


def read_megatron(path):
    "The documents of a .bin file, by the published description of its index."
    index = Path(path).with_suffix(".idx").read_bytes()
    signature, version, code, n, n_bounds = struct.unpack_from("<9sQBQQ", index)
    assert (signature, version, n_bounds) == (b"MMIDIDX\0\0", 1, n + 1)
    lengths = np.frombuffer(index, "<i4", n, 34).tolist()
    offsets = np.frombuffer(index, "<i8", n, 34 + 4 * n).tolist()
    assert np.frombuffer(index, "<i8", -1, 34 + 12 * n).tolist() == list(range(n + 1))
    data, dtype = Path(path).read_bytes(), {8: "<u2", 4: "<i4"}[code]
    assert len(data) == sum(lengths) * np.dtype(dtype).itemsize
    return [np.frombuffer(data, dtype, length, offset).tolist() for length, offset in zip(lengths, offsets)]


def read_llmc(path):
    signature, version, n_ids, *rest = np.fromfile(path, "<i4", 256).tolist()
    ids = np.fromfile(path, {(20240520, 1): "<u2", (20240801, 7): "<u4"}[signature, version], offset=1024)
    assert len(ids) == n_ids and not any(rest)
    return ids.tolist()


def read_ids(path, layout):
    return joined(read_megatron(path)) if layout == "megatron" else read_llmc(path)


def content(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@each_width
@each_layout
def test_one_file(tokenizer, layout):
    n_ids = tokenizer.encode_file("a.jsonl", "train.v1.bin", layout=layout, end_of_document="<s>")
    assert read_ids("train.v1.bin", layout) == joined(expected_of(tokenizer))
    assert n_ids == len(joined(expected_of(tokenizer)))
    assert (
        sorted(os.listdir())
        == ["a.jsonl", "train.v1.bin", "train.v1.idx"][: 3 if layout == "megatron" else 2]
    )
    tokenizer.decode_file("train.v1.bin", "back")
    assert Path("back").read_bytes() == "".join(text + "<s>" for text in DOCUMENTS).encode()


@each_layout
def test_one_file_with_validation(layout):
    for name, options in {"bare.bin": {}, "train.bin": {"layout": layout}}.items():
        NARROW.encode_file("a.jsonl", name, validation=0.3, **options)
    for suffix in (".bin", ".validation.bin"):
        assert read_ids("train" + suffix, layout) == np.fromfile("bare" + suffix, "<u2").tolist()


@each_width
@each_layout
def test_shards_open_like_any_others(tokenizer, layout):
    options = {"end_of_document": "<s>", "shard_bytes": 200, "validation": 0.3}
    usual = tokenizer.encode_files("a.jsonl", "usual", **options)
    files = tokenizer.encode_files("a.jsonl", "tokens", layout=layout, **options)
    for ours, other in [(files, usual), (files.validation, usual.validation)]:
        assert len(ours.paths) > 1
        assert [ids.tolist() for ids in ours] == [ids.tolist() for ids in other]
        assert joined(read_ids(path, layout) for path in ours.paths) == other.read(0, other.n_ids).tolist()
    tokenizer.decode_file("tokens", "back")
    assert Path("back").read_bytes() == tokenizer.decode_bytes(usual.read(0, usual.n_ids))
    manifests = [json.loads(Path(name, "manifest.json").read_text()) for name in ("usual", "tokens")]
    assert [(each["version"], each.get("layout")) for each in manifests] == [(1, None), (2, layout)]


@pytest.mark.parametrize("engine", ["plain", "compiled"])
def test_a_megatron_shard_never_cuts_a_document(engine):
    tokenizer = bpe_nb.load(NARROW, engine=engine)
    assert max(len(text.encode()) for text in DOCUMENTS) > 10 * 50
    files = tokenizer.encode_files(
        "a.jsonl", "tokens", layout="megatron", end_of_document="<s>", shard_bytes=50
    )
    assert joined(map(read_megatron, files.paths)) == expected_of(tokenizer)


def test_an_index_of_more_documents_than_one_piece():
    lengths = np.arange(300_000) % 3
    corpus = bpe_nb.Corpus.from_documents(["q" * length for length in lengths])
    bpe_nb.load(NARROW, engine="compiled").encode_file(
        corpus, "many.bin", layout="megatron", end_of_document=None
    )
    assert list(map(len, read_megatron("many.bin"))) == lengths.tolist()


@each_layout
def test_a_run_resumes_after_any_step(layout, monkeypatch):
    options = {"layout": layout, "shard_bytes": 2000}
    NARROW.encode_files("a.jsonl", "whole", **options)
    real = os.replace
    for n_renames in range(9):
        steps = iter(range(1000))

        def replace(*paths, steps=steps, n_renames=n_renames):
            if next(steps) == n_renames:
                raise KeyboardInterrupt
            real(*paths)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(os, "replace", replace)
            NARROW.encode_files("a.jsonl", f"stopped{n_renames}", **options)
        NARROW.encode_files("a.jsonl", f"stopped{n_renames}", **options)
        assert content(f"stopped{n_renames}") == content("whole")


def test_a_folder_keeps_its_layout_and_its_indexes():
    NARROW.encode_files("a.jsonl", "tokens", layout="megatron")
    for layout in (None, "llmc"):
        with pytest.raises(ValueError, match="layout = 'megatron'"):
            NARROW.encode_files("a.jsonl", "tokens", layout=layout)
    os.truncate("tokens/00000-00000.idx", 50)
    with pytest.raises(ValueError, match="missing, truncated or damaged"):
        TokenFiles("tokens")
    assert is_shard_file("tokens/00000-00000.idx")


@each_layout
def test_passing_the_limit_is_an_error_that_leaves_the_old_files(layout, monkeypatch):
    NARROW.encode_file(bpe_nb.Corpus.from_documents(["old"]), "train.bin", layout=layout)
    before = content(".")
    monkeypatch.setattr("bpe_nb._jobs.writing_ids.MOST_IDS_FOR_LLMC", 99)
    monkeypatch.setattr(megatron, "MOST_IDS_IN_A_DOCUMENT", 99)
    with pytest.raises(ValueError, match=f"layout {layout} (allows|holds at most) 99"):
        NARROW.encode_file("a.jsonl", "train.bin", layout=layout)
    assert content(".") == before


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: NARROW.encode_file("a.jsonl", "a.npy", layout="llmc"), "end in .bin"),
        (lambda: NARROW.encode_file("a.jsonl", "-", layout="megatron"), "cannot write to a pipe"),
        (lambda: NARROW.encode_file("a.jsonl", "a.bin", layout="llm.c"), "must be 'megatron' or 'llmc'"),
        (lambda: NARROW.encode_files("a.jsonl", "out", layout="llmc", suffix=".npy"), "end in .bin"),
    ],
)
def test_a_layout_that_cannot_be_written(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert os.listdir() == ["a.jsonl"]


def test_a_truncated_llmc_file_is_refused():
    NARROW.encode_file("a.jsonl", "train.bin", layout="llmc")
    for size, message in [(1030, "the header promises"), (100, "header of the llm.c file is truncated")]:
        os.truncate("train.bin", size)
        with pytest.raises(ValueError, match=message):
            NARROW.decode_file("train.bin", "back")


@each_layout
def test_the_command(command, layout):
    NARROW.save("m.json")
    for out, file in [("train.bin", "train.bin"), ("tokens/", "tokens/00000-00000.bin")]:
        command(f"encode m.json a.jsonl --layout {layout} --end-of-document '<s>' -o {out}")
        assert read_ids(file, layout) == joined(expected_of(NARROW))


@each_layout
def test_version_2_opens_whole(layout):
    files = pickle.loads(pickle.dumps(TokenFiles(DATA / f"shards_version_2_{layout}")))
    assert [ids.tolist() for ids in files] == [[*text, 256] for text in (b"low", b"", b"newest widest", b"x")]


@each_width
def test_megatron_core_reads_them(tokenizer):
    indexed = pytest.importorskip("megatron.core.datasets.indexed_dataset", reason="needs megatron-core")
    tokenizer.encode_file("a.jsonl", "train.bin", layout="megatron", end_of_document="<s>")
    files = tokenizer.encode_files(
        "a.jsonl", "tokens", layout="megatron", end_of_document="<s>", shard_bytes=500
    )
    for prefixes in (["train"], [str(path.with_suffix("")) for path in files.paths]):
        datasets = [indexed.IndexedDataset(prefix) for prefix in prefixes]
        assert [each[i].tolist() for each in datasets for i in range(len(each))] == expected_of(tokenizer)

    builder = indexed.IndexedDatasetBuilder("theirs.bin", np.uint16 if tokenizer is NARROW else np.int32)
    for ids in expected_of(tokenizer):
        builder.add_document(ids, [len(ids)])
    builder.finalize("theirs.idx")
    for suffix in (".bin", ".idx"):
        assert Path("theirs" + suffix).read_bytes() == Path("train" + suffix).read_bytes()
