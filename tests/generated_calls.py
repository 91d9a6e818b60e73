"""Compare an accelerated tokenizer with AutoTokenizer on generated calls, under transformers 4 or 5."""

import json
import random
import sys
import warnings
from tempfile import TemporaryDirectory

from transformers import AutoTokenizer, logging

import bpe_nb
from bpe_nb._under_transformers import _LateEncodings

PLAIN_OPTIONS = {
    "add_special_tokens": [True, False],
    "padding": [True, False, "longest", "max_length", "do_not_pad"],
    "truncation": [True, False, None, "only_first", "longest_first", "do_not_truncate"],
    "max_length": [None, 1, 2, 3, 8, 16],
    "pad_to_multiple_of": [None, 1, 3, 8],
    "padding_side": [None, "left", "right"],
    "return_tensors": [None, "np"],
    "return_token_type_ids": [None, True, False],
    "return_attention_mask": [None, True, False],
    "return_special_tokens_mask": [True, False],
}
OTHER_OPTIONS = {
    "return_offsets_mapping": [True, False],
    "return_length": [True],
    "split_special_tokens": [True],
    "text_pair": ["a second text", None],
    "truncation": ["only_second", "sideways"],
    "max_length": [0],
}
ATTRIBUTES = {
    "padding_side": ["left", "right"],
    "truncation_side": ["left", "right"],
    "model_max_length": [9, 24, int(1e30)],
}


def some_of(choices, chance, rng):
    return {name: rng.choice(values) for name, values in choices.items() if rng.random() < chance}


def as_lists(value):
    "An array of rows of different lengths holds further arrays, which `tolist` leaves as they are."
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


def outcome(call, text, options):
    "All that a caller can see of a result, or else the error; and whether our engine made the result."
    try:
        result = call(text, **options)
    except Exception as error:
        return repr(error), False
    if not hasattr(result, "encodings"):
        return repr(result), False
    values = [(name, type(value), as_lists(value)) for name, value in result.items()]
    details = [(each.word_ids, each.offsets, each.tokens) for each in result.encodings]
    return (values, details, result.n_sequences), isinstance(result.encodings, _LateEncodings)


def compare(ours, theirs, texts, n_calls):
    "Raise at the first difference. Return the number of calls that ran on our engine."
    ours._least_chars = 0  # The texts are short, and should still reach the engine.
    rng, n_on_engine = random.Random(0), 0
    for number in range(n_calls):
        attributes = some_of(ATTRIBUTES, 0.1, rng)
        if number == n_calls // 4 and theirs.pad_token is None:
            attributes["pad_token"] = theirs.eos_token
        for name, value in attributes.items():
            setattr(ours, name, value)
            setattr(theirs, name, value)
        options = some_of(PLAIN_OPTIONS, 0.35, rng) | some_of(OTHER_OPTIONS, 0.03, rng)
        text = rng.choice(texts) if rng.random() < 0.4 else rng.sample(texts, rng.randint(1, 4))
        found, is_ours = outcome(ours, text, options)
        assert found == outcome(theirs, text, options)[0], ascii((text, options))
        assert outcome(ours.encode, text, options) == outcome(theirs.encode, text, options), ascii(
            (text, options)
        )
        n_on_engine += is_ours
    return n_on_engine


def compare_with_export(source, texts, n_calls):
    tokenizer = bpe_nb.load(source)
    with TemporaryDirectory() as folder:
        tokenizer.export(folder, "huggingface")
        theirs = AutoTokenizer.from_pretrained(folder)
    return compare(tokenizer.to_transformers(accelerated=True), theirs, texts, n_calls)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.set_verbosity_error()
    print(json.dumps([compare_with_export(*job) for job in json.load(sys.stdin)]))
