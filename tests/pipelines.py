"""Models with the extra steps that loaded tokenizers have, named as in the model file."""

import json

from bpe_nb._formats.native import model_of_fields, write_model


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
