"""Superwords: the pattern, the two stages, the sample, and everything that must work on the result."""

from itertools import islice, pairwise, repeat

import numpy as np
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st
from published import awkward_texts, real_texts
from test_vocabulary import CODE, PROSE, assert_travels, engines, reached, unread

import bpe_nb
from bpe_nb import Tokenizer
from bpe_nb._engine.plain_trainer import TIE_BREAKS
from bpe_nb._text.patterns import cut_words, regex_of
from bpe_nb._text.plans import may_cut
from bpe_nb._vocabulary import superwords

pytestmark = pytest.mark.filterwarnings("ignore:the text ran out of pairs")

DOCUMENTS = PROSE.split("\n\n")
OPTIONS = {"special_tokens": ["<s>"], "superwords_from": 500}


@pytest.fixture(scope="module")
def tokenizer():
    return bpe_nb.train([PROSE, CODE], 800, **OPTIONS, engine="plain")


def phrases(text):
    return [word.decode() for word in cut_words(text.encode(), regex_of("superword"))]


@given(st.text("ab1é文\u0301 \t\n\r.,!?;'\"-]\\。’\xa0😀\0", min_size=1, max_size=30))
def test_a_phrase_ends_where_a_letter_meets_a_stop(text):
    stops = "\n\r.,!?。’\xa0😀\0"
    cuts = [i for i in range(1, len(text)) if text[i - 1] in "ab1é文\u0301" and text[i] in stops]
    assert regex.findall(regex_of("superword"), text) == [
        text[i:j] for i, j in pairwise([0, *cuts, len(text)])
    ]
    assert all(may_cut("superword", text[i - 1], text[i]) for i in cuts)


@pytest.mark.parametrize("unit", ["a", " ", "a ", "ab - "])
def test_one_enormous_phrase_does_not_overflow_the_regex_engine(unit):
    assert len(phrases(unit * 2_500_000)) == 1


@pytest.mark.parametrize("pattern", ["gpt2", "o200k", r"\w+"])
def test_it_is_ordinary_up_to_the_start(pattern):
    new = bpe_nb.train(PROSE, 700, pattern=pattern, **OPTIONS)
    for size in (400, 500):
        assert new.truncated(size) == bpe_nb.train(PROSE, size, pattern=pattern, special_tokens=["<s>"])
    assert new.truncated(600) == bpe_nb.train(PROSE, 600, pattern=pattern, **OPTIONS)
    assert new.special_tokens == {"<s>": 699}
    assert [new.vocab[256 + i] for i in range(443)] == list(map(b"".join, new.merges))
    assert reached(new) == set(range(699))
    assert any(regex.search(rb"\w \w", token) for token in new.vocab.values())


def test_starting_at_the_end_changes_nothing():
    assert bpe_nb.train(PROSE, 400, superwords_from=400) == bpe_nb.train(PROSE, 400)


@pytest.mark.parametrize("tie_break", TIE_BREAKS)
def test_extending_a_cut_gives_the_uncut_superwords(tie_break):
    whole = bpe_nb.train(PROSE, 700, tie_break=tie_break, superwords_from=500)
    assert whole.truncated(550).extended(PROSE, 700, tie_break=tie_break) == whole


@pytest.mark.parametrize("budget", [4000, 1 << 20])
def test_one_answer_whatever_the_order_engine_or_source(budget, monkeypatch, tmp_path, command):
    monkeypatch.setattr(superwords, "SAMPLE_BYTES", budget)
    wanted, path = bpe_nb.train(DOCUMENTS, 700, **OPTIONS, seed=1, engine="plain"), tmp_path / "a.txt"
    assert bpe_nb.train(reversed(DOCUMENTS), 700, **OPTIONS, seed=1, engine="compiled", workers=2) == wanted
    path.write_bytes("<s>".join(sorted(DOCUMENTS)).encode())
    assert bpe_nb.train_files(path, 700, **OPTIONS, seed=1) == wanted
    assert bpe_nb.train_files(bpe_nb.Corpus(path, seed=1), 700, **OPTIONS) == wanted
    line = "train --vocab-size 700 --special <s> --superwords-from 500 --seed 1 -o"
    command([*line.split(), str(tmp_path / "model.json")], stdin=path.read_bytes())
    assert bpe_nb.load(tmp_path / "model.json") == wanted
    assert (bpe_nb.train(DOCUMENTS, 700, **OPTIONS, seed=2) == wanted) == (budget > len(PROSE))


def test_a_special_token_never_gets_into_a_sample(monkeypatch):
    monkeypatch.setattr(superwords, "SAMPLE_BYTES", 500)
    text = "".join(f"to be {i}<# # #>" for i in range(300))
    new = bpe_nb.train(text, 400, special_tokens=["<# # #>"], superwords_from=260)
    assert b"to be" in new.vocab.values()
    assert not any(b"#" in left + right for left, right in new.merges)


@pytest.mark.parametrize(("ratio", "crosses"), [(1.5, False), (3.0, True)])
def test_a_target_ratio_stops_either_stage(ratio, crosses):
    text = "<s>".join(DOCUMENTS)
    new = bpe_nb.train(text, 2000, target_ratio=ratio, **OPTIONS)
    before = new.truncated(new.vocab_size - 1)
    assert (
        len(text.encode()) / before.count(text, ordinary=False)
        < ratio
        <= len(text.encode()) / new.count(text, ordinary=False)
    )
    assert (new.pattern == "superword") == crosses


def test_running_out_of_words_starts_superwords_early_and_warns_once():
    with pytest.warns(UserWarning, match="has 260 tokens, not 400") as caught:
        assert bpe_nb.train("to be", 400, superwords_from=300).encode("to be") == [259]
    assert [warning.filename for warning in caught] == [__file__]


def test_the_length_cap_holds_for_superwords():
    new = bpe_nb.train(PROSE, 700, max_token_bytes=6, superwords_from=400)
    assert max(map(len, new.vocab.values())) == 6


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"superwords_from": 256, "special_tokens": ["<s>"]}, ValueError, "at least 257"),
        ({"superwords_from": 401}, ValueError, "at most vocab_size"),
        ({"superwords_from": 0.75}, TypeError, "whole number"),
        ({"superwords_from": 300, "pattern": None}, ValueError, "need words"),
        ({"superwords_from": 300, "seed": "x"}, TypeError, "seed must be"),
    ],
)
def test_impossible_requests_are_refused_at_once(options, error, message):
    with pytest.raises(error, match=message):
        bpe_nb.train(unread(), 400, **options)


@engines
@given(
    st.lists(st.sampled_from(["of", " the", " ", "\n", ".", ",", "<s", ">", " is", "文", " a"]), max_size=40)
)
def test_a_stream_has_the_ids_of_its_whole(tokenizer, engine, chunks):
    streamed = Tokenizer._of(tokenizer._model, engine).encode_iterable(chunks, ordinary=False)
    assert list(streamed) == tokenizer.encode("".join(chunks), ordinary=False)


@pytest.mark.parametrize("part", ["It is so. ", "是的，", "of the value of an object ", '{"a": "b"}\n'])
def test_an_endless_line_is_encoded_as_it_comes(tokenizer, part):
    def parts():
        yield from repeat(part, 100)
        yield from unread()

    assert list(islice(tokenizer.encode_iterable(parts()), 50)) == tokenizer.encode(part * 100)[:50]


def test_a_file_of_several_blocks_has_the_ids_of_its_whole(tokenizer, tmp_path):
    compiled, text = Tokenizer._of(tokenizer._model, "compiled"), " ".join(regex.findall(r"\w+", PROSE)) * 250
    (tmp_path / "a.txt").write_bytes(text.encode())
    compiled.encode_file(tmp_path / "a.txt", tmp_path / "a.npy")
    assert np.load(tmp_path / "a.npy").tolist() == compiled._encoder.encode(text.encode())


def test_engines_and_other_libraries_agree(tokenizer, tmp_path):
    tokenizers, _ = pytest.importorskip("tokenizers"), pytest.importorskip("tiktoken")
    tokenizer.export(tmp_path, "huggingface")
    theirs, tiktoken = (
        tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")),
        tokenizer.to_tiktoken(),
    )
    compiled, back = Tokenizer._of(tokenizer._model, "compiled"), bpe_nb.load(tmp_path)
    assert back.pattern == "superword"
    for text in [*real_texts(), *awkward_texts(200, ["<s>"])]:
        ids = tokenizer.encode(text, ordinary=False)
        assert (
            ids
            == compiled.encode(text, ordinary=False)
            == back.encode(text, ordinary=False)
            == theirs.encode(text).ids
        )
        assert ids == tiktoken.encode(text, allowed_special="all")


@pytest.mark.parametrize(
    "reshape", [lambda old: old, lambda old: old.pruned(CODE, 600)], ids=["whole", "pruned"]
)
def test_results_are_saved_exported_and_charted(tokenizer, reshape, tmp_path):
    assert_travels(reshape(tokenizer), tmp_path)


def test_the_curve_is_exact_on_both_sides_of_the_start(tokenizer):
    curve = bpe_nb.compression_curve(tokenizer, CODE)
    for size in (499, 500, 501):
        assert curve.ratio_at(size) == len(CODE.encode()) / tokenizer.truncated(size).count(CODE)


def test_pruning_every_superword_restores_the_pattern(tokenizer):
    assert tokenizer.pruned(PROSE, 257).pattern == "o200k"
