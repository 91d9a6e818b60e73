"""Making a token special, treating one as ordinary text, and leaving them out in decoding."""

import inspect
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from pipelines import with_steps
from small import TEXT, TOKENIZER

import bpe_nb
from bpe_nb import Tokenizer

pytestmark = [pytest.mark.usefixtures("small_files"), pytest.mark.filterwarnings("error::UserWarning")]


T = bpe_nb.train("low lower lowest <s", 265, special_tokens=["<s>"], engine="plain")
PIECES = bpe_nb.train("low lower lowest <>", 275, alphabet="characters", engine="plain")
texts = st.lists(st.sampled_from(["<s>", "<", "s>", "low", " ", "é", "\n"]), max_size=12).map("".join)


@pytest.mark.parametrize("token", ["low", "w"])
def test_an_ordinary_token_cannot_be_made_special(token):
    for make in (
        lambda: TOKENIZER.extended(special_tokens=[token]),
        lambda: bpe_nb.load("m.json", special_tokens=[token]),
        lambda: Tokenizer(TOKENIZER.vocab, TOKENIZER.merges, [token]),
    ):
        with pytest.raises(ValueError, match="is an ordinary token, so it cannot be a special one"):
            make()
    trained = bpe_nb.train(TEXT, 265, special_tokens=[token])
    assert trained.special_tokens[token] not in trained.encode_ordinary(TEXT)


def test_an_added_token_becomes_special_alike_in_load_and_extended():
    added = Tokenizer._of(with_steps(TOKENIZER._model, special={}, added={"<s>": 269}))
    added.save("added.json")
    assert (
        added.extended(special_tokens=["<s>"])
        == bpe_nb.load("added.json", special_tokens=["<s>"])
        == TOKENIZER
    )


def test_every_method_that_encodes_takes_ordinary():
    methods = {name for name in vars(Tokenizer) if name.startswith("encode")}
    for name in methods - {"encode_ordinary", "encode_chat"} | {"count", "offsets", "cut", "chunks"}:
        assert "ordinary" in inspect.signature(getattr(Tokenizer, name)).parameters


@given(texts, st.sampled_from([T, PIECES]), st.sampled_from(["plain", "compiled"]))
def test_ordinary_is_encode_ordinary_everywhere(text, tokenizer, engine):
    ids, ours = tokenizer.encode_ordinary(text), bpe_nb.load(tokenizer, engine=engine)
    assert ours.encode(text, ordinary=True) == list(ours.encode_iterable(list(text), ordinary=True)) == ids
    assert ours.count(text, ordinary=True) == len(ids)
    spans = ours.offsets(text, "byte", ordinary=True)
    assert len(spans) == len(ids) and b"".join(text.encode()[a:b] for a, b in spans) == text.encode()
    parts = ours.chunks(text, 3, ordinary=True)
    assert "".join(parts) == text and all(len(ours.encode_ordinary(part)) <= 3 for part in parts)
    assert ours.cut(text, 3, ordinary=True) == "".join(parts[:1])


def test_a_long_text_is_counted_as_ordinary_too():
    assert T.count("low<s>" * 2000, ordinary=True) == len(T.encode_ordinary("low<s>" * 2000))


@pytest.mark.parametrize("shard_bytes", [100, 150, 10**6])
def test_ordinary_text_is_not_cut_where_a_special_token_would_start(shard_bytes):
    tokens = [*(bytes([byte]) for byte in range(256)), b".<"]
    tokenizer = Tokenizer(dict(enumerate(tokens)), [(b".", b"<")], ["<|endoftext|>"])
    Path("a.txt").write_text(("a" * 50 + ".<|endoftext|>") * 20)
    assert tokenizer.encode_files("a.txt", "tokens", ordinary=True, shard_bytes=shard_bytes).n_ids == 1260


@pytest.mark.parametrize("tokenizer", [T, PIECES])
def test_skipping_special_tokens_as_tokenizers_does(tokenizer, tmp_path):
    tokenizer.export(tmp_path, "huggingface")
    theirs = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))

    @given(texts)
    def check(text):
        expected, stream = (
            theirs.decode(ids := tokenizer.encode(text, ordinary=False)),
            tokenizer.decoder(skip_special=True),
        )
        for form in (ids, iter(ids), np.array(ids, np.uint16)):
            assert tokenizer.decode(form, skip_special=True) == expected
        assert "".join(map(stream.feed, ids)) + stream.flush() == expected

    check()
    with pytest.raises(ValueError, match="id 999"):
        tokenizer.decode([1, 999], skip_special=True)
