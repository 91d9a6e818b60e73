"""Exports give our ids in the real libraries, or are refused."""

import itertools
import os
import random
from functools import cache, partial

import pytest
import tiktoken
import tokenizers
from pipelines import steps_of, with_steps
from published import assert_same_ids, awkward_texts, real_texts, tokenizers_1_ids
from tiktoken.load import load_tiktoken_bpe

import bpe_nb
from bpe_nb._formats.loading import load_model
from bpe_nb._text.patterns import PATTERNS, regex_of
from bpe_nb.stages.text import BYTE_TOKENS

SPECIAL = ["<|endoftext|>", "<|im start|>", "[终]"]
CUSTOM = [r"[a-z]+|\d{1,2}+", r"(?i)\b[a-k]+\b|\w+$| ?[^\w\s]", regex_of("superword")]
EVERY_PATTERN = [*PATTERNS, None, *CUSTOM]


@cache
def trained(pattern):
    corpus = [text[:700] for text in real_texts()] + awkward_texts(200, seed=1)
    return bpe_nb.train(corpus, 900, special_tokens=SPECIAL, pattern=pattern, engine="plain")


def samples_for(pattern):
    samples = [text[:1500] for text in real_texts()] + awkward_texts(400, SPECIAL)
    # A custom regex follows the installed `regex` on characters that Unicode changed after version 16.
    return [text for text in samples if pattern in PATTERNS or "\U00010940" not in text]


def by_hand(*merges, special=None, **options):
    vocab = dict(enumerate([*BYTE_TOKENS, *dict.fromkeys(left + right for left, right in merges)]))
    return bpe_nb.Tokenizer(vocab, merges, special, engine="plain", **options)


@pytest.mark.parametrize("pattern", EVERY_PATTERN)
def test_huggingface_export_in_tokenizers_and_transformers(pattern, tmp_path):
    from transformers import AutoTokenizer

    ours, samples = trained(pattern), samples_for(pattern)
    ours.export(tmp_path, "huggingface")
    expected = [ours.encode(text, ordinary=False) for text in samples]
    theirs, auto = (
        tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")),
        AutoTokenizer.from_pretrained(tmp_path, eos_token=SPECIAL[0]),
    )
    assert_same_ids(samples, (theirs.encode(text).ids for text in samples), expected)
    assert_same_ids(samples, auto(samples)["input_ids"], expected)
    assert_same_ids(samples, bpe_nb.load(tmp_path).encode_batch(samples, ordinary=False), expected)
    assert [auto.decode(ids) for ids in expected] == samples
    assert len(auto) == ours.vocab_size
    assert auto.decode(ours.encode("a<|endoftext|>", ordinary=False), skip_special_tokens=True) == "a"


@pytest.mark.parametrize("pattern", EVERY_PATTERN)
def test_huggingface_export_in_tokenizers_1(pattern, tmp_path):
    ours, samples = trained(pattern), samples_for(pattern)
    ours.export(tmp_path, "huggingface")
    assert_same_ids(
        samples,
        tokenizers_1_ids(tmp_path / "tokenizer.json", samples),
        map(partial(ours.encode, ordinary=False), samples),
    )


@pytest.mark.parametrize("pattern", EVERY_PATTERN)
def test_tiktoken_export(pattern, tmp_path, monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    ours, samples, path = trained(pattern), samples_for(pattern), tmp_path / "ours.tiktoken"
    ours.export(path, "tiktoken")
    ready, ranks = ours.to_tiktoken(), load_tiktoken_bpe(str(path))
    assert ranks == ready._mergeable_ranks
    assert_same_ids(
        samples,
        (ready.encode(t, allowed_special="all") for t in samples),
        map(partial(ours.encode, ordinary=False), samples),
    )
    assert load_model(path, pattern or r"[\s\S]+", ours.special_tokens) == ours._model


def test_superwords_keep_their_ids(tmp_path):
    ours = bpe_nb.train(real_texts()[0], 700, superwords_from=500, engine="plain")
    assert any(b" " in token.strip() for token in ours.vocab.values())
    ours.export(tmp_path, "huggingface")
    samples, path = samples_for("gpt2"), tmp_path / "tokenizer.json"
    theirs, expected = tokenizers.Tokenizer.from_file(str(path)), [ours.encode(text) for text in samples]
    assert_same_ids(samples, (theirs.encode(text).ids for text in samples), expected)
    assert_same_ids(samples, tokenizers_1_ids(path, samples), expected)
    assert_same_ids(samples, ours.to_tiktoken().encode_ordinary_batch(samples), expected)


def test_gpt2_export(tmp_path):
    from transformers import GPT2Tokenizer

    ours, samples = trained("gpt2"), samples_for("gpt2")
    ours.export(tmp_path, "gpt2")
    assert sorted(os.listdir(tmp_path)) == ["merges.txt", "tokenizer_config.json", "vocab.json"]
    theirs = tokenizers.ByteLevelBPETokenizer(str(tmp_path / "vocab.json"), str(tmp_path / "merges.txt"))
    theirs.add_special_tokens(SPECIAL)
    expected = [ours.encode(text, ordinary=False) for text in samples]
    assert_same_ids(samples, (theirs.encode(text).ids for text in samples), expected)
    auto = GPT2Tokenizer.from_pretrained(tmp_path)
    assert_same_ids(samples, auto(samples)["input_ids"], expected)
    assert load_model(tmp_path) == ours._model


@pytest.mark.parametrize("pattern", EVERY_PATTERN[1:])
def test_gpt2_export_refuses_any_other_pattern(pattern, tmp_path):
    with pytest.raises(ValueError, match="assume the pattern 'gpt2'"):
        by_hand(pattern=pattern).export(tmp_path / "out", "gpt2")
    assert not os.listdir(tmp_path)


def test_gaps_and_a_merge_like_a_header_survive_in_huggingface(tmp_path):
    merges = [(b"#versions"[:n], b"#versions"[n : n + 1]) for n in range(1, 9)]
    ours = by_hand(*merges, special={"##": 70_000, "###": 300}, pattern=None)
    ours.export(tmp_path, "huggingface")
    text, path = "#versions### ##", tmp_path / "tokenizer.json"
    assert (
        tokenizers.Tokenizer.from_file(str(path)).encode(text).ids
        == ours.encode(text, ordinary=False)
        == [263, 300, 32, 70_000]
    )
    assert tokenizers_1_ids(path, [text]) == [[263, 300, 32, 70_000]]
    with pytest.raises(ValueError, match="#version"):
        by_hand(*merges, pattern="gpt2").export(tmp_path, "gpt2")


def test_the_tiktoken_export_is_refused_exactly_when_ids_would_change():
    rng, outcomes = random.Random(0), set()
    words = ["".join(word) for n in range(1, 7) for word in itertools.product("ab", repeat=n)]
    for _ in range(150):
        tokens, merges = [b"a", b"b"], []
        while len(merges) < 4:
            pair = rng.choice(tokens), rng.choice(tokens)
            if pair not in merges and len(b"".join(pair)) <= 4:
                merges.append(pair)
                tokens.append(b"".join(pair))
        ours = by_hand(*merges, pattern=None)
        ranks = {token: id_ for id_, token in ours.vocab.items()}
        theirs = tiktoken.Encoding("any", pat_str=".+", mergeable_ranks=ranks, special_tokens={})
        same = all(theirs.encode(word) == ours.encode(word) for word in words)
        try:
            allowed = bool(ours.to_tiktoken())
        except ValueError:
            allowed = False
        assert same or not allowed, merges
        outcomes.add((same, allowed))
    assert {(True, True), (False, False)} <= outcomes


def with_quirks(**quirks):
    model = by_hand(special=["<m>"])._model
    return bpe_nb.Tokenizer._of(with_steps(model, **steps_of(model) | quirks), "plain")


@pytest.mark.parametrize(
    "quirks",
    [
        {"prefix_space": True},
        {"normal_form": "NFKC", "late": frozenset({"<m>"}), "rstrip": frozenset({"<m>"})},
        {"lstrip": frozenset({"<m>"}), "splits": (r"\p{N}",), "template": (("<m>",), ("<m>", "<m>"))},
        {"single_word": frozenset({"<m>"})},
    ],
)
@pytest.mark.filterwarnings("ignore:`template` has no effect")
def test_quirks_survive_the_huggingface_export(quirks, tmp_path):
    from transformers import AutoTokenizer

    # For single_word, the two versions of tokenizers disagree on letters newer than Unicode 16.
    ours, samples = with_quirks(**quirks), [t for t in awkward_texts(300, ["<m>"]) if "\U00010940" not in t]
    ours.export(tmp_path, "huggingface")
    expected = [ours.encode(text, template=True, ordinary=False) for text in samples]
    assert_same_ids(samples, AutoTokenizer.from_pretrained(tmp_path)(samples)["input_ids"], expected)
    assert_same_ids(
        samples,
        tokenizers_1_ids(tmp_path / "tokenizer.json", samples),
        map(partial(ours.encode, ordinary=False), samples),
    )


@pytest.mark.parametrize(
    ("make", "format", "reason"),
    [
        (lambda: by_hand((b"b", b"c"), (b"a", b"b"), (b"ab", b"c")), "tiktoken", "join b'a' and b'bc'"),
        (lambda: by_hand(special={"é": 300}), "huggingface", "also how this format spells"),
        (lambda: by_hand(special={"é": 300}), "gpt2", "also how this format spells"),
        (lambda: by_hand(pattern=r"\w*"), "huggingface", "empty text"),
        (lambda: by_hand(pattern=r"(a)\1"), "huggingface", "no sure equivalent"),
        (lambda: with_quirks(normal_form="NFC"), "tiktoken", "normalizes text to NFC"),
        (lambda: with_quirks(lstrip=frozenset({"<m>"})), "gpt2", "own rules for matching"),
        (lambda: with_quirks(splits=(r"\p{N}",)), "gpt2", "more than one pattern"),
        (lambda: with_quirks(whole_words=True), "gpt2", "whole words"),
        (lambda: with_quirks(prefix_space=True, splits=(r"\p{N}",)), "huggingface", "prefix space"),
        (by_hand, "wordpiece", "choose one of huggingface, tiktoken, gpt2"),
    ],
)
def test_refusals_give_the_reason_and_write_nothing(make, format, reason, tmp_path):
    with pytest.raises(ValueError, match=reason):
        make().export(tmp_path / "out", format)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("existing", [False, True])
@pytest.mark.parametrize(("call", "nth"), [("fsync", 1), ("fsync", 2), ("replace", 2), ("replace", 3)])
def test_a_failed_export_leaves_the_folder_as_it_was(call, nth, existing, tmp_path, monkeypatch):
    folder, real, calls = tmp_path / "deep" / "out", getattr(os, call), itertools.count(1)
    if existing:
        by_hand((b"a", b"b")).export(folder, "gpt2")
        (folder / "weights").write_text("precious")
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def failing(*arguments):
        if next(calls) == nth:
            raise OSError(28, "No space left on device")
        return real(*arguments)

    monkeypatch.setattr(os, call, failing)
    with pytest.raises(OSError, match="No space"):
        by_hand((b"c", b"d")).export(folder, "gpt2")
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_one_folder_can_hold_the_same_tokenizer_in_two_formats(tmp_path, recwarn):
    by_hand().export(tmp_path, "huggingface")
    by_hand().export(tmp_path, "gpt2")
    assert bpe_nb.load(tmp_path).vocab == by_hand().vocab and not recwarn
    assert bpe_nb.load(tmp_path / "vocab.json") == by_hand()
