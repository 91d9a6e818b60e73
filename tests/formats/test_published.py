"""Published tokenizers give the ids of their own libraries, by every route."""

import base64
import random
from dataclasses import replace
from functools import partial
from itertools import pairwise

import pytest
import tiktoken
import tokenizers
from pipelines import steps_of, with_steps
from published import (
    HUB_MODELS,
    RANK_FILES,
    assert_same_ids,
    awkward_texts,
    hub_file,
    quick_or_long,
    rank_file,
    real_texts,
    tokenizers_1_ids,
)
from tiktoken_ext import openai_public

import bpe_nb
from bpe_nb._formats.class_defaults import full_settings
from bpe_nb._formats.loading import load_model
from bpe_nb._text.blocks import blocks
from bpe_nb._text.patterns import PATTERNS
from bpe_nb._text.ranges import Cutting

Tokenizer = bpe_nb.Tokenizer


def samples_for(model):
    "Texts with no byte that the vocabulary lacks, since the libraries drop those and we refuse them."
    tokens = [*model.special_tokens][-4:] + [token.text for token in model.added_tokens if not token.special][
        -6:
    ]
    tokens += [token.text for token in model.added_tokens if token.lstrip]
    absent = {byte for byte in range(256) if bytes([byte]) not in model.ordinary}
    return [text for text in real_texts() + awkward_texts(600, tokens) if absent.isdisjoint(text.encode())]


def check_every_route(model, encode, tmp_path):
    samples, rng = samples_for(model), random.Random(0)
    expected, whole = [encode(text) for text in samples], "".join(samples[-300:])
    for engine in ("plain", "compiled"):
        tokenizer = Tokenizer._of(model, engine)
        assert_same_ids(samples, map(partial(tokenizer.encode, ordinary=False), samples), expected)
        cuts = sorted({0, len(whole), *rng.sample(range(len(whole)), 500)})
        stream = (whole[start:end] for start, end in pairwise(cuts))
        assert list(tokenizer.encode_iterable(stream, ordinary=False)) == encode(whole)
    assert_same_ids(samples, tokenizer.encode_batch(samples, ordinary=False), expected)

    data = whole.encode()  # now in blocks so small that nearly every safe place is cut
    small = blocks(
        ((data[at : at + 7], at + 7 >= len(data)) for at in range(0, len(data), 7)),
        Cutting(model.splitter, 16),
    )
    assert [id_ for block in small for id_ in tokenizer.encode(block.data, ordinary=False)] == encode(whole)

    tokenizer.save(tmp_path / "model.json")
    assert load_model(tmp_path / "model.json") == model
    return tokenizer, samples, expected


@pytest.mark.parametrize("name", quick_or_long(HUB_MODELS))
@pytest.mark.filterwarnings("ignore:`template` has no effect")
def test_hub_model(name, tmp_path):
    from transformers import AutoTokenizer

    theirs = tokenizers.Tokenizer.from_file(str(hub_file(name)))
    model = bpe_nb.load(name)._model
    assert model.pattern == "gpt2"
    assert len(model.vocab) == theirs.get_vocab_size()
    ours, samples, expected = check_every_route(
        model, lambda text: theirs.encode(text, add_special_tokens=False).ids, tmp_path
    )
    for text, ids in zip(samples[:200], expected):
        assert ours.encode(text, template=True, ordinary=False) == theirs.encode(text).ids
        assert ours.decode(ids) == theirs.decode(ids, skip_special_tokens=False)

    ours.export(tmp_path / "again", "huggingface")
    assert load_model(tmp_path / "again") == replace(model, settings=full_settings(model, "testing"))
    again = tokenizers.Tokenizer.from_file(str(tmp_path / "again" / "tokenizer.json"))
    with_template = [theirs.encode(text).ids for text in samples]
    assert_same_ids(samples, (again.encode(text).ids for text in samples), with_template)
    auto = AutoTokenizer.from_pretrained(tmp_path / "again")
    assert_same_ids(samples, auto(samples)["input_ids"], with_template)


@pytest.mark.parametrize("name", quick_or_long(HUB_MODELS))
def test_hub_model_as_saved_by_tokenizers_1(name, tmp_path):
    model = load_model(hub_file(name))
    samples = samples_for(model)[:500]
    theirs = tokenizers_1_ids(hub_file(name), samples, copy=tmp_path / "tokenizer.json")
    assert '"2.0"' in (tmp_path / "tokenizer.json").read_text("utf-8")
    assert replace(load_model(tmp_path), settings={}) == replace(model, settings={})
    assert_same_ids(
        samples, map(partial(Tokenizer._of(model, "plain").encode, ordinary=False), samples), theirs
    )


LANDMARKS = {
    "llama3": {"<|eot_id|>": 128009, "<|reserved_special_token_245|>": 128255},
    "llama4": {
        "<|eot|>": 200008,
        "<|patch|>": 200092,
        "<|reasoning_thinking_end|>": 201143,
        "<|reserved_special_token_903|>": 202047,
    },
    "qwen": {"<|im_end|>": 151645, "<|extra_204|>": 151850},
}


def tiktoken_encoding(name, monkeypatch):
    "The encoding as tiktoken itself defines it, or else as the file's publisher does."
    lines = map(bytes.split, rank_file(name).read_bytes().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    if name in LANDMARKS:
        return tiktoken.Encoding(
            name, pat_str=PATTERNS.get(name, PATTERNS["o200k"]), mergeable_ranks=ranks, special_tokens={}
        )
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: ranks)
    return tiktoken.Encoding(**getattr(openai_public, f"{name}_base")())


def test_llama_4():
    ours, theirs = bpe_nb.load(rank_file("llama4"), engine="plain"), tiktoken_encoding("llama4", None)
    assert LANDMARKS["llama4"].items() <= ours.special_tokens.items() and ours.vocab_size == 202_048
    assert_same_ids(real_texts(), map(ours.encode, real_texts()), map(theirs.encode, real_texts()))
    assert ours.encode("", template=True) == [200_000]


@pytest.mark.parametrize("name", quick_or_long(name for name in RANK_FILES if name != "llama4"))
def test_rank_file(name, tmp_path, monkeypatch):
    theirs, model = tiktoken_encoding(name, monkeypatch), load_model(rank_file(name))
    assert model.pattern == {"r50k": "gpt2"}.get(name, name)
    assert model.template.before == ("<|begin_of_text|>",) * (name == "llama3")
    if name in LANDMARKS:
        assert LANDMARKS[name].items() <= model.special_tokens.items()
        parts = {"pat_str": theirs._pat_str, "mergeable_ranks": theirs._mergeable_ranks}
        theirs = tiktoken.Encoding(name, **parts, special_tokens=dict(model.special_tokens))
    assert model.special_tokens == theirs._special_tokens
    ours, samples, expected = check_every_route(
        model, lambda text: theirs.encode(text, allowed_special="all"), tmp_path
    )
    assert_same_ids(samples, map(ours.encode_ordinary, samples), map(theirs.encode_ordinary, samples))

    # Every token, as a word and inside one, puts each recovered merge to work.
    tokens = [token.decode(errors="ignore") for token in model.ordinary]
    for text in ("\n".join(tokens), "".join(tokens[::3])):
        assert ours.encode_ordinary(text) == theirs.encode_ordinary(text)

    if name in ("cl100k", "llama3"):  # gaps in the ids; tokens that no merge makes
        ours.export(tmp_path / "ranks", "tiktoken")
        assert (tmp_path / "ranks").read_bytes() == rank_file(name).read_bytes()
        ours.export(tmp_path, "huggingface")
        samples, expected = [*samples, text[:300_000]], [*expected, theirs.encode_ordinary(text[:300_000])]
        exported = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
        assert_same_ids(
            samples, (exported.encode(text, add_special_tokens=False).ids for text in samples), expected
        )
        assert_same_ids(samples, tokenizers_1_ids(tmp_path / "tokenizer.json", samples), expected)


def test_a_known_rank_file_is_known_with_windows_line_ends_but_not_when_cut_short(tmp_path):
    content, path = rank_file("r50k").read_bytes(), tmp_path / "ranks"
    path.write_bytes(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"))
    assert load_model(path).special_tokens == {"<|endoftext|>": 50256}
    path.write_bytes(b"".join(content.splitlines(keepends=True)[:-1]))
    with pytest.raises(ValueError, match="give the pattern"):
        load_model(path)


def test_gpt2_is_one_model_in_all_three_formats(tmp_path):
    from huggingface_hub import hf_hub_download

    model = load_model(hub_file("openai-community/gpt2"))
    Tokenizer._of(model, "plain").export(tmp_path, "gpt2")
    merges = hf_hub_download("openai-community/gpt2", "merges.txt")
    assert (tmp_path / "merges.txt").read_bytes() == open(merges, "rb").read()  # noqa: SIM115
    assert load_model(hf_hub_download("openai-community/gpt2", "vocab.json")) == model
    assert load_model(rank_file("r50k")) == replace(model, settings={})


def test_robertas_pair_of_files_has_its_special_tokens():
    from huggingface_hub import hf_hub_download

    model = load_model(hub_file("FacebookAI/roberta-base"))
    paths = [hf_hub_download("FacebookAI/roberta-base", file) for file in ("vocab.json", "merges.txt")]
    pair = load_model(paths[1])
    assert (pair.template, pair.settings) == (model.template, model.settings)
    assert with_steps(pair, **steps_of(model)) == replace(model, settings={})


@pytest.mark.parametrize("engine", ["plain", "compiled"])
def test_a_byte_that_the_vocabulary_lacks_is_an_error(engine):
    tokenizer = Tokenizer._of(load_model(hub_file("HuggingFaceTB/SmolLM2-135M-Instruct")), engine)
    with pytest.raises(ValueError, match="x04"):
        tokenizer.encode("!\x04!")


@pytest.mark.parametrize(
    ("name", "kind"), [("google-bert/bert-base-uncased", "WordPiece"), ("google-t5/t5-small", "Unigram")]
)
def test_other_algorithms_are_refused_by_name(name, kind):
    with pytest.raises(ValueError, match=f"'{kind}' is not supported"):
        bpe_nb.load(hub_file(name))
