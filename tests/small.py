"""A small text and its tokenizer. The fixture `small_files` writes them as a.txt and m.json."""

import random

import bpe_nb

TEXT = "low lower lowest newest widest\n" * 5
TOKENIZER = bpe_nb.train(TEXT, 270, special_tokens=["<s>"], engine="plain")


def noise(alphabet, n):
    return "".join(random.Random(0).choices(alphabet, k=n))
