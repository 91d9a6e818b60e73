"""Pictures show what the encoder does, and show any text as text."""

import re
from dataclasses import replace

import pytest
from bs4 import BeautifulSoup
from hypothesis import given, settings
from hypothesis import strategies as st

import bpe_nb
from bpe_nb import classic, display

HOSTILE = [
    "<script>x</script>",
    '"><img src=x>',
    "$x$",
    "`",
    "{{<a>}}",
    "\x1b[2J",
    "\x9b",
    "\u202e",
    "\r",
    "&lt;",
]
PIECES = [*HOSTILE, "low", " low", "est", " ", "\n", "_", "€", "של", "<|end|>"]
TEXT = " ".join(PIECES * 3)
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


def whole_words():
    vocab = {**{byte: bytes([byte]) for byte in range(256)}, 256: b"lo", 257: b" low"}
    model = bpe_nb.Tokenizer(vocab, [(b"l", b"o")])._model
    return bpe_nb.Tokenizer._of(replace(model, whole_words=True), "plain")


KINDS = {
    "bytes": lambda: bpe_nb.train(TEXT, 280, special_tokens=["<|end|>", *HOSTILE[:2]], pattern=r"[^ <$]+"),
    "no pattern": lambda: bpe_nb.train(TEXT, 330, pattern=None),
    "superwords": lambda: bpe_nb.train("low low low est low est low\n" * 5, 266, superwords_from=262),
    "whole words": whole_words,
    "classic": lambda: classic.train(TEXT, 40, end_of_word="</w>"),
}


@pytest.fixture(scope="module", params=KINDS)
def tokenizer(request):
    return KINDS[request.param]()


@given(texts)
def test_the_replay_ends_at_the_encoding(tokenizer, text):
    page = BeautifulSoup(display.replay(tokenizer, text).html, "html.parser")
    last_row = [code["title"] for code in page("tr")[-1]("code")]
    options = {"ordinary": False} if isinstance(tokenizer, bpe_nb.Tokenizer) else {}
    assert last_row == [f"id {token_id}" for token_id in tokenizer.encode(text, **options)]
    step = int(page.input["max"])
    shown = [
        span["data-text"] for span in page.select(".bpe-slider div>span") if int(span["data-until"]) > step
    ]
    assert shown == [code.text for code in page("tr")[-1]("code")]


@given(texts)
@settings(max_examples=20)
def test_text_stays_text(tokenizer, text):
    for picture in [
        display.tokens(tokenizer, text),
        display.tokens([text]),
        display.side_by_side({text: tokenizer}, text),
        display.tree(tokenizer, text),
        display.replay(tokenizer, text),
        display.summary(tokenizer),
    ]:
        tags = {tag.name for tag in BeautifulSoup(picture.html, "html.parser")()}
        assert tags <= {"div", "table", "tr", "td", "code", "b", "u", "br", "small", "span", "input", "style"}
        assert not re.search(r"[$`\x1b\u202e]|\{\{", picture.html)
        assert re.sub("[\n\u200e]", "", picture.text).isprintable()
        assert re.sub(r"\x1b\[[0-9;]+m", "", picture.ansi) == picture.text


def test_every_token_has_a_tree_with_itself_on_top(tokenizer):
    for token_id in range(len(tokenizer.vocab)):
        top = BeautifulSoup(display.tree(tokenizer, token_id).html, "html.parser").tr
        assert [cell["title"] for cell in top("td")] == [f"id {token_id}"]


def test_a_notebook_shows_the_summary(tokenizer):
    assert tokenizer._repr_html_() == display.summary(tokenizer).html


def test_a_tree_deeper_than_the_recursion_limit():
    tokens = [b"b" + b"a" * n for n in range(1000)]
    vocab = dict(enumerate([*(bytes([byte]) for byte in range(256)), *tokens[1:]]))
    tokenizer = bpe_nb.Tokenizer(vocab, [(token, b"a") for token in tokens[:-1]])
    assert len(display.tree(tokenizer, tokens[-1]).text.splitlines()) == 1999
