"""The book's code gives other people's results, and the library gives the book's."""

import json

import pytest
import tiktoken
from hypothesis import given
from hypothesis import strategies as st

import bpe_nb
from bpe_nb import display, samples
from bpe_nb.stages import GPT2_PATTERN, SmallTokenizer, count_words, train

FRAGMENTS = [*"abst é中ि1 \t\n'.🐈", "'s", "  ", "aaa", "<s>", "<s>>"]
SPECIAL = ["<s>", "<s>>"]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=40).map("".join)


@pytest.mark.filterwarnings("ignore:the text ran out")
@pytest.mark.parametrize("engine", ["plain", "compiled"])
@pytest.mark.parametrize("pattern", [GPT2_PATTERN, r"\p{L}+", r"a*", r"(a)(b)?"], ids=range(4))
@given(training=texts, text=texts, n_merges=st.integers(0, 30))
def test_the_library_equals_the_book(engine, pattern, training, text, n_merges):
    training = "ab" + training
    small = SmallTokenizer(train(count_words(training, pattern, SPECIAL), 256 + n_merges), SPECIAL, pattern)
    large = bpe_nb.train(training, 258 + n_merges, pattern=pattern, special_tokens=SPECIAL, engine=engine)
    assert (list(large.merges), large.vocab) == (small.merges, small.vocab)
    for sample in (training, text):
        assert large.encode(sample, ordinary=False) == (ids := small.encode(sample))
        assert large.encode_ordinary(sample) == small.encode_ordinary(sample)
        assert small.decode(ids) == sample
        assert small.decode(ids[::2]) == large.decode(ids[::2])


def test_real_text_gets_the_librarys_merges_and_tiktokens_ids():
    training, held_out = samples.hold_out(samples.prose()[:15_000] + samples.parallel(["ru"])["ru"][:5000])
    small = SmallTokenizer(train(count_words(training), 500))
    assert small.merges == list(bpe_nb.train(training, 500, pattern="gpt2").merges)
    theirs = tiktoken.Encoding("book", pat_str=GPT2_PATTERN, mergeable_ranks=small.ids, special_tokens={})
    assert small.encode(held_out) == theirs.encode_ordinary(held_out)


def test_the_cs336_reference_merges(reference):
    shown = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    hidden = sorted(set(range(256)) - set(shown))
    byte_of = {chr(byte): byte for byte in shown} | {chr(256 + i): byte for i, byte in enumerate(hidden)}

    def unspell(token):
        return bytes(byte_of[char] for char in token)

    text, special = (reference / "corpus.en").read_bytes().decode(), ["<|endoftext|>"]
    small = SmallTokenizer(train(count_words(text, special_tokens=special), 499), special)
    lines = (reference / "train-bpe-reference-merges.txt").read_text("utf-8").splitlines()
    assert small.merges == [tuple(map(unspell, line.split())) for line in lines]
    tokens = json.loads((reference / "train-bpe-reference-vocab.json").read_bytes())
    assert set(small.vocab.values()) == set(map(unspell, tokens))


def test_the_books_tokenizer_and_its_merges_can_be_drawn():
    small = SmallTokenizer(train(count_words("low low lower"), 258), ["<s>"])
    assert display.tokens(small, "low<s>", ids=True).text == "low[257] <s>[258]"
    assert display.tree(small.merges, "low") == display.tree(small, 257)
    assert display.tokens([], "ab").text == "a b"
