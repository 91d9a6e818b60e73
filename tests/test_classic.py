"""Classic models: against a textbook version, across engines, and through their file."""

import os
import pickle
import random
from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from places import DATA

import bpe_nb
from bpe_nb import classic

pytestmark = pytest.mark.filterwarnings("ignore:learned .* merges")

EXAMPLE = "low " * 5 + "lower " * 2 + "newest " * 6 + "widest " * 3
SAVED = DATA / "classic_v1.json"
AWKWARD = ["a", "b", "_", "é", "🐈", "[UNK]", "</w>", " ", "  ", "\n", "\t", "\u2028"]
awkward = st.lists(st.sampled_from(AWKWARD), max_size=40).map("".join)


def has_words(text):
    return bool(text.split())


trainable = awkward.filter(has_words)
engines = pytest.mark.parametrize("engine", ["plain", "compiled"])


def joined(word, pair):
    for i, found in enumerate(pairwise(word)):
        if found == pair:
            return (*word[:i], "".join(pair), *joined(word[i + 2 :], pair))
    return word


def textbook(text, n_merges, new_text):
    """The merges and the tokens of `new_text`, on strings alone. Right only if no text holds `_`."""
    words, merges = [(*word, "_") for word in text.split()], []
    new_words = [(*(char if char in text else "[UNK]" for char in word), "_") for word in new_text.split()]
    while len(merges) < n_merges and (counts := Counter(pair for word in words for pair in pairwise(word))):
        merges.append(min(counts, key=lambda pair: (-counts[pair], pair)))
        words, new_words = ([joined(word, merges[-1]) for word in group] for group in (words, new_words))
    return merges, [token for word in new_words for token in word]


@engines
@given(
    st.text("abZé🐈 \n", max_size=60).filter(has_words), st.integers(0, 20), st.text("abcé🐈 \t", max_size=30)
)
def test_agrees_with_the_textbook(engine, text, n_merges, new_text):
    model = classic.train(text, n_merges, engine=engine)
    assert (model.merges, model.tokenize(new_text)) == textbook(text, n_merges, new_text)


@given(trainable, st.sampled_from(["smallest", "greatest", "lowest_id"]), st.sampled_from([0, 0.3, 1]))
def test_engines_agree_and_words_come_back(text, tie_break, dropout):
    plain, compiled = (classic.train(text, 12, tie_break=tie_break, engine=e) for e in ("plain", "compiled"))
    ids = plain.encode(text, dropout=dropout, seed=5)
    assert plain == compiled
    assert ids == compiled.encode(text, dropout=dropout, seed=5)
    assert plain.decode(ids) == " ".join(text.split())
    assert plain.unknown_id not in ids


@given(trainable, awkward, st.sampled_from(["_", "</w>", "a", "[UNK]"]))
def test_saving_and_pickling_change_nothing(tmp_path, text, new_text, mark):
    model = classic.train(text, 12, end_of_word=mark, engine="plain")
    model.save(tmp_path / "model.json")
    for copy in (classic.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert copy == model
        assert copy.encode(new_text) == model.encode(new_text)


@given(st.lists(trainable, min_size=1, max_size=4))
def test_document_order_changes_no_merge(documents):
    forward, backward = (classic.train(order, 12, engine="plain") for order in (documents, documents[::-1]))
    assert forward.merges == backward.merges
    assert forward == classic.train(" ".join(documents), 12, engine="plain")


def test_an_underscore_is_not_counted_with_the_mark():
    assert classic.train("a a a_x a_y bc bc bc", 1).merges == [("b", "c")]


def test_dropout_varies_between_seeds_and_between_copies_of_a_word():
    model = classic.train(EXAMPLE, 10)
    assert len({tuple(model.encode("newest", dropout=0.5, seed=seed)) for seed in range(20)}) > 3
    assert len(set(" ".join(model.tokenize("newest " * 20, dropout=0.5, seed=1)).split("_"))) > 3
    assert model.encode("newest", dropout=0, seed=1) == model.encode("newest")


def test_version_1_is_still_read_and_written(tmp_path):
    model = classic.load(SAVED)
    assert model.encode("snake_case snake_ z") == [12, 6, 13, 4, 7, 12, 7, 14, 7]
    model.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_text() == SAVED.read_text()


def test_a_model_cannot_be_changed():
    model = classic.train(EXAMPLE, 5)
    model.vocab.clear()
    assert len(model.vocab) == 16
    with pytest.raises(AttributeError):
        model.end_of_word = "!"


def test_files_and_lone_surrogates(tmp_path):
    (tmp_path / "text.txt").write_text(EXAMPLE, "utf-16")
    assert classic.train(bpe_nb.Corpus(tmp_path / "text.txt"), 5) == classic.train(EXAMPLE, 5)
    assert classic.train("a\ud800", 0).tokenize("\udfff") == ["\ufffd", "_"]


@engines
def test_one_enormous_word(engine):
    word = "gt" * (1 << 15)
    assert classic.train(word, 17, engine=engine).tokenize(word) == [word + "_"]


def test_running_out_of_pairs_is_a_warning():
    with pytest.warns(UserWarning, match="learned 4 of 1,000 merges"):
        assert classic.train("moon", 1000).vocab[-1] == "moon_"


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: classic.train(" \n", 5), ValueError, "no words"),
        (lambda: classic.train("a", -1), ValueError, "n_merges"),
        (lambda: classic.train("a", 1.5), TypeError, "n_merges"),
        (lambda: classic.train(None, 1), TypeError, "NoneType"),
        (lambda: classic.train("a", 1, end_of_word=""), ValueError, "end_of_word"),
        (lambda: classic.train("a", 1, end_of_word="a b"), ValueError, "white space"),
        (lambda: classic.train("a", 1, tie_break="first"), ValueError, "tie_break"),
        (lambda: classic.train("a", 1, engine="fast"), ValueError, "engine"),
        (lambda: classic.load(SAVED).encode("", dropout=1.5), ValueError, "0 to 1"),
        (lambda: classic.load(SAVED).decode([-1]), ValueError, "id -1"),
        (lambda: classic.load(SAVED).decode([2**40]), ValueError, str(2**40)),
        (lambda: classic.load(SAVED).decode(["a"]), TypeError, "an id"),
        (lambda: classic.load(SAVED.with_name("absent.json")), FileNotFoundError, "absent.json"),
        (lambda: bpe_nb.load(SAVED), ValueError, "classic"),
    ],
)
def test_mistakes(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def mutated(data, rng):
    for _ in range(rng.randint(1, 3)):
        start, source = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        pieces = [
            b"",
            b" ",
            b"\n",
            b"null",
            b"[]",
            b"-1",
            b"\\ud800",
            b"</w>",
            b"\xef\xbb\xbf",
            rng.randbytes(1),
        ]
        new = rng.choice([*pieces, data[source : source + rng.randint(1, 20)]])
        data = data[:start] + new + data[start + rng.choice([0, 1, 1, 5, 1000]) :]
    return data


def use_model(path):
    model = classic.load(path, engine="compiled")
    known = model.decode(range(model.unknown_id))
    assert model.decode(model.encode(known)).split() == known.split()
    return model


def use_codes(path):
    codes = classic.load_codes(path, engine="compiled")
    assert codes.segment("lowest newest é\n").replace("@@ ", "") == "lowest newest é\n"
    return codes


@pytest.mark.parametrize(("learn", "use"), [(classic.train, use_model), (classic.learn_codes, use_codes)])
def test_a_damaged_file_gives_one_line_or_a_working_model(tmp_path, learn, use):
    path, rng, outcomes = tmp_path / "file", random.Random(0), Counter()
    learn(EXAMPLE, 10).save(path)
    clean = path.read_bytes()
    for _ in range(int(os.environ.get("BPE_NB_FUZZ_ROUNDS", 400))):
        path.write_bytes(mutated(clean, rng))
        try:
            use(path)
            outcomes["read"] += 1
        except ValueError as error:
            assert str(error).startswith(str(path)) and str(error).isprintable()
            outcomes["refused"] += 1
    assert len(outcomes) == 2
