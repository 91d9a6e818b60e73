"""What every tokenizer promises, on both engines: faults that other libraries' users have met, and laws."""

import copy
import multiprocessing
import pickle
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import islice, pairwise, repeat

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bpe_nb
from bpe_nb import Tokenizer, samples
from bpe_nb._text.patterns import PATTERNS
from bpe_nb.stages.text import BYTE_TOKENS

pytestmark = pytest.mark.filterwarnings("ignore:the text ran out of pairs")

BYTES = dict(enumerate(BYTE_TOKENS))
SPECIAL = ["<|a b|>", "##", "###"]
SCRAPS = [*"ab  '\n\n\r1!#文😀\ud83d\ude00", "'ll", " the", "<|a ", "b|>", *SPECIAL]
strings = st.lists(st.sampled_from(SCRAPS), max_size=50).map("".join)
patterns = st.sampled_from([*PATTERNS, None, r"\w+", r"(?<=a)b+|\d"])


@pytest.fixture(params=["plain", "compiled"], scope="module")
def engine(request):
    return request.param


@cache
def trained(pattern, engine):
    text = "".join(random.Random(0).choices(SCRAPS, k=3000))
    return bpe_nb.train(text, 450, special_tokens=SPECIAL, pattern=pattern, engine=engine)


def test_pair_counts_have_64_bits(engine):
    assert bpe_nb.train_counts({"qu": 5_000_000_000, "xy": 7}, 257, engine=engine).merges == [(b"q", b"u")]
    assert bpe_nb.train_counts({"ab": 2**60 + 1, "xy": 2**60}, 257, engine=engine).merges == [(b"a", b"b")]
    with pytest.raises(ValueError, match="too large"):
        bpe_nb.train_counts({"aaaa": 2**62}, 257, engine=engine)


def test_ties_ignore_document_order(engine):
    for documents in (["pq", "xy"], ["xy", "pq"]):
        assert bpe_nb.train(documents, 257, engine=engine).merges == [(b"x", b"y")]


def test_overlaps_count(engine):
    tokenizer = bpe_nb.train(["zzzzz", "xy", "xy", "xy"], 257, engine=engine)
    assert tokenizer.merges == [(b"z", b"z")]
    assert tokenizer.encode("zzzzz") == [256, 256, ord("z")]


def test_running_out_of_pairs_warns_at_the_call(engine):
    with pytest.warns(UserWarning, match="259 tokens, not 1,000") as caught:
        assert bpe_nb.train("moon", 1000, engine=engine).vocab_size == 259
    assert caught[0].filename == __file__


def test_special_tokens_never_reach_the_merges(engine):
    text = "a<|sep|>b<|sep|>c<|sep|>"
    tokenizer = bpe_nb.train(text, 300, special_tokens=["<|sep|>"], engine=engine)
    assert (tokenizer.merges, tokenizer.special_tokens) == ([], {"<|sep|>": 256})
    assert bpe_nb.train_counts({text: 2}, 300, special_tokens=["<|sep|>"], engine=engine) == tokenizer


def test_length_cap_is_inclusive(engine):
    assert bpe_nb.train("banana", 300, max_token_bytes=1, engine=engine).merges == []
    assert max(map(len, bpe_nb.train("banana", 300, max_token_bytes=2, engine=engine).vocab.values())) == 2


def test_unseen_bytes_survive(engine):
    tokenizer = bpe_nb.train("ab", 257, engine=engine)
    assert tokenizer.decode(tokenizer.encode("aZb")) == "aZb"


@pytest.mark.parametrize("ratio", [1, 1.1, 2, 2.5])
def test_training_stops_at_the_first_size_that_reaches_the_ratio(engine, ratio):
    text = samples.prose()[:20_000].replace("\n\n", "<s>")
    tokenizer = bpe_nb.train(text, 5000, special_tokens=["<s>"], target_ratio=ratio, engine=engine)
    assert len(text.encode()) / tokenizer.count(text, ordinary=False) >= ratio
    if tokenizer.merges:
        assert (
            len(text.encode()) / tokenizer.truncated(tokenizer.vocab_size - 1).count(text, ordinary=False)
            < ratio
        )


def peak_of(job):
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_stays_flat_on_repeated_text():
    sentences = "One sentence, said again and again. " * 100

    def train(n):
        return bpe_nb.train(repeat(sentences, n), 270, engine="compiled", workers=1)

    train(1)
    assert peak_of(lambda: train(10_000)) < peak_of(lambda: train(2000)) + 2_000_000


@pytest.mark.parametrize("pattern", [*PATTERNS, r"\w+|\W", r"\S+|\s+"])
@pytest.mark.parametrize("line", ["some words\n", "中文，没有空格。\n", "a1,b2,c3\r\n"])
def test_a_stream_keeps_up_with_its_input(pattern, line):
    lines = iter([line] * 1000)
    assert len(list(islice(Tokenizer(BYTES, [], pattern=pattern).encode_iterable(lines), 100))) == 100
    assert len(list(lines)) > 970


def test_a_stream_under_any_regex_is_cut_at_special_tokens():
    lines = iter(["x" * 5000 + "<s>" + "x" * 5000] * 100)
    assert 256 in islice(
        Tokenizer(BYTES, [], ["<s>"], pattern=r"(?<=x)y").encode_iterable(lines, ordinary=False), 6000
    )
    assert len(list(lines)) > 95


def test_a_stream_with_no_pattern_is_cut_where_no_merge_reaches():
    tokenizer, lines = bpe_nb.train(samples.prose()[:5000], 400, pattern=None), iter(["some words\n"] * 1000)
    assert list(islice(tokenizer.encode_iterable(lines), 50)) == tokenizer.encode("some words\n" * 100)[:50]
    assert len(list(lines)) > 970


def test_an_endless_word_is_refused(engine, monkeypatch):
    monkeypatch.setattr("bpe_nb._text.ranges.MAX_WORD_BYTES", 1 << 20)
    tokenizer = Tokenizer(BYTES, [], engine=engine)
    for job in (
        lambda: list(tokenizer.encode_iterable(repeat("a" * 9999))),
        lambda: tokenizer.encode("a" * 5_000_000),
        lambda: bpe_nb.train("a" * 5_000_000, 300, engine=engine),
    ):
        with pytest.raises(ValueError, match="over 1 MiB"):
            job()


def test_one_long_word(engine):
    """Were either step quadratic, this would run for hours."""
    word = "gt" * 250_000
    tokenizer = bpe_nb.train(word, 270, engine=engine)
    assert tokenizer.token(269) == b"gt" * 2**13
    ids = tokenizer.encode(word)
    assert (len(ids), tokenizer.decode(ids)) == (250_000 // 2**13 + (250_000 % 2**13).bit_count(), word)
    assert list(tokenizer.encode_iterable(iter(word[:50_000]))) == tokenizer.encode(word[:50_000])


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_million_spaces(engine, pattern):
    tokenizer, text = (
        Tokenizer(BYTES, [], pattern=pattern, engine=engine),
        "a" + " " * 1_100_000 + "x and more",
    )
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_the_leftmost_special_token_wins_then_the_longest(engine):
    tokenizer = Tokenizer(BYTES, [], ["##", "###", "a#"], engine=engine)
    assert tokenizer.encode("###", ordinary=False) == [257]
    assert tokenizer.encode("a###", ordinary=False) == [258, 256]
    assert tokenizer.encode_ordinary("###") == tokenizer.encode_batch(["###"], ordinary=True)[0] == [35] * 3


@pytest.mark.parametrize("chunks", [["a\n", "\n"], ["a\n\n", "b"]])
def test_a_cut_at_a_newline_changes_nothing(engine, chunks):
    tokenizer = Tokenizer(BYTES | {256: b"\n\n"}, [(b"\n", b"\n")], engine=engine)
    assert list(tokenizer.encode_iterable(chunks)) == tokenizer.encode("".join(chunks))


@pytest.mark.parametrize("bad", [280, -1, 2**40, 2**70, 301])
@pytest.mark.parametrize("n_good", [0, 500])
def test_an_unknown_id_is_named(engine, bad, n_good):
    tokenizer, ids = Tokenizer(BYTES, [], {"<s>": 300}, engine=engine), [65] * n_good + [bad]
    for given_ids in (ids, iter(ids), np.array(ids)):
        with pytest.raises(ValueError, match=f"id {bad} is not in"):
            tokenizer.decode(given_ids)


def test_a_missing_byte_is_named(engine):
    tokenizer = Tokenizer({0: b"a", 1: b" "}, [], engine=engine)
    for job in (tokenizer.encode, tokenizer.count, lambda text: tokenizer.encode_batch([text])):
        with pytest.raises(ValueError, match="byte 0x04"):
            job("a \x04")
    assert tokenizer.encode("a a") == [0, 1, 0]


@given(st.binary(max_size=300) | strings.map(lambda text: text.encode(errors="surrogatepass")), patterns)
def test_any_bytes_round_trip(engine, data, pattern):
    tokenizer = trained(pattern, engine)
    for ids in (
        tokenizer.encode(data, ordinary=False),
        tokenizer.encode_ordinary(data),
        tokenizer.encode(data, dropout=0.5, ordinary=False),
    ):
        assert tokenizer.decode_bytes(ids) == data
        assert tokenizer.decode(np.array(ids * 3, np.uint16)) == (data * 3).decode(errors="replace")


@given(strings, patterns, st.lists(st.integers(0, 120), max_size=30))
def test_every_entry_point_gives_one_answer(engine, text, pattern, cuts):
    tokenizer, data = (
        trained(pattern, engine),
        text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode(),
    )
    expected = trained(pattern, "plain").encode(data, ordinary=False)
    assert tokenizer.encode(text, ordinary=False) == expected
    assert tokenizer.count(text, ordinary=False) == len(expected)
    assert tokenizer.encode_batch([text, "", data], ordinary=False) == [expected, [], expected]
    assert [ids.tolist() for ids in tokenizer.encode_batch([text], numpy=True, ordinary=False)] == [expected]
    for whole in (text, data):
        parts = [whole[start:stop] for start, stop in pairwise([0, *sorted(cuts), None])]
        assert list(tokenizer.encode_iterable(parts, ordinary=False)) == expected


def test_a_lone_surrogate_trains_as_a_replacement_character(engine):
    expected = bpe_nb.train("\ufffd\ufffd", 260, engine=engine)
    assert bpe_nb.train("\ud800\ud800", 260, engine=engine) == expected
    assert bpe_nb.train_counts({"\udfff\udfff": 1}, 260, engine=engine) == expected


@pytest.mark.parametrize("workers", [1, 3])
def test_documents_that_span_blocks(workers):
    tokenizer, text = bpe_nb.train(samples.prose(), 500, engine="compiled"), samples.prose()[:300_000] + "\n."
    documents = ["", "a", ("x" + text) * 9, "", "b", ("x" + text) * 4]
    one = tokenizer.encode("x" + text)
    expected = [[], [97], one * 9, [], [98], one * 4]
    assert tokenizer.encode(documents[2]) == one * 9
    assert tokenizer.encode_batch(documents, workers=workers) == expected
    assert [
        a.tolist() for a in tokenizer.encode_batch(iter(documents), numpy=True, workers=workers)
    ] == expected
    assert bpe_nb.train(documents, 500, workers=workers) == bpe_nb.train(documents[::-1], 500, workers=2)


def test_dropout(engine):
    tokenizer, text = bpe_nb.train(samples.prose()[:30_000], 600, engine=engine), samples.prose()[:3000]
    usual, dropped = tokenizer.encode(text), tokenizer.encode(text, dropout=0.2, seed=7)
    assert (
        dropped == tokenizer.encode(text, dropout=0.2, seed=7) != tokenizer.encode(text, dropout=0.2, seed=8)
    )
    assert len(usual) < len(dropped) < len(text)
    assert tokenizer.encode(text, dropout=0, seed=7) == usual == tokenizer.encode(text)
    assert tokenizer.encode(text, dropout=1) == list(text.encode())
    for bad in (-0.1, 1.5, float("nan")):
        with pytest.raises(ValueError, match="from 0 to 1"):
            tokenizer.encode(text, dropout=bad)


def test_a_tokenizer_is_a_value(engine):
    vocab, merges = BYTES | {256: b"ab"}, [(b"a", b"b")]
    tokenizer = Tokenizer(vocab, merges, ["<s>"], engine=engine)
    vocab.clear(), merges.clear()
    assert tokenizer.encode("ab") == [256]
    for change in (
        lambda: tokenizer.vocab.update({1: b"x"}),
        lambda: tokenizer.merges.append((b"x", b"y")),
        lambda: tokenizer.special_tokens.clear(),
        lambda: setattr(tokenizer, "merges", []),
        lambda: delattr(tokenizer, "merges"),
    ):
        with pytest.raises((TypeError, AttributeError), match="cannot be changed"):
            change()
    tokenizer.encode("ab").clear()
    for twin in (pickle.loads(pickle.dumps(tokenizer)), copy.deepcopy(tokenizer)):
        assert (twin, hash(twin), twin.encode("ab<s>", ordinary=False)) == (
            tokenizer,
            hash(tokenizer),
            [256, 257],
        )


def test_threads_share_a_tokenizer(engine):
    tokenizer = bpe_nb.train(samples.prose()[:30_000], 600, engine=engine)
    parts = [samples.prose()[i : i + 3000] for i in range(0, 90_000, 1000)]
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(tokenizer.encode, parts))
    assert found == Tokenizer(
        tokenizer.vocab, tokenizer.merges, pattern="o200k", engine="plain"
    ).encode_batch(parts)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system has no fork")
def test_a_tokenizer_works_after_fork():
    tokenizer, text = trained("gpt2", "compiled"), samples.prose() * 8
    expected, context = tokenizer.count(text), multiprocessing.get_context("fork")
    found = context.Value("q")
    child = context.Process(target=lambda: setattr(found, "value", tokenizer.count(text)), daemon=True)
    child.start()
    child.join(60)
    assert found.value == expected


def unread():
    pytest.fail("the text was read before the options were checked")
    yield


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vocab_size": 256, "special_tokens": ["<s>"]}, "at least 257"),
        ({"vocab_size": 10**12}, "at most"),
        ({"vocab_size": 300.0}, "whole number"),
        ({"pattern": "(a"}, "pattern"),
        ({"pattern": "gpt-2"}, "gpt2"),
        ({"special_tokens": "<s>"}, "must be a list"),
        ({"special_tokens": [""]}, "cannot be empty"),
        ({"tie_break": "first"}, "tie_break"),
        ({"engine": "rust"}, "unknown engine"),
        ({"workers": 0}, "workers"),
        ({"min_frequency": -1}, "min_frequency"),
        ({"max_token_bytes": 0}, "max_token_bytes"),
        ({"target_ratio": float("nan")}, "target_ratio"),
    ],
)
def test_bad_options_are_refused_before_any_work(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bpe_nb.train(unread(), **{"vocab_size": 300} | options)


def test_special_tokens_are_found_in_long_text(engine):
    tokenizer = Tokenizer(BYTES, [], ["<|a|>", "<|a|><|"], engine=engine)
    text = ("." * 20_000).join(["<|a|>", "<|a|><|a|>", "<|<|a|>", "<|a|"])
    expected = [[256], [257, *b"a|>"], [*b"<|", 256], [*b"<|a|"]]
    assert [i for i in tokenizer.encode(text, ordinary=False) if i != ord(".")] == [
        i for ids in expected for i in ids
    ]
