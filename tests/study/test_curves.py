"""Compression curves and comparisons, against the slow way: cut or train to each size, and encode."""

import math
import pickle
import random
import tracemalloc
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from published import HUB_MODELS, awkward_texts, hub_file, rank_file, real_texts

import bpe_nb
from bpe_nb import Tokenizer, compare, compression_curve, samples
from bpe_nb._jobs import tally
from bpe_nb.stages.text import BYTE_TOKENS

pytestmark = pytest.mark.filterwarnings("ignore:the text ran out of pairs")

ENGINES = ["plain", "compiled"]
PIECES = ["a", "b", "ab", "aaa", " ", "  ", "\n", "é", "<s>", "."]
DOCUMENTS = st.lists(
    st.lists(st.sampled_from(PIECES), min_size=1, max_size=40).map("".join), min_size=1, max_size=4
)


@pytest.fixture(scope="module")
def prose():
    return samples.hold_out(samples.prose()[:40_000])


def assert_exact(tokenizer, documents, sizes=None):
    curve = compression_curve(tokenizer, iter(documents))
    assert curve.vocab_sizes == list(range(curve.vocab_sizes[0], tokenizer.vocab_size + 1))
    assert curve.n_bytes == sum(len(document.encode()) for document in documents)
    for size in sizes or curve.vocab_sizes:
        cut = Tokenizer._of(tokenizer.truncated(size)._model, "plain")
        uses = Counter(i for document in documents for i in cut.encode(document, ordinary=False))
        rare = sum(uses[i] < 10 for token, i in cut._model.ordinary.items() if len(token) > 1)
        at = size - curve.vocab_sizes[0]
        assert (curve.n_tokens[at], curve.n_rare[at]) == (uses.total(), rare), size
        assert curve.ratios[at] == curve.n_bytes / uses.total()
    assert curve.ratios[-1] <= curve.ceiling
    return curve


@settings(max_examples=30)
@given(
    DOCUMENTS,
    DOCUMENTS,
    st.sampled_from(["gpt2", "o200k", r"a+|b", None]),
    st.sampled_from(["greatest", "lowest_id"]),
)
def test_every_point_equals_training_to_that_size(training, measured, pattern, tie_break):
    options = {"pattern": pattern, "tie_break": tie_break, "special_tokens": ["<s>"], "engine": "plain"}
    curve = assert_exact(bpe_nb.train(training, 275, **options), measured)
    assert curve.vocab_sizes[0] == 257
    for size, ratio in zip(curve.vocab_sizes, curve.ratios):
        smaller = bpe_nb.train(training, size, **options)
        assert ratio == curve.n_bytes / sum(smaller.count(text, ordinary=False) for text in measured)


def tangled(rng, *, whole_words, repeats=False):
    "Merges in any order, several for a token, tokens that nothing makes, and ids in no order."
    tokens, merges = [b"a", b"b", b" "], []
    while len(merges) < 16:
        left, right = rng.choices(tokens, k=2)
        if len(left + right) <= 5 and (repeats or (left, right) not in merges):
            merges.append((left, right))
            tokens += [left + right] * (left + right not in tokens)
    for _ in range(rng.randrange(6)):
        merges.insert(rng.randrange(16), merges.pop())
    unmade = ["".join(rng.choices("ab", k=3)).encode() for _ in range(2)]
    vocab = list(dict.fromkeys([*BYTE_TOKENS, *tokens, *unmade]))
    rng.shuffle(vocab)
    model = Tokenizer(dict(enumerate(vocab)), merges, ["<s>"], pattern=r" ?[ab]+| ")._model
    words = [token.decode() for token in [*tokens, *unmade]] + [" ", "<s>"] * 4
    documents = ["".join(rng.choices(words, k=150)), *(rng.choices(words, k=30))]
    return replace(model, whole_words=whole_words), documents


@pytest.mark.parametrize("whole_words", [False, True])
@pytest.mark.parametrize("repeats", [False, True])
def test_hand_made_merge_lists(whole_words, repeats):
    for seed in range(25):
        model, documents = tangled(random.Random(seed), whole_words=whole_words, repeats=repeats)
        assert_exact(Tokenizer._of(model, "plain"), documents)


def test_engines_workers_and_blocks_change_nothing(prose, monkeypatch):
    training, held_out = prose
    documents = [training, "", "a<s>b", held_out]
    plain, compiled = (
        bpe_nb.train(training, 700, special_tokens=["<s>"], engine=engine) for engine in ENGINES
    )
    expected = assert_exact(plain, documents, [257, 258, 500, 700])
    monkeypatch.setattr(tally, "TALLY_BYTES", 3000)
    for tokenizer, workers in [(plain, 2), (compiled, 1), (compiled, 3)]:
        assert compression_curve(tokenizer, documents[::-1], workers=workers) == expected
    assert pickle.loads(pickle.dumps(expected)) == expected


@pytest.mark.parametrize("pattern", ["gpt2", "cl100k"])
def test_superwords_from_a_stream_that_is_read_once(prose, pattern, monkeypatch):
    training, held_out = prose
    tokenizer = bpe_nb.train(
        training, 600, superwords_from=500, pattern=pattern, special_tokens=["<s>"], engine="plain"
    )
    monkeypatch.setattr(tally, "TALLY_BYTES", 300)
    curve = assert_exact(tokenizer, [held_out, "a<s> b"], [257, 400, 499, 500, 501, 502, 550, 600])
    ordinary = bpe_nb.train(training, 500, pattern=pattern, special_tokens=["<s>"], engine="plain")
    assert curve.ratios[:244] == compression_curve(ordinary, [held_out, "a<s> b"]).ratios


def test_extended_and_pruned_vocabularies(prose):
    training, held_out = prose
    tokenizer = bpe_nb.train(training, 500, special_tokens=["<s>"], engine="plain")
    for reshaped in (tokenizer.extended(samples.code(10_000), 600), tokenizer.pruned(held_out, 400)):
        assert_exact(reshaped, [held_out], [257, 300, reshaped.vocab_size - 1, reshaped.vocab_size])


@pytest.mark.parametrize("name", [HUB_MODELS[1], HUB_MODELS[3], HUB_MODELS[4], "llama3"])
def test_published_tokenizers(name):
    tokenizer = bpe_nb.load(rank_file(name) if name == "llama3" else hub_file(name), engine="plain")
    awkward = "".join(awkward_texts(60, tokenizer.special_tokens)).replace("\U0010ffff", "")
    usable = "".join(
        char for char in awkward if all(bytes([b]) in tokenizer._model.ordinary for b in char.encode())
    )
    assert_exact(tokenizer, [*real_texts(), usable], [3000, 30_000, tokenizer.vocab_size])


def test_a_corpus_and_bytes_that_are_not_text(tmp_path):
    tokenizer = bpe_nb.train([b"\xff\xfe" * 4], 258, pattern=None)
    (tmp_path / "a.txt").write_bytes(b"\xff\xfe" * 4)
    corpus = bpe_nb.Corpus(tmp_path / "a.txt", format="raw")
    assert compression_curve(tokenizer, corpus).ratios == [1, 2, 4]
    assert compression_curve(tokenizer, "\ud800").n_bytes == 3


def test_size_for_is_where_training_to_that_ratio_stops(prose):
    curve = compression_curve(bpe_nb.train(prose[0], 1000), prose[0])
    for ratio in (0.5, 1, 2, curve.ratio_at(777)):
        assert curve.size_for(ratio) == bpe_nb.train(prose[0], 1000, target_ratio=ratio).vocab_size


@pytest.mark.long
def test_memory_does_not_grow_with_the_text(monkeypatch):
    monkeypatch.setattr(tally, "TALLY_BYTES", 20_000)
    monkeypatch.setattr("bpe_nb._engine.backends.WORTH_COMPILING", 20_000)
    tokenizer, peaks = bpe_nb.train("a" * 64, 260, engine="plain"), []
    for n_documents in (100, 100, 2000):
        tracemalloc.start()
        compression_curve(tokenizer, ("a" * 60 * 30 + " b" for _ in range(n_documents)), workers=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 1_000_000


SMALL = bpe_nb.train("the cat", 258, engine="plain")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: compression_curve(SMALL, ""), ValueError, "the text is empty"),
        (lambda: compression_curve(SMALL, iter([])), ValueError, "the text is empty"),
        (lambda: compression_curve("text", SMALL), TypeError, "expected a Tokenizer"),
        (lambda: compression_curve(SMALL, [1]), TypeError, "str or bytes"),
        (lambda: compression_curve(SMALL, "a", workers=0), ValueError, "workers"),
        (lambda: compression_curve(Tokenizer({0: b"a"}, []), "ab"), ValueError, "byte 0x62"),
        (lambda: compression_curve(SMALL, "a").size_for(math.nan), ValueError, "positive number"),
        (lambda: compression_curve(SMALL, "a").ratio_at(256.5), TypeError, "whole number"),
        (lambda: compare({}, "a"), ValueError, "no tokenizers"),
        (lambda: compare([SMALL], "a"), TypeError, "map names to tokenizers"),
        (lambda: compare({"a": SMALL}, []), ValueError, "the text is empty"),
        (lambda: compare({"a": SMALL}, "a", alpha=-1), ValueError, "alpha"),
        (lambda: compare({"a": SMALL}, "a", parallel=["a"]), TypeError, "map languages to texts"),
    ],
)
def test_mistakes_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_compare_follows_the_definitions(prose, monkeypatch):
    training, held_out = prose
    tokenizers = {
        str(p): bpe_nb.train(training[:8000], 400, pattern=p, engine="plain") for p in ("gpt2", "o200k", None)
    }
    parallel = {"de": "die Katze", "en": "the cat"}
    monkeypatch.setattr(tally, "TALLY_BYTES", 40)
    result = compare(tokenizers, iter([held_out]), parallel=parallel)
    for name, tokenizer in tokenizers.items():
        ids, scores = tokenizer.encode_batch([held_out])[0], result[name]
        entropy = math.log2(sum((n / len(ids)) ** 2.5 for n in Counter(ids).values())) / (1 - 2.5)
        assert scores.bytes_per_token == len(held_out.encode()) / len(ids)
        assert scores.tokens_per_word == len(ids) / len(held_out.encode().split())
        assert scores.vocabulary_used == len(set(ids)) / 400
        assert scores.renyi_efficiency == pytest.approx(entropy / math.log2(400))
        assert scores.costs == {"de": tokenizer.count("die Katze") / tokenizer.count("the cat"), "en": 1}


def test_compare_without_english_or_words():
    scores = compare({"a": SMALL}, "  ", parallel={"x": "xx", "y": "yyy"})["a"]
    assert scores.costs == {"x": 1, "y": 1.5}
    assert math.isnan(scores.tokens_per_word)
    assert scores.renyi_efficiency == 0


def test_names_in_a_comparison_stay_text():
    result = compare({"<script>\x1b[2J": SMALL}, "a", parallel={"<b>": "a"})
    assert "<script>" not in result._repr_html_()
    assert "<b>" not in result._repr_html_()
    assert "<script>\\x1b[2J" in str(result)
