"""Counting apart from training: saved counts, adding them, and the cap."""

import json
import random
import struct
import warnings
from collections import Counter
from hashlib import sha256
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from places import DATA

import bpe_nb
from bpe_nb import Corpus, WordCounts, count_files, load_counts
from bpe_nb._jobs import capping, counting
from bpe_nb._model.words import Packed

TABLES = st.dictionaries(
    st.text("a\0\xff", min_size=1, max_size=4).map(lambda t: t.encode("latin-1")), st.integers(1, 4)
)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def counts_of(table):
    return WordCounts(Packed.of(table, table.values()), "gpt2", {"<s>": 1})


def documents(seed):
    rng = random.Random(seed)
    return [
        " ".join("".join(rng.choices("abcé", k=rng.randint(1, 6))) for _ in range(40)) + "<s>"
        for _ in range(30)
    ]


def test_version_1_opens_whole_and_is_still_what_we_write():
    counts = load_counts(DATA / "version_1.counts")
    assert dict(counts) == {b"low": 1, b" low": 2, b"\xff\0": 1, " café".encode(): 5_000_000_000}
    assert (counts.pattern, dict(counts.special_counts)) == ("o200k", {"<|end|>": 3, "«pad»": 0})
    counts.save("again")
    assert Path("again").read_bytes() == (DATA / "version_1.counts").read_bytes()


@given(table=TABLES)
def test_saved_bytes_depend_only_on_the_counts(table, tmp_path):
    counts_of(table).save(tmp_path / "a")
    counts_of(dict(reversed(table.items()))).save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert dict(load_counts(tmp_path / "a")) == table


@pytest.mark.parametrize("pattern", ["gpt2", r"\w+", None])
def test_training_from_added_counts_equals_training_from_text(pattern):
    options = {"pattern": pattern, "special_tokens": ["<s>"], "engine": "plain"}
    for seed in (0, 1):
        count_files(Corpus.from_documents(documents(seed)), **options).save(f"{seed}.counts")
    goal = {"vocab_size": 400, "target_ratio": 2.2}
    bpe_nb.train(documents(0) + documents(1), **goal, **options).save("text.json")
    bpe_nb.train_counts(load_counts("1.counts") + load_counts("0.counts"), **goal, engine="plain").save(
        "sum.json"
    )
    bpe_nb.train_files("*.counts", **goal, **options).save("files.json")
    assert Path("text.json").read_bytes() == Path("sum.json").read_bytes() == Path("files.json").read_bytes()


def test_both_engines_save_the_same_bytes():
    for engine in ("plain", "compiled"):
        count_files(Corpus.from_documents(documents(0)), special_tokens=["<s>"], engine=engine).save(engine)
    assert Path("plain").read_bytes() == Path("compiled").read_bytes()


def test_words_never_span_files_or_rows():
    Path("a.txt").write_text("lo")
    Path("b.jsonl").write_text('{"text": "w"}\n{"text": "er"}')
    Path("empty.txt").touch()
    assert dict(count_files(".", engine="plain")) == {b"lo": 1, b"w": 1, b"er": 1}
    with pytest.raises(ValueError, match=r"empty\.txt: empty"):
        bpe_nb.train_files("empty.txt", 300)


def test_other_settings_are_refused():
    counts_of({b"a": 1}).save("a.counts")
    with pytest.raises(
        ValueError, match=r"a.counts was counted with the special tokens \['<s>'\], not \['<p>"
    ):
        count_files("a.counts", special_tokens=["<p>"])
    with pytest.raises(ValueError, match="a sample can be drawn only from text"):
        count_files("a.counts", special_tokens=["<s>"], sample_bytes=5)
    with pytest.raises(ValueError, match="counts is not text"):
        list(Corpus("a.counts"))


@pytest.mark.parametrize(
    "change, words, numbers, cause",
    [
        ({"version": 3}, b"ab", (1, 1), "version 3.*upgrade"),
        ({"pattern": "("}, b"ab", (1, 1), "regex|pattern"),
        ({"special_tokens": {"": 1}}, b"ab", (1, 1), "empty"),
        ({"special_tokens": {"<s>": -1}}, b"ab", (1, 1), "out of range"),
        ({"words_by_length": {"1": 10**30}}, b"ab", (1, 1), "truncated"),
        ({"words_by_length": {"0": 2}}, b"", (1, 1), "lengths"),
        ({"words_by_length": {"1": 1, "01": 1}}, b"aa", (1, 1), "lengths"),
        ({}, b"aa", (1, 1), "repeated"),
        ({}, b"ab", (1, 0), "out of range"),
        ({}, b"ab", (2**62, 2**62), "out of range"),
    ],
)
def test_bad_content_under_a_good_checksum_is_refused(change, words, numbers, cause):
    header = {
        "format": "bpe_nb counts",
        "version": 1,
        "pattern": None,
        "special_tokens": {},
        "words_by_length": {"1": 2},
    }
    data = json.dumps(header | change).encode() + b"\n" + words + struct.pack("<2q", *numbers)
    Path("a.counts").write_bytes(data + sha256(data).digest())
    with pytest.raises(ValueError, match=f"a.counts: .*({cause})"):
        load_counts("a.counts")


@given(st.lists(TABLES, min_size=1, max_size=5), st.integers(1, 12), st.integers(3, 30))
def test_the_cap_keeps_exactly_the_most_frequent(tables, max_words, size):
    total = sum(map(Counter, tables), Counter())
    best = sorted(total.items(), key=lambda item: (-item[1], len(item[0]), item[0]))[:max_words]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        counts = capping.capped(map(counts_of, tables), max_words, "plain", size)
    assert dict(counts) == dict(best) and counts.special_counts == {"<s>": len(tables)}
    assert len(caught) == (len(total) > max_words)


@pytest.mark.parametrize("engine", ["plain", "compiled"])
def test_a_capped_count_spills_and_says_what_it_dropped(engine, monkeypatch):
    texts = [(text + " ") * 50 for seed in range(6) for text in documents(seed)]
    exact = count_files(Corpus.from_documents(texts), engine=engine)
    best = dict(sorted(exact.items(), key=lambda item: (-item[1], len(item[0]), item[0]))[:100])
    lost = exact.n_bytes - sum(len(word) * count for word, count in best.items())
    for module in (capping, counting):
        monkeypatch.setattr(module, "table_size", lambda max_words: 200)
    with pytest.warns(
        UserWarning, match=f"the {len(exact) - 100:,} rarest of {len(exact):,} .*: {lost:,} bytes"
    ):
        assert dict(count_files(Corpus.from_documents(texts[::-1]), max_words=100, engine=engine)) == best
