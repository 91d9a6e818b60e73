"""Copies of a text land on one side, wherever they stand."""

import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpe_nb._text.documents import Documents
from bpe_nb._text.holding_out import passages_of, tenth_held_out
from bpe_nb._text.ranges import BREAKS, Breaks


def sides_of(texts, size):
    return [
        [data for data, _ in side.chunks()] for side in tenth_held_out(Documents.of(texts), Breaks(), size)
    ]


@given(st.text("ab \n猫", max_size=300), st.integers(2, 9))
def test_passages_are_the_whole_text_in_whole_characters(text, size):
    assert "".join(passage.decode() for passage in passages_of(text.encode(), size, Breaks())) == text


def test_copies_of_a_document_are_on_one_side():
    pages = [f"page {number}" for number in range(300)]
    training, held_out = sides_of(pages + pages[::-1], 100)
    assert not {*training} & {*held_out} and 30 < len(held_out) < 90


@pytest.mark.parametrize("joint", [b"\n\n", b"\n"])
def test_a_long_stretch_that_one_document_repeats_is_on_one_side_but_for_its_edges(joint):
    rng = random.Random(0)
    stretch = joint.join(rng.randbytes(rng.randint(10, 200)).hex().encode() for _ in range(6000))
    sides = sides_of([b"A title" + joint + stretch + joint + b"Again" + joint + stretch], 1000)
    training, held_out = ({*b"".join(side).split()} for side in sides)
    assert 400 < len(held_out) < 800 and len(training & held_out) < 0.05 * len(held_out)


@given(st.text("a \n\r猫", max_size=40))
def test_breaks_are_where_their_regexes_find_them(text):
    data = text.encode()
    regexes = [rb"\n\r?\n(?![\r\n])", rb"\n", rb"(?= )", rb"(?=[^\x80-\xbf])"]
    for find, regex in zip(BREAKS, regexes, strict=True):
        assert find(data).tolist() == [found.end() for found in re.finditer(regex, data)]
