"""Truncating, extending and pruning, on our own vocabularies and on untidy ones."""

import json
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from published import hub_file

import bpe_nb
from bpe_nb import Tokenizer, samples
from bpe_nb._cli.main import main
from bpe_nb._engine.plain import PlainEncoder
from bpe_nb._engine.plain_trainer import TIE_BREAKS
from bpe_nb._vocabulary.shrinking import cut_points
from bpe_nb.stages.text import BYTE_TOKENS

pytestmark = pytest.mark.filterwarnings("ignore:the text ran out of pairs")

PROSE, CODE = samples.prose()[:12_000], samples.code(12_000)
tiny_texts = st.text("aabbc \n", min_size=1, max_size=80)
engines = pytest.mark.parametrize("engine", ["plain", "compiled"])


def by_hand(merges, extra=(), special=None, bytes_=BYTE_TOKENS, **options):
    "A tokenizer from merges written as 'left right', and `extra` tokens that no merge makes."
    pairs = [tuple(merge.encode().split()) for merge in merges]
    tokens = dict.fromkeys([*bytes_, *map(b"".join, pairs), *extra])
    return Tokenizer(dict(enumerate(tokens)), pairs, special, **options)


def reached(tokenizer):
    "The ids that their own spelling encodes to, by merges alone."
    word = PlainEncoder(replace(tokenizer._model, whole_words=False)).word
    return {i for token, i in tokenizer._model.ordinary.items() if word(token) == [i]}


def shuffled(tokenizer):
    "Like RoBERTa: special tokens first, and ids in no order. There are gaps too."
    tokens = list(tokenizer._model.ordinary)
    random.Random(0).shuffle(tokens)
    vocab = {0: b"<s>"} | {2 + 2 * i: token for i, token in enumerate(tokens)}
    return Tokenizer(vocab, tokenizer.merges, ["<s>"], pattern=tokenizer.pattern, engine=tokenizer._engine)


def every_split(tokenizer):
    "Like Llama 3: a merge for each way to cut a token in two, and whole words looked up first."
    ids = tokenizer._model.ordinary
    cuts = ((token[:i], token[i:]) for token in ids for i in range(1, len(token)))
    merges = [(left, right) for left, right in cuts if left in ids and right in ids]
    model = tokenizer._model.rebuilt(merges=merges, whole_words=True)
    return Tokenizer._of(model, tokenizer._engine)


kinds = pytest.mark.parametrize(
    "kind", [lambda ours: ours, shuffled, every_split], ids=["ours", "shuffled", "llama"]
)


@pytest.fixture(scope="module")
def english():
    return bpe_nb.train(PROSE, 700, special_tokens=["<s>"], engine="plain")


@given(tiny_texts, st.sampled_from(TIE_BREAKS), st.integers(0, 12))
def test_a_cut_is_training_to_that_size(text, tie_break, n_merges):
    options = {"special_tokens": ["<s>", "<e>"], "tie_break": tie_break}
    whole = bpe_nb.train(text, 270, **options)
    size = min(258 + n_merges, whole.vocab_size)
    assert whole.truncated(size) == bpe_nb.train(text, size, **options)


@kinds
def test_every_cut_point_is_a_working_tokenizer(english, kind):
    whole = kind(english)
    sizes, _ = cut_points(whole._model)
    assert sizes == list(range(257, 701))
    for size in sizes[:-1:60]:
        cut = whole.truncated(size)
        assert list(cut.vocab) == list(range(size))
        assert list(cut.id_map(whole).values()) == list(range(size))
        assert cut.decode(cut.encode(CODE[:500] + "<s>", ordinary=False)) == CODE[:500] + "<s>"
    assert whole.truncated(700) == whole


def test_only_the_last_copy_of_a_merge_counts_in_a_cut():
    assert by_hand(["a b", "b c", "a b"]).truncated(257).merges == [(b"b", b"c")]


@engines
@given(tiny_texts, st.sampled_from(TIE_BREAKS), st.integers(0, 8), st.sampled_from(["gpt2", None]))
def test_extending_a_cut_gives_the_uncut_merges(engine, text, tie_break, n_merges, pattern):
    whole = bpe_nb.train(
        text, 275, special_tokens=["<s>"], pattern=pattern, tie_break=tie_break, engine=engine
    )
    cut = whole.truncated(min(257 + n_merges, whole.vocab_size))
    assert cut.extended(text, 275, tie_break=tie_break).merges == whole.merges


@kinds
def test_extending_keeps_old_ids_and_reaches_new_ones(english, kind):
    old = kind(english)
    new = old.extended([CODE, "<s><sep>" * 500], 1000, special_tokens=["<sep>", "<s>"])
    assert new.vocab.items() > old.vocab.items() and new.merges[: len(old.merges)] == old.merges
    assert new.special_tokens == old.special_tokens | {"<sep>": old.max_id + 1}
    behind = new.old_ids(old)
    assert list(behind) == list(range(old.max_id + 1, old.max_id + 301))
    assert all(old.decode_bytes(ids) == new.vocab[i] for i, ids in behind.items())
    assert behind.keys() - reached(new) == {old.max_id + 1}
    assert new.id_map(old) == {i: i for i in old.vocab}
    assert not any(b"<s" in token for token in new._model.ordinary)
    assert new.count(CODE) < old.count(CODE) and new.count(PROSE) <= old.count(PROSE)
    compiled = Tokenizer._of(old._model, "compiled")
    assert compiled.extended(CODE, 1000, special_tokens=["<sep>"], workers=2) == new


pieces = st.text("abc", min_size=1, max_size=3).map(str.encode)


@engines
@given(st.lists(st.tuples(pieces, pieces), max_size=12), tiny_texts, st.booleans())
def test_new_tokens_are_reached_in_any_vocabulary(engine, merges, text, whole_words):
    tokens = dict.fromkeys([*BYTE_TOKENS, *(token for a, b in merges for token in (a, b, a + b))])
    model = Tokenizer(dict(enumerate(tokens)), merges)._model
    old = Tokenizer._of(replace(model, whole_words=whole_words), engine)
    new = old.extended(text, 1000)
    assert new.vocab.keys() - old.vocab.keys() <= reached(new)
    assert reached(old) <= reached(new)
    assert not set(new.merges[len(merges) :]) & set(merges)


def test_a_token_out_of_reach_gets_a_merge_and_no_second_id():
    old = by_hand(["b c", "a b", "ab c", "abc d"])
    new = old.extended(["abcde"] * 2 + ["abc"], old.vocab_size + 1)
    assert new.merges[4:] == [(b"a", b"bc"), (b"abcd", b"e")]
    assert new.encode("abc") == [old.token_id("abc")]


@engines
def test_bytes_that_the_text_needs_are_added(engine):
    old = by_hand(["a b"], bytes_=[b"a", b"b"], engine=engine)
    new = old.extended("abcabc", 5)
    assert list(new.vocab.values()) == [b"a", b"b", b"ab", b"c", b"abc"]
    assert new.old_ids(old) == {3: [], 4: []}
    with pytest.raises(ValueError, match="at least 5, for the old tokens and the bytes"):
        old.extended("abcd", 4)


def test_special_tokens_need_no_text(english):
    new = english.extended(special_tokens=["<pad>"])
    assert new.encode("<pad><s>", ordinary=False) == [700, 699]
    assert new == english.extended([], 701, special_tokens=["<pad>"])
    assert english.extended(special_tokens={"<pad>": 800}).max_id == 800


def test_extending_stops_by_the_rules_of_training():
    old = by_hand(["a a"])
    assert old.extended("a" * 64, 300, target_ratio=8).vocab_size == 259
    assert old.extended("a" * 64, 300, min_frequency=15).vocab_size == 259
    with pytest.warns(UserWarning, match="has 259 tokens, not 300") as caught:
        old.extended("a" * 64, 300, max_token_bytes=8)
    assert caught[0].filename == __file__


@kinds
def test_pruning_keeps_what_is_needed_and_beats_truncation(english, kind):
    old = kind(english)
    new = old.pruned(CODE, 450)
    ids = new.id_map(old)
    assert list(ids.values()) == list(new.vocab) == list(range(450))
    assert all(old.vocab[i] == new.vocab[j] for i, j in ids.items())
    assert set(new.vocab.values()) > {*BYTE_TOKENS, b"<s>"}
    assert {ids[i] for i in reached(old) if i in ids} <= reached(new)
    assert new.count(CODE) < old.truncated(450).count(CODE)
    assert Tokenizer._of(old._model, "compiled").pruned(iter([CODE]), 450, workers=2) == new
    assert old.pruned(CODE, 257).merges == []


@given(tiny_texts, tiny_texts)
def test_unused_tokens_go_first_and_change_no_encoding(trained_on, text):
    old = bpe_nb.train(trained_on, 280)
    needed = {old.vocab[i] for i in old.encode(text)}
    for left, right in reversed(old.merges):
        needed |= {left, right} if left + right in needed else set()
    new = old.pruned(text, len(needed | set(BYTE_TOKENS)))
    assert new.encode(text) == [new.id_map(old)[i] for i in old.encode(text)]


def test_parts_inherit_the_uses_of_a_pruned_token():
    old = by_hand(["a b", "ab c", "ab d", "x y"])
    assert old.pruned(["abc", "abd"] * 2 + ["xy"] * 3, 257).merges == [(b"a", b"b")]


def test_a_merge_that_never_fires_holds_no_token_back():
    old = by_hand(["a b", "b c", "ab c", "a bc"])
    assert old.pruned("abc", 258).merges == [(b"a", b"b"), (b"ab", b"c")]


def test_pruning_on_no_text_is_an_error(english):
    with pytest.raises(ValueError, match="the text is empty"):
        english.pruned([], 400)


def unread():
    raise AssertionError("the text was read before the request was checked")
    yield


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda old: old.truncated(256), ValueError, "at least 257"),
        (lambda old: old.truncated(701), ValueError, "extend it instead"),
        (lambda old: old.truncated(300.0), TypeError, "whole number"),
        (lambda old: old.pruned(unread(), 100), ValueError, "at least 257"),
        (lambda old: old.pruned(unread(), 701), ValueError, "extend it instead"),
        (lambda old: old.pruned(5, 300), TypeError, "expected a text"),
        (lambda old: old.extended(unread(), 699), ValueError, "at least 700"),
        (lambda old: old.extended(unread(), 700, special_tokens=["<x>"]), ValueError, "at least 701"),
        (lambda old: old.extended(unread(), 800, tie_break="first"), ValueError, "unknown tie_break"),
        (lambda old: old.extended("text"), TypeError, "needs the vocab_size"),
        (lambda old: old.extended(special_tokens="<x>"), TypeError, "must be a list"),
        (lambda old: old.extended(special_tokens={"<x>": 5}), ValueError, "cannot have id 5"),
        (lambda old: old.extended(special_tokens={"<s>": 900}), ValueError, "already has id 699"),
        (lambda old: old.id_map(old.vocab), TypeError, "must be the Tokenizer"),
    ],
)
def test_impossible_requests_are_refused_at_once(english, call, error, message):
    with pytest.raises(error, match=message):
        call(english)


RESHAPES = {
    "truncated": lambda old: old.truncated(old.vocab_size * 2 // 3),
    "pruned": lambda old: old.pruned(CODE, old.vocab_size * 2 // 3),
    "extended": lambda old: old.extended(CODE, old.vocab_size + 200, special_tokens=["<sep>"]),
}


def assert_travels(new, folder):
    "Saving, the Hugging Face export and the curve all agree with `encode`."
    tokenizers, text = pytest.importorskip("tokenizers"), f"{CODE[:3000]}<s>{PROSE[:3000]}<sep> né 文"
    new.save(folder / "model.json")
    assert bpe_nb.load(folder / "model.json") == new
    new.export(folder / "hf", "huggingface")
    theirs = tokenizers.Tokenizer.from_file(str(folder / "hf" / "tokenizer.json"))
    assert theirs.encode(text, add_special_tokens=False).ids == new.encode(text, ordinary=False)
    curve = bpe_nb.compression_curve(new, text)
    for size in (new.vocab_size, new.vocab_size - 100):
        assert curve.ratio_at(size) == len(text.encode()) / new.truncated(size).count(text, ordinary=False)


@kinds
@pytest.mark.parametrize("reshape", RESHAPES)
def test_results_are_saved_exported_and_charted(english, kind, reshape, tmp_path):
    assert_travels(RESHAPES[reshape](kind(english)), tmp_path)


@pytest.mark.parametrize("reshape", ["pruned", "extended"])
def test_roberta(reshape, tmp_path):
    old = bpe_nb.load(hub_file("FacebookAI/roberta-base"), engine="plain")
    new = RESHAPES[reshape](old)
    assert new.encode("", template=True) == [0, 2]
    assert all(new.vocab[j] == old.vocab[i] for i, j in new.id_map(old).items())
    assert_travels(new, tmp_path)


@pytest.mark.parametrize("reshape", RESHAPES)
def test_results_go_to_tiktoken(english, reshape):
    pytest.importorskip("tiktoken")
    new = RESHAPES[reshape](english)
    assert new.to_tiktoken().encode_ordinary(CODE + PROSE) == new.encode_ordinary(CODE + PROSE)


@pytest.fixture
def folder(english, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    english.save("old.json")
    (tmp_path / "a.txt").write_bytes(CODE.encode())
    return tmp_path


def test_commands_do_what_the_methods_do(english, folder):
    def written(line, table):
        assert main([*line.split(), "ids.json", "-o", "new.json"]) == 0
        new, ids = bpe_nb.load("new.json"), json.loads((folder / "ids.json").read_text())
        assert {int(key): value for key, value in ids.items()} == table(new, english)
        return new

    extended = english.extended(CODE, 800, special_tokens=["<x>"], tie_break="smallest")
    line = "extend old.json a.txt --vocab-size 800 --special <x> --tie-break smallest --old-ids"
    assert written(line, Tokenizer.old_ids) == extended
    assert written("extend old.json --special <x> --old-ids", Tokenizer.old_ids).vocab_size == 701
    assert written("prune old.json a.txt --vocab-size 400 --id-map", Tokenizer.id_map) == english.pruned(
        CODE, 400
    )
    assert written("truncate old.json --vocab-size 400 --id-map", Tokenizer.id_map) == english.truncated(400)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("extend old.json a.txt -o new.json", "--vocab-size"),
        ("extend old.json a.txt --vocab-size 300 -o new.json", "at least 700"),
        ("extend old.json b.txt --vocab-size 800 -o new.json", "b.txt"),
        ("extend old.json empty.txt --vocab-size 800 -o new.json", "empty.txt: empty"),
        ("prune old.json empty.txt --vocab-size 300 -o new.json", "empty.txt: empty"),
        ("prune old.json a.counts --vocab-size 300 -o new.json", "a.counts"),
        ("prune old.json a.txt --vocab-size 10 -o new.json", "at least 257"),
        ("prune old.json a.txt --vocab-size 300 --id-map a.txt -o new.json", "is an input"),
        ("truncate old.json --vocab-size 300 -o old.json", "is an input"),
        ("truncate old.json --vocab-size 300 --id-map ./new.json -o new.json", "a file of its own"),
        ("truncate old.json --vocab-size 300 --id-map no/ids.json -o new.json", "Cannot be written"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(folder, command, line, message):
    (folder / "empty.txt").touch()
    bpe_nb.count_files("a.txt").save("a.counts")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    (error,) = command(line, status=None)[1].splitlines()
    assert command.status != 0
    assert message in error
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
