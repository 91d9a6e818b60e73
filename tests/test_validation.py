"""Token files that start each document with an id, and set some documents apart."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from pipelines import with_steps

import bpe_nb
from bpe_nb import Corpus, TokenFiles
from bpe_nb._jobs import shards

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
    with pytest.raises(ValueError, match="run the encoding again"):
        len(TokenFiles("data/tokens").validation)
    T.encode_files("en.jsonl", "data/tokens/validation")
    with pytest.raises(ValueError, match="made by another run"):
        len(TokenFiles("data/tokens").validation)
    shutil.rmtree("data/tokens/validation")
    assert texts(T.encode_files("data", "data/tokens", validation=0.1).validation) == expected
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
        (
            lambda: T.encode_files(Corpus.from_documents(iter("ab")), "a", validation=0.5),
            "reads the text twice",
        ),
        (lambda: T.encode_file("hi.jsonl", "-", validation=0.5), "two outputs"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
    assert not Path("a").exists()
    for write, out in [(T.encode_files, "a"), (T.encode_file, "a.bin")]:
        with pytest.raises(ValueError, match="no text was drawn for validation"):
            write(Corpus.from_documents("one"), out, end_of_document="</s>", validation=1e-9)
    assert not list(Path().glob("a.*"))


class Wrapped:
    "An iterable that is no iterator, like tqdm's, and gives what `readings` has next."

    def __init__(self, *readings):
        self.readings = iter(readings)

    def __iter__(self):
        return iter(next(self.readings))


@pytest.mark.parametrize("second", [[], PAGES["en"][1:], [*PAGES["en"][1:], "another page"]])
def test_a_second_reading_that_finds_other_documents_is_an_error(second):
    with pytest.raises(ValueError, match="reads the text twice, and found 1,500 documents"):
        T.encode_file(
            Corpus.from_documents(Wrapped(PAGES["en"], second)), "a.bin", end_of_document=None, validation=0.2
        )
    assert not list(Path().glob("a.*"))
    with pytest.raises(ValueError, match="reads the text twice, and found 1,500 documents"):
        T.encode_files(Corpus.from_documents(Wrapped(PAGES["en"], second)), "a", validation=0.2)
    with pytest.raises(ValueError, match="unfinished"):
        texts(TokenFiles("a").validation)


def test_a_second_reading_may_come_in_another_order():
    files = T.encode_files(
        Corpus.from_documents(Wrapped(PAGES["en"], PAGES["en"][::-1])), "a", validation=0.2
    )
    assert sorted(texts(files) + texts(files.validation)) == sorted(PAGES["en"])


def test_a_file_that_changes_between_the_readings_is_an_error(monkeypatch):
    def other_side(layout, real=shards.other_side):
        Path("hi.jsonl").write_text('{"text": "all that is left"}\n')
        return real(layout)

    monkeypatch.setattr(shards, "other_side", other_side)
    with pytest.raises(ValueError, match="found 500 documents and then 1 others"):
        T.encode_files(SOURCES, "a", validation=0.2)


@pytest.mark.parametrize("edge", ["start", "end"])
def test_a_mark_that_the_template_adds_too_comes_once(edge):
    framed = bpe_nb.Tokenizer._of(with_steps(T._model, template=[["<s>"], ["</s>"]]))
    mark = {f"{edge}_of_document": "<s>" if edge == "start" else 264}
    files = framed.encode_files(Corpus.from_documents(["x", "y"]), "a", template=True, **mark)
    assert [framed.decode(ids) for ids in files] == ["<s>x</s>", "<s>y</s>"]
