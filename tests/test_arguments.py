"""What the functions take as arguments. Functions that do the same job take the same values."""

import os
from pathlib import Path

import numpy as np
import pytest
from small import TEXT, TOKENIZER

import bpe_nb
from bpe_nb import Corpus, Tokenizer, classic

pytestmark = [pytest.mark.usefixtures("small_files"), pytest.mark.filterwarnings("error::UserWarning")]


def test_twins_take_the_same_values(command):
    assert bpe_nb.train(TEXT, 260, seed=None) == bpe_nb.train_files("a.txt", 260, seed=None)
    for learn, size in [(bpe_nb.train, 260), (classic.train, 4), (classic.learn_codes, 4)]:
        assert learn(TEXT, size, min_frequency=0) == learn(TEXT, size, min_frequency=1)
        with pytest.raises(ValueError, match="min_frequency must be at least 0"):
            learn(TEXT, size, min_frequency=-1)
    for line in ("train --vocab-size 260", "classic train -s 4", "classic learn -s 4"):
        command(f"{line} a.txt --min-frequency 0 -o out")


def test_saved_counts_bring_their_settings_to_every_twin():
    settings = {"pattern": "o200k", "special_tokens": ["<s>"]}
    (counts := bpe_nb.count_files("a.txt", **settings)).save("a.counts")
    assert bpe_nb.count_files("a.counts") == counts
    assert bpe_nb.train_files("a.counts", 260) == bpe_nb.train_counts(counts, 260)


def test_counts_with_other_settings_are_not_equal():
    Path("a.txt").write_text("low")
    plain, other, special = (
        bpe_nb.count_files("a.txt", **options)
        for options in ({}, {"pattern": "gpt2"}, {"special_tokens": ["<s>"]})
    )
    assert plain != other and plain != special and plain == other.__class__(other.packed, "o200k", {})
    assert plain == {b"low": 1} == other


def test_a_corpus_of_counts_survives_a_change_of_folder():
    (counts := bpe_nb.count_files("a.txt")).save("a.counts")
    corpus = Corpus("a.counts")
    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    assert bpe_nb.count_files(corpus) == counts


def test_numpy_values_serve_as_arguments():
    special = np.array(["<s>", "</s>"])
    tokenizer = bpe_nb.train(np.array([TEXT + "."]), np.int32(270), special_tokens=special)
    assert tokenizer == bpe_nb.train(TEXT + ".", 270, special_tokens=["<s>", "</s>"])
    assert Tokenizer(tokenizer.vocab, tokenizer.merges, special, pattern="o200k") == tokenizer
    assert tokenizer.truncated(np.uint16(260)).vocab_size == 260


class Scalar:
    "Like a tensor of one number, it has an index, and is equal to nothing else."

    def __index__(self):
        return 104


@pytest.mark.parametrize("engine", ["plain", "compiled"])
@pytest.mark.parametrize("scalar", [Scalar(), np.array(104), np.uint8(104)], ids=type)
def test_the_scalar_of_a_tensor_is_an_id(engine, scalar):
    tokenizer = bpe_nb.load("m.json", engine=engine)
    assert tokenizer.token(scalar) == b"h" and tokenizer.decoder().feed(scalar) == "h"
    assert [tokenizer.decode([scalar] * n) for n in (2, 20)] == ["hh", "h" * 20]


def test_a_set_of_paths_is_read_in_order():
    names = [f"{i:02}.txt" for i in range(20)]
    for name in names:
        Path(name).write_text(name)
    assert list(Corpus(set(names))) == [name.encode() for name in names]


@pytest.mark.parametrize("text", ["ab", b"ab", bytearray(b"ab"), memoryview(b"ab")], ids=type)
def test_one_text_is_not_a_batch(text):
    with pytest.raises(TypeError, match="for one text, use encode"):
        bpe_nb.train(TEXT, 260).encode_batch(text)


def test_weights_and_ids_in_a_mapping_are_not_dropped_in_silence():
    with pytest.raises(TypeError, match="values would be ignored"):
        bpe_nb.train_files({"a.txt": 0.01, "m.json": 0.99}, 260)
    with pytest.raises(TypeError, match="numbers the special tokens itself"):
        bpe_nb.train(TEXT, 260, special_tokens={"<s>": 0})


def test_a_misspelt_keyword_is_refused():
    for call, name in [
        (lambda: bpe_nb.train_files("a.txt", 260, special_token=["<s>"]), "special_token"),
        (lambda: bpe_nb.count_files("a.txt", maxwords=3), "maxwords"),
        (lambda: TOKENIZER.encode_file("a.txt", "a.bin", end_of_doc=1), "end_of_doc"),
        (lambda: TOKENIZER.encode_files("a.txt", "tokens", feild="a"), "feild"),
    ]:
        with pytest.raises(TypeError, match=f"unexpected keyword argument '{name}'"):
            call()
