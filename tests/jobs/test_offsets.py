"""Offsets, token budgets and the streaming decoder."""

import json
from functools import cache
from itertools import accumulate, pairwise

import numpy as np
import pytest
import semchunk
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from pipelines import with_steps
from published import awkward_texts, real_texts

import bpe_nb
from bpe_nb._basics.utf8 import to_bytes
from bpe_nb._formats.huggingface import tokenizer_json

SPECIAL = "<|a rather long special token, to straddle a window|>"
pieces = st.sampled_from([*"ab \n€😀é", "\ud83d", "\ude00", " the", "e\u0301", SPECIAL])
texts = st.lists(pieces, max_size=60).map("".join)


@cache
def trained(pattern="gpt2"):
    corpus = [text[:500] for text in real_texts()]
    return bpe_nb.train(corpus, 700, special_tokens=[SPECIAL], pattern=pattern, engine="plain")


def test_character_offsets_are_those_of_tokenizers():
    ours = trained()
    theirs = tokenizers.Tokenizer.from_str(json.dumps(tokenizer_json(ours._model)))
    for text in real_texts() + awkward_texts(300, [SPECIAL]):
        assert ours.offsets(text, ordinary=False) == theirs.encode(text).offsets


@given(texts | st.binary())
def test_byte_offsets_tile_the_text(text):
    tokens, data = [trained().token(id_) for id_ in trained().encode(text, ordinary=False)], to_bytes(text)
    assert [data[start:end] for start, end in trained().offsets(text, "byte", ordinary=False)] == tokens
    assert [end for _, end in trained().offsets(text, "byte", ordinary=False)] == list(
        accumulate(map(len, tokens))
    )


@given(texts)
def test_character_offsets_hold_their_tokens(text):
    for id_, (start, end) in zip(
        trained().encode(text, ordinary=False), trained().offsets(text, ordinary=False), strict=True
    ):
        assert trained().token(id_) in to_bytes(text[start:end])


@pytest.mark.parametrize("pattern", ["gpt2", "cl100k", None])
@given(text=texts | st.binary(max_size=200), budget=st.integers(4, 20))
def test_chunks_join_up_and_fit(pattern, text, budget):
    tokenizer = trained(pattern)
    chunks = tokenizer.chunks(text, budget, ordinary=False)
    assert text[:0].join(chunks) == text
    assert b"".join(map(to_bytes, chunks)) == to_bytes(text)  # no character was cut in two
    assert all(0 < tokenizer.count(chunk, ordinary=False) <= budget for chunk in chunks)
    assert sum(tokenizer.encode(chunk, ordinary=False).count(699) for chunk in chunks) == tokenizer.encode(
        text, ordinary=False
    ).count(699)
    assert tokenizer.cut(text, budget, ordinary=False) == (chunks[0] if chunks else text)


@pytest.mark.parametrize("pattern", ["gpt2", "cl100k", None])
@given(text=texts | st.binary(max_size=200), budget=st.integers(0, 20))
def test_the_kept_end_is_whole_characters_that_fit(pattern, text, budget):
    tokenizer = trained(pattern)
    end = tokenizer.cut(text, budget, keep="end", ordinary=False)
    start = text[: len(text) - len(end)]
    assert start + end == text
    assert to_bytes(start) + to_bytes(end) == to_bytes(text)
    assert tokenizer.count(end, ordinary=False) <= budget
    assert (end == text) == (tokenizer.count(text, ordinary=False) <= budget)
    assert sum(
        tokenizer.encode(part, ordinary=False).count(699) for part in (start, end)
    ) == tokenizer.encode(text, ordinary=False).count(699)


def test_the_kept_end_uses_its_budget():
    text = real_texts()[0]
    ids = trained().encode(text)
    for budget in (1, 7, 100, 1000, len(ids), 10**30):
        assert trained().cut(text, budget, keep="end") == trained().decode(ids[-budget:])


@pytest.mark.parametrize("form", [list, np.array, iter])
def test_unknown_ids_can_be_skipped(form):
    ids = [226, 700, 130, -100, 172, 699, 2**40]
    assert trained().decode(form(ids), skip_unknown=True) == "€" + SPECIAL
    assert trained().decode_bytes(form(ids), skip_unknown=True, skip_special=True) == "€".encode()
    decoder = trained().decoder(skip_unknown=True)
    assert [decoder.feed(id_) for id_ in form(ids)] == ["", "", "", "", "€", SPECIAL, ""]
    with pytest.raises((TypeError, ValueError), match=r"1\.5"):
        trained().decode([1.5], skip_unknown=True)


def test_a_cut_uses_its_budget():
    text = real_texts()[0]
    ids = trained().encode(text)
    for budget in (0, 1, 7, 100, 1000, len(ids), 10**30):
        assert trained().cut(text, budget) == trained().decode(ids[:budget])


@pytest.mark.parametrize(
    "text", ["gt" * 8000, " " * 16_000, "a" + "\u0301\u0323" * 4000], ids=["word", "spaces", "accents"]
)
def test_chunking_encodes_each_byte_a_bounded_number_of_times(text, monkeypatch):
    tokenizer = bpe_nb.Tokenizer._of(with_steps(trained()._model, normal_form="NFC"), "plain")
    seen, encode = [], type(tokenizer._encoder).encode
    monkeypatch.setattr(
        type(tokenizer._encoder),
        "encode",
        lambda self, data, *rest: seen.append(len(data)) or encode(self, data, *rest),
    )
    chunks = tokenizer.chunks(text, 40)
    assert "".join(chunks) == text
    assert len(text) < sum(seen) < 50 * len(text.encode())


@given(st.lists(st.lists(st.integers(0, 699) | st.sampled_from("€😀".encode()), max_size=3)))
def test_a_stream_decodes_as_the_whole_does(batches):
    decoder = trained().decoder()
    shown = [decoder.feed(np.uint16(batch[0]) if len(batch) == 1 else batch) for batch in batches]
    assert "".join(shown) + decoder.flush() == trained().decode([id_ for batch in batches for id_ in batch])


def test_an_unknown_id_leaves_the_stream_as_it_was():
    decoder = trained().decoder()
    assert decoder.feed([226, 130]) == ""
    with pytest.raises(ValueError, match="9999"):
        decoder.feed([172, 9999])
    assert decoder.feed(172) == "€"


def test_bad_arguments():
    for call, error, message in [
        (lambda: trained().offsets("a", "word"), ValueError, "'char' or 'byte'"),
        (lambda: trained().cut("a", -1), ValueError, "at least 0"),
        (lambda: trained().cut("a", 1, keep="middle"), ValueError, "'start' or 'end'"),
        (lambda: trained().chunks("a", 0), ValueError, "at least 1"),
        (lambda: trained().cut("a", 1.5), TypeError, "whole number"),
        (lambda: trained().cut(None, 1), TypeError, "NoneType"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_semchunk_makes_overlapping_chunks_that_end_at_sentences():
    tokenizer = bpe_nb.train("low lower lowest <s", 265, special_tokens=["<s>"], engine="plain")
    text = " ".join(f"The low <s> number {i} is {'lower ' * (i % 4)}still." for i in range(60))
    chunker = semchunk.chunkerify(lambda part: tokenizer.count(part, ordinary=True), chunk_size=200)
    parts, places = chunker(text, overlap=0.25, offsets=True)
    assert [text[start:end] for start, end in places] == parts and (places[0][0], places[-1][1]) == (
        0,
        len(text),
    )
    assert all(part.endswith(".") and len(tokenizer.encode_ordinary(part)) <= 200 for part in parts)
    assert len(parts) > 5 and all(start < end for (_, end), (start, _) in pairwise(places))
