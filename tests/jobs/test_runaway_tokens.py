"""Text with no natural word ends cannot make tokens, or a model, of any length."""

import pytest
from small import TOKENIZER, noise

import bpe_nb
from bpe_nb import classic, samples
from bpe_nb._formats import loading as models

pytestmark = [pytest.mark.usefixtures("small_files"), pytest.mark.filterwarnings("error::UserWarning")]


RUNAWAYS = {
    "DNA": lambda: (noise("ACGT", 150_000), {}),
    "Chinese": lambda: (noise([chr(0x4E00 + i) for i in range(500)], 100_000), {}),
    "prose": lambda: (samples.prose()[:100_000], {"pattern": None}),
}


@pytest.mark.parametrize("name, engine", [*((name, "compiled") for name in RUNAWAYS), ("DNA", "plain")])
def test_tokens_do_not_grow_without_bound(name, engine):
    text, options = RUNAWAYS[name]()
    with pytest.warns(UserWarning, match="limit of 32 MiB.*min_frequency=2.*max_token_bytes=64"):
        tokenizer = bpe_nb.train(text, 64_000, engine=engine, **options)
    assert 31 << 20 < sum(len(token) for token in tokenizer.vocab.values() if len(token) > 256) <= 32 << 20
    assert max(map(len, bpe_nb.train(text, 64_000, min_frequency=2, **options).vocab.values())) < 2000


def test_every_kind_of_training_has_that_limit_and_its_result_loads(monkeypatch):
    monkeypatch.setattr("bpe_nb._jobs.learning.MAX_LONG_TOKEN_BYTES", 1 << 20)
    text = noise("ACGT", 20_000)
    for job in (
        lambda: classic.train(text, 9000),
        lambda: classic.learn_codes(text, 9000, min_frequency=1),
        lambda: bpe_nb.train(text, 9000, superwords_from=300),
        lambda: TOKENIZER.extended(text, 9000),
    ):
        with pytest.warns(UserWarning, match="limit of 1 MiB.*min_frequency=2") as caught:
            model = job()
        assert len(caught) == 1
    model.save("long.json")
    assert bpe_nb.load("long.json") == model


def test_a_model_that_would_not_load_is_not_saved(monkeypatch):
    monkeypatch.setattr(models, "MAX_MODEL_BYTES", 1000)
    with pytest.raises(ValueError, match="limit for loading one is 1,000"):
        TOKENIZER.truncated(260).save("m.json")
    assert bpe_nb.load("m.json") == TOKENIZER


@pytest.mark.parametrize("pattern", ["gpt2", r"\w+(?<!b)"])
def test_the_advice_on_an_endless_word_fits_the_pattern(monkeypatch, pattern):
    monkeypatch.setattr("bpe_nb._text.ranges.MAX_WORD_BYTES", 1 << 20)
    with pytest.raises(ValueError, match="divide it into documents") as caught:
        bpe_nb.train("a" * (5 << 20), 257, pattern=pattern, engine="plain")
    assert "named pattern" not in str(caught.value)
