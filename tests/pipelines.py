"""Models with the extra steps that loaded tokenizers have, named as in the model file."""

import json
import re
from collections import Counter

from bpe_nb._basics.utf8 import to_bytes
from bpe_nb._engine.scanner import scanner_of, split_spans
from bpe_nb._engine.spans import TEXT, new_spans, read_spans, write_spans
from bpe_nb._formats.native import model_of_fields, write_model
from bpe_nb._text.patterns import cut_words


def steps_of(model):
    return json.loads(write_model(model))["quirks"]


def with_steps(model, special=None, added=None, **steps):
    "`model` with just these `steps`; and with other `special` and `added` tokens, if given."
    special = model.special_tokens if special is None else special
    added = (
        {token.text: token.id for token in model.added_tokens if not token.special}
        if added is None
        else added
    )
    steps = json.loads(json.dumps(steps, default=sorted))
    return model_of_fields(model.vocab, model.merges, special, model.pattern, added, steps, model.superwords)


def scanned(data, split):
    "The words that the kernels find."
    spans = new_spans(len(data) + 2)
    write_spans(spans, data, [len(data)], [TEXT])
    split_spans(spans, new_spans(len(data) + 2), scanner_of(split))
    return [word for word, _ in read_spans(spans)]


def words_in(documents, pattern="gpt2", special_tokens=()):
    "The book's `count_words`, for any bytes and any pattern."
    longest_first = sorted(map(to_bytes, special_tokens), key=len, reverse=True)
    finder = re.compile(b"(%b)" % (b"|".join(map(re.escape, longest_first)) or b"(?!)"))
    pieces = (piece for document in documents for piece in finder.split(to_bytes(document))[::2])
    return Counter(word for piece in pieces for word in cut_words(piece, pattern))
