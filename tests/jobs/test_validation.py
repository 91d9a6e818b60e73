"""Token files that start each document with an id, and set some documents apart."""

import json
import pickle
import shutil
from hashlib import blake2b
from pathlib import Path
from zlib import crc32

import numpy as np
import pytest
from pipelines import with_steps

import bpe_nb
from bpe_nb import Corpus, TokenFiles

T = bpe_nb.train("low lower lowest page", 265, special_tokens=["<s>", "</s>"], engine="plain")
PAGES = {name: [f"{name} page {i}" for i in range(n)] for name, n in [("en", 1500), ("hi", 500)]}
SOURCES = {"en": "en.jsonl", "hi": "hi.jsonl"}


@pytest.fixture(autouse=True)
def files(scratch):
    for name, pages in PAGES.items():
        Path(f"{name}.jsonl").write_text("".join(json.dumps({"text": page}) + "\n" for page in pages))


def texts(files):
    return [T.decode(ids, skip_special=True) for ids in files]


def test_each_document_starts_with_the_id(command):
    expected = [i for page in PAGES["hi"] for i in T.encode(f"<s>{page}</s>", ordinary=False)]
    T.encode_file("hi.jsonl", "a.npy", start_of_document="<s>", end_of_document="</s>")
    files = T.encode_files("hi.jsonl", "a", start_of_document=263, end_of_document=264, shard_bytes=16)
    T.save("m.json")
    printed = command("encode m.json hi.jsonl --start-of-document '<s>' --end-of-document 264")[0]
    assert (
        np.load("a.npy").tolist()
        == files.read(0, files.n_ids).tolist()
        == [*map(int, printed.split())]
        == expected
    )
    assert command("decode m.json a --skip-special")[0].decode() == "".join(PAGES["hi"])
    assert files.validation is None
    with pytest.raises(ValueError, match="'<bos>' cannot start documents"):
        T.encode_file("hi.jsonl", "a.npy", start_of_document="<bos>")


def test_a_share_of_every_source_is_set_apart_whatever_the_order():
    files = T.encode_files(SOURCES, "a", validation=0.2, seed=1, shard_bytes=3000, start_of_document="<s>")
    apart, everything = set(texts(files.validation)), [*PAGES["en"], *PAGES["hi"]]
    assert texts(files) == [page for page in everything if page not in apart]
    assert texts(files.validation) == [page for page in everything if page in apart]
    assert all(0.15 < len(apart.intersection(pages)) / len(pages) < 0.25 for pages in PAGES.values())
    assert len(pickle.loads(pickle.dumps(files)).validation) == len(TokenFiles("a/validation")) == len(apart)
    assert files.validation.validation is None

    twice = Corpus.from_documents(everything[::-1] * 2)
    assert set(texts(T.encode_files(twice, "b", validation=0.2, seed=1).validation)) == apart
    assert set(texts(T.encode_files(SOURCES, "c", validation=0.2, seed=2).validation)) != apart

    assert T.encode_file(SOURCES, "ids.npy", validation=0.2, seed=1, start_of_document="<s>") == files.n_ids
    for name, side in [("ids.npy", files), ("ids.validation.npy", files.validation)]:
        assert np.load(name).tolist() == side.read(0, side.n_ids).tolist()


def test_a_long_document_is_on_one_side_however_it_arrives():
    pages = [f"{i} " + "low " * 40_000 for i in range(12)]
    Path("long.txt").write_text("|".join(pages))
    from_file = T.encode_files("long.txt", "a", separator="|", validation=0.5)
    assert texts(from_file) == texts(T.encode_files(Corpus.from_documents(pages), "b", validation=0.5))
    assert sorted(texts(from_file) + texts(from_file.validation)) == sorted(pages)


def test_a_run_resumes_and_another_draw_is_refused():
    Path("data").mkdir()
    shutil.copy("hi.jsonl", "data")
    expected = texts(T.encode_files("data", "data/tokens", validation=0.1).validation)
    assert texts(T.encode_files("data", "data/tokens", validation=0.1).validation) == expected
    shutil.rmtree("data/tokens/validation")
    with pytest.raises(ValueError, match="has no folder validation"):
        len(TokenFiles("data/tokens").validation)
    T.encode_files("en.jsonl", "data/tokens/validation")
    with pytest.raises(ValueError, match="made by another run"):
        len(TokenFiles("data/tokens").validation)
    for other in ({}, {"validation": 0.2}, {"validation": 0.1, "seed": 5}):
        with pytest.raises(ValueError, match="holds shards made with validation"):
            T.encode_files("data", "data/tokens", **other)
    T.encode_files("hi.jsonl", "whole")
    with pytest.raises(ValueError, match="holds shards made with validation"):
        T.encode_files("hi.jsonl", "whole", validation=0.1)
    assert not Path("whole/validation").exists()


def test_what_cannot_be_drawn_is_said():
    for call, cause in [
        (lambda: T.encode_files("hi.jsonl", "a", validation=5), "a share between 0 and 1"),
        (lambda: T.encode_file("hi.jsonl", "-", validation=0.5), "two outputs"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
    assert not Path("a").exists()
    for write, out in [(T.encode_files, "a"), (T.encode_file, "a.bin")]:
        with pytest.raises(ValueError, match="no text was drawn for validation"):
            write(Corpus.from_documents("one"), out, end_of_document="</s>", validation=1e-9)
    assert not list(Path().glob("a.*"))


def test_a_generator_and_a_pipe_are_divided_in_one_pass(command):
    expected = T.encode_files("hi.jsonl", "a", validation=0.2)
    once = T.encode_files(Corpus.from_documents(iter(PAGES["hi"])), "b", validation=0.2)
    T.save("m.json")
    command("encode m.json --format jsonl --validation 0.2 -o c", Path("hi.jsonl").read_bytes())
    for files in (once, TokenFiles("c")):
        assert (texts(files), texts(files.validation)) == (texts(expected), texts(expected.validation))


def is_held_out(document, share, seed):
    "The rule of the first release that had one."
    salt = blake2b(str(seed).encode(), digest_size=16).digest()
    ticket = blake2b(document.encode()[:65536], digest_size=8, salt=salt, person=b"validation").digest()
    return int.from_bytes(ticket, "little") < share * 2**64


@pytest.mark.parametrize("shard_bytes", [100_000, 10**9])
@pytest.mark.parametrize("name", ["a.txt", "a.jsonl"])
def test_a_seed_draws_the_documents_that_it_always_drew(name, shard_bytes):
    sizes = [0, 5, 5, 500, 16_383, 16_384, 16_385, 40_000, 300_000]
    pages = [f"{i} " + "low " * size for i, size in enumerate(sizes * 2)]
    Path("a.txt").write_text("|".join(pages))
    Path("a.jsonl").write_text("".join(json.dumps({"text": page}) + "\n" for page in pages))
    compiled = bpe_nb.Tokenizer._of(T._model, "compiled")
    files = compiled.encode_files(name, "a", separator="|", validation=0.5, seed=7, shard_bytes=shard_bytes)
    for side, wanted in [(files, False), (files.validation, True)]:
        assert texts(side) == [page for page in pages if is_held_out(page, 0.5, 7) == wanted]


def test_a_seed_draws_the_sample_that_it_always_drew():
    text = "".join(f"line {number} of a long text\n" for number in range(100_000))
    Path("a.txt").write_text(text, newline="")
    drawn = b"|".join(Corpus(["a.txt", "en.jsonl"], sample_bytes=300_000, seed=5))
    assert crc32(drawn) == 0xF9AF579D


@pytest.mark.parametrize("joint", ["\n\n", "\n", " ", ""])
def test_one_plain_file_is_divided_by_passages(joint):
    text = joint.join(f"頁{number}<s>" for number in range(3000))
    Path("a.txt").write_text(text, "utf-8", newline="")
    T.encode_file("a.txt", "train.bin", validation=0.1, ordinary=False)
    sides = [np.fromfile(name, "<u2") for name in ("train.bin", "train.validation.bin")]
    training, held_out = (T.decode(ids) for ids in sides)
    assert sorted(training + held_out) == sorted(text) and 0.03 < len(held_out) / len(text) < 0.2
    assert sum(np.count_nonzero(ids == 263) for ids in sides) == 3000
    files = T.encode_files("a.txt", "a", validation=0.1, ordinary=False)
    assert [side.read(0, side.n_ids).tolist() for side in (files, files.validation)] == [
        ids.tolist() for ids in sides
    ]
    with pytest.raises(ValueError, match=r"a\.txt: .*special token"):
        T.encode_file("a.txt", "b.bin", validation=0.1)


def test_dropout_leaves_the_validation_side_alone():
    T.encode_file("hi.jsonl", "a.npy", validation=0.2, end_of_document="</s>")
    T.encode_file("hi.jsonl", "b.npy", validation=0.2, end_of_document="</s>", dropout=0.5)
    assert Path("a.validation.npy").read_bytes() == Path("b.validation.npy").read_bytes()
    training, with_dropout = np.load("a.npy"), np.load("b.npy")
    assert len(with_dropout) > len(training) and T.decode(with_dropout) == T.decode(training)


def test_both_sides_are_resumed():
    options = {"validation": 0.02, "shard_bytes": 500, "layout": "megatron"}
    rows = Path("hi.jsonl").read_text()
    T.encode_files("hi.jsonl", "clean", **options)
    Path("hi.jsonl").write_text(rows[:-9])
    with pytest.raises(ValueError, match="line 500"):
        T.encode_files("hi.jsonl", "resumed", **options)
    written = {path: path.stat().st_ino for path in Path("resumed").rglob("*.bin")}
    Path("hi.jsonl").write_text(rows)
    T.encode_files("hi.jsonl", "resumed", **options)
    clean, resumed = (
        {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.*")}
        for folder in ("clean", "resumed")
    )
    assert clean == resumed and {path: path.stat().st_ino for path in written} == written
    assert {path.parent.name for path in written} == {"resumed", "validation"}


@pytest.mark.parametrize("edge", ["start", "end"])
def test_a_mark_that_the_template_adds_too_comes_once(edge):
    framed = bpe_nb.Tokenizer._of(with_steps(T._model, template=[["<s>"], ["</s>"]]))
    mark = {f"{edge}_of_document": "<s>" if edge == "start" else 264}
    files = framed.encode_files(Corpus.from_documents(["x", "y"]), "a", template=True, **mark)
    assert [framed.decode(ids) for ids in files] == ["<s>x</s>", "<s>y</s>"]
