"""Random pipelines and random regexes mean to us what they mean to the other libraries."""

import json
import random
import unicodedata

import pytest
import tiktoken
import tokenizers
from published import ROUNDS

import bpe_nb
from bpe_nb._formats.huggingface import read_huggingface, tokenizer_json
from bpe_nb._formats.ranks import _tiktoken_regex
from bpe_nb._text.blocks import blocks
from bpe_nb._text.dialects import translate
from bpe_nb._text.patterns import PATTERNS, cut_words
from bpe_nb._text.ranges import Cutting

PIECES = [*"aabbc12²  \n\u3000.<>é中ﬁ", "e\u0301", "\u0323", "<m>", "ab", "  ", "\u1112\u1161", "\u11ab"]
ADDED = ["<m>", "ab", "bc", "  ", "a b", "<m><m>", "中", "e\u0301.", "12", "fi"]


def random_text(rng, pieces=PIECES, most=12):
    return "".join(rng.choices(pieces, k=rng.randint(0, most)))


@pytest.fixture(scope="module")
def base():
    rng = random.Random(0)
    corpus = [random_text(rng) for _ in range(300)]
    return json.dumps(tokenizer_json(bpe_nb.train(corpus, 330, pattern=None, engine="plain")._model))


def random_pipeline(base, rng):
    theirs, steps = tokenizers.Tokenizer.from_str(base), tokenizers.pre_tokenizers
    if form := rng.choice([None, None, "NFC", "NFD", "NFKC", "NFKD"]):
        theirs.normalizer = getattr(tokenizers.normalizers, form)()
    first = [
        steps.Digits(True),
        steps.Digits(False),
        steps.Split(".", "isolated"),
        steps.Split(tokenizers.Regex(PATTERNS["qwen"]), "removed", invert=True),
        steps.Split(tokenizers.Regex(r"\s+$|[ab]{1,2}+"), "isolated"),
    ]
    chain = rng.sample(first, rng.choice([0, 0, 1, 2]))
    last = steps.ByteLevel(add_prefix_space=not chain and rng.random() < 0.5, use_regex=rng.random() < 0.7)
    theirs.pre_tokenizer = steps.Sequence([*chain, last])
    for text in rng.sample(ADDED, rng.randint(0, 4)):
        flags = {flag: rng.random() < 0.25 for flag in ("lstrip", "rstrip", "single_word", "special")}
        theirs.add_tokens([tokenizers.AddedToken(text, normalized=rng.random() < 0.5, **flags)])
    return theirs


def their_ids(theirs, text):
    "None where tokenizers panics, as it does when a token swallows the whole of the next."
    try:
        return theirs.encode(text).ids
    except BaseException as error:
        if type(error).__name__ != "PanicException":
            raise


@pytest.mark.parametrize("engine", ["plain", "compiled"])
def test_random_pipelines(base, engine):
    for seed in range(ROUNDS // 2):
        rng = random.Random(seed)
        theirs = random_pipeline(base, rng)
        model = read_huggingface(json.loads(theirs.to_str()))
        ours, again = (
            bpe_nb.Tokenizer._of(model, engine),
            tokenizers.Tokenizer.from_str(json.dumps(tokenizer_json(model))),
        )
        samples = [random_text(rng) for _ in range(40)]
        for text in samples:
            if (ids := their_ids(theirs, text)) is not None:
                assert ours.encode(text, ordinary=False) == ids == again.encode(text).ids, (seed, text)

        data = "".join(samples).encode()
        stream = ((data[at : at + 1], at + 1 == len(data)) for at in range(len(data)))
        parts = [block.data for block in blocks(stream, Cutting(model.splitter, 1))]
        assert [id_ for part in parts for id_ in ours.encode(part, ordinary=False)] == ours.encode(
            data, ordinary=False
        ), seed


def test_offsets_and_budgets_under_random_pipelines(base):
    for seed in range(ROUNDS // 2):
        rng = random.Random(seed)
        model = read_huggingface(json.loads(random_pipeline(base, rng).to_str()))
        ours, text = bpe_nb.Tokenizer._of(model, "plain"), random_text(rng, most=60)
        spans, covered = ours.offsets(text, ordinary=False), set()
        for id_, (start, end) in zip(ours.encode(text, ordinary=False), spans, strict=True):
            covered.update(range(start, end))
            token, source = ours.token(id_).strip(), text[start:end]
            forms = [unicodedata.normalize(form, source) for form in (model.normalizer.form or "NFC", "NFD")]
            spelled = [token, unicodedata.normalize("NFKD", token.decode(errors="ignore")).encode()]
            assert any(each in form.encode() for each in spelled for form in (source, *forms)), (seed, id_)
        assert covered == set(range(len(text))), seed
        for budget in (11, 20):
            chunks = ours.chunks(text, budget, ordinary=False)
            assert "".join(chunks) == text
            assert all(0 < ours.count(chunk, ordinary=False) <= budget for chunk in chunks), seed


ATOMS = [
    *"aabsik1 é.-&",
    *[
        r"\w",
        r"\W",
        r"\s",
        r"\S",
        r"\d",
        r"\n",
        r"\.",
        r"\p{L}",
        r"\P{Lu}",
        r"\p{Han}",
        r"\pN",
        r"\x41",
        r"\u00e9",
        r"\xe9",
        r"\h",
        r"\x{e9}",
        r"]",
        r"}",
    ],
]
ATOMS += [
    r"[ab]",
    r"[^a\s]",
    r"[a-k]",
    r"[\w-]",
    r"[^\W\d]",
    r"[a&&b]",
    r"[[a]]",
    r"[+--]",
    r"[\]^]",
    r"[\p{N}\n]",
]
ANCHORS = [r"^", r"$", r"\b", r"\B", r"\A", r"\z", r"\Z", r"(?=a)", r"(?!\S)", r"(?<=a)", r"(?<!\d)"]
REPEATS = [
    "",
    "",
    "",
    "",
    *["?", "*", "+", "+?", "++", "*+", "??", "{2}", "{1,2}", "{1,2}+", "{2}?", "{2,}", "{,2}", "{1,2}?"],
]
LETTERS = [*"aabsSſßiIİıkK\u212a1²٣ \n\n\réÉ中_.-&]}^+\u200d\u0301"]


def random_regex(rng, depth=0):
    def part():
        if rng.random() < 0.15:
            return rng.choice(ANCHORS)
        if depth < 2 and rng.random() < 0.2:
            return (
                rng.choice(["(", "(?:", "(?i:", "(?>", "(?s:"])
                + random_regex(rng, depth + 1)
                + ")"
                + rng.choice(REPEATS)
            )
        return rng.choice(ATOMS) + rng.choice(REPEATS)

    return "|".join("".join(part() for _ in range(rng.randint(1, 3))) for _ in range(rng.randint(1, 2)))


def python_words(pattern, text):
    return [word.decode() for word in cut_words(text.encode(), f"(?:{pattern})")]


def oniguruma_words(pattern, text):
    return [
        word
        for word, _ in tokenizers.pre_tokenizers.Split(
            tokenizers.Regex(pattern), "isolated"
        ).pre_tokenize_str(text)
    ]


def fancy_words(pattern, text):
    "With every piece of `text` in its table, tiktoken gives one token for each match."
    pieces = {text[i:j].encode() for i in range(len(text)) for j in range(i + 1, len(text) + 1)}
    ranks = {piece: rank for rank, piece in enumerate(pieces)}
    encoding = tiktoken.Encoding("words", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    return [encoding.decode([id_]) for id_ in encoding.encode(text)]


WORDS = {"Python": python_words, "Oniguruma": oniguruma_words, "fancy-regex": fancy_words}


@pytest.mark.parametrize("dialect", ["Oniguruma", "fancy-regex"])
@pytest.mark.parametrize("direction", ["load", "export"])
def test_translated_regexes_split_alike_on_the_real_engines(dialect, direction):
    rng, n_translated = random.Random(0), 0
    source, target = (dialect, "Python") if direction == "load" else ("Python", dialect)
    for _ in range(ROUNDS * (6 if dialect == "Oniguruma" else 1)):
        pattern, text = random_regex(rng), random_text(rng, LETTERS, 50) or "a"
        try:
            versions = {source: pattern, target: translate(pattern, source, target)}
        except ValueError:
            continue
        if dialect == "fancy-regex":  # tiktoken drops what it does not match
            whole = rf"{pattern}|(?:(?!{pattern})[\s\S])+"
            versions[dialect] = whole if direction == "load" else _tiktoken_regex(f"(?:{pattern})")
        assert WORDS[source](versions[source], text) == WORDS[target](versions[target], text), (pattern, text)
        n_translated += 1
    assert n_translated > ROUNDS / 5
