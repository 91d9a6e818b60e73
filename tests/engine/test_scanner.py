"""Any pattern as a table, and every step before it, against `regex` and the plain splitter."""

import random
import unicodedata
import warnings
from itertools import pairwise

import pytest
import regex
from pipelines import scanned, words_in
from processes import python
from published import ROUNDS

import bpe_nb
from bpe_nb._engine.pipeline import Pipeline, SpanBuffer
from bpe_nb._engine.scanner import scanner_of
from bpe_nb._engine.spans import TEXT, read_spans
from bpe_nb._text.added_tokens import AddedToken
from bpe_nb._text.automaton import words_by_tables
from bpe_nb._text.blocks import Block
from bpe_nb._text.normalizing import NORMAL_FORMS, Normalizer
from bpe_nb._text.patterns import cut_words
from bpe_nb._text.splitting import Split, Splitter

CHARACTERS = [*"aabAK1 \n\t!'_éЖжſ\u212a文あ😀\u0301\u00a0", "  ", "ab"]
TAKES = [
    *"abk1 !'éж文.",
    r"\n",
    r"\s",
    r"\S",
    r"\w",
    r"\d",
    r"\p{L}",
    r"\p{Lu}",
    r"\p{Han}",
    "[^a\\s]",
    "[ぁ-ゟa]",
]
PEEKS = [
    "$",
    "^",
    r"\b",
    r"\B",
    r"\z",
    r"\A",
    "(?m:$)",
    "(?m:^)",
    r"(?!\S)",
    "(?=a|$)",
    r"(?<=\s)",
    "(?<![ab])",
]
REPEATS = ["*", "+", "+", "?", "{2}", "{1,3}", "{2,}", "{,2}"]


def random_pattern(rng, depth=0):
    def step():
        if rng.random() < 0.15:
            return rng.choice(PEEKS)
        if depth < 2 and rng.random() < 0.2:
            group = rng.choice(["(?:", "(", "(?i:", "(?s:"]) + random_pattern(rng, depth + 1) + ")"
            return group + rng.choice(["", "", "?", "+", "*?"])
        return rng.choice(TAKES) + (rng.choice(REPEATS) + rng.choice(["", "", "?", "+"])) * (
            rng.random() < 0.5
        )

    return "|".join("".join(step() for _ in range(rng.randint(1, 3))) for _ in range(rng.randint(1, 3)))


def random_texts(rng, scraps, n):
    for _ in range(n):
        some = rng.sample(scraps, rng.randint(2, 8))
        yield b"".join(rng.choices(some, k=rng.choice([1, 2, 3, 5, 9, 90])))


@pytest.fixture(autouse=True)
def keeping_no_tables(monkeypatch):
    monkeypatch.setattr("bpe_nb._text.automaton.prepared", lambda label, key, make, is_sound: make())


def test_generated_patterns_split_as_regex_does():
    rng, n_tables, scraps = random.Random(0), 0, [*map(str.encode, CHARACTERS), b"\xff", b"\xe2\x82"]
    for _ in range(n_patterns := max(ROUNDS // 2, 60)):
        split = Split(f"(?:{random_pattern(rng)})", pinned=rng.random() < 0.1)
        if isinstance(reason := scanner_of(split), str):
            assert "may be empty" in reason or "states" in reason, split
            continue
        n_tables += 1
        for data in random_texts(rng, scraps, 40):
            try:  # Nested repeats can take `regex` for ever.
                regex.findall(split.pattern, text := data.decode(errors="surrogateescape"), timeout=0.5)
            except TimeoutError:
                continue
            words = cut_words(data, split.pattern, pin=split.pinned)
            assert scanned(data, split) == words_by_tables(split.automaton(), data) == words, (split, data)
            cuts = [0, *(i for i in range(1, len(text)) if split.may_cut(*text[i - 1 : i + 1])), None]
            parts = (text[i:j].encode(errors="surrogateescape") for i, j in pairwise(cuts))
            assert [word for part in parts for word in split.words(part)] == words, (split, data)
    assert n_tables > 0.8 * n_patterns


@pytest.mark.parametrize(
    "pattern",
    [
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,2}"
        r"| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+",
        "[一-龥぀-ゟ゠-ヿ]+",
        r"(?x) a+ b  # a comment | with a bar" + "\n | [ !]",
        r"(?i)k+|(?-i:ж)|[[:upper:]]\N{DIGIT ONE}",
        r"(?P<name>(?>\s+))(?=\n?\z)|[]a]+|[\udcff]+",
    ],
)
def test_written_patterns_have_tables(pattern):
    rng, split = random.Random(pattern), Split(pattern)
    for data in random_texts(rng, [*map(str.encode, CHARACTERS), b"\xff", b"\xfe"], 200):
        assert scanned(data, split) == split.words(data)


FAR_SIGHTED = [r"[^.;]+[.;]", r"[^\n]*\n", r"(?:aa)*b|\s", r"\w+\.|\d", r"\s+$|(?<=a)a+b"]


@pytest.mark.parametrize("pattern", FAR_SIGHTED)
def test_words_that_reach_across_lanes_and_spans(pattern):
    "In long runs of one character, a lane's first state depends on text that is several lanes away."
    rng = random.Random(pattern)
    scraps = [*map(str.encode, "aab .\n1é文"), b"<s>", b"\xe2"]
    documents = [
        b"".join(rng.choice(scraps) * rng.choice([1, 1, 2, 3, 64, 201]) for _ in range(rng.randint(0, 6)))
        for _ in range(150)
    ]
    for data in documents:
        assert scanned(data, Split(pattern)) == cut_words(data, pattern), data
    corpus = bpe_nb.Corpus.from_documents(documents)
    counts = bpe_nb.count_files(corpus, pattern=pattern, special_tokens=["<s>"], engine="compiled")
    assert dict(counts) == words_in(documents, pattern, ["<s>"])


@pytest.mark.parametrize("engine", ["plain", "compiled"])
def test_a_pattern_that_regex_would_take_hours_over(engine):
    "`regex` reads to the end from each character of the first text, and tries every division of the second."
    code = f"""
import bpe_nb
for pattern, text in [(r"[^.;]+[.;]", "a." + "so on " * 150_000), (r"(?:a|aa)+b|[.]", "a." + "a" * 200)]:
    tokenizer = bpe_nb.train("", 256, pattern=pattern, engine={engine!r})
    counts = bpe_nb.count_files(bpe_nb.Corpus.from_documents([text]), pattern=pattern, engine={engine!r})
    print(max(map(len, counts)), tokenizer.count(text))
"""
    assert python(code).stdout == "900000 900002\n200 202\n"


@pytest.mark.parametrize(
    ("pattern", "named"),
    [
        (r"(\w)\1|.", "a back-reference"),
        (r"\w+(?=ing)", "more than one character"),
        (r"(?:ab)++", "possessive"),
    ],
)
@pytest.mark.filterwarnings("ignore:the text ran out of pairs")
def test_a_slow_pattern_is_named_once_and_only_on_a_large_job(pattern, named):
    tokenizer = bpe_nb.train("singing aa", 258, pattern=pattern, engine="compiled")
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        assert tokenizer.encode("abab singing") == bpe_nb.load(tokenizer, engine="plain").encode(
            "abab singing"
        )
        assert not heard
        tokenizer._encoder.switch.final.pipeline.n_slow_bytes = 1_999_000
        tokenizer.encode_batch(["a b " * 500] * 3)
    assert [named in str(warning.message) for warning in heard] == [True]


def pieces_in(buffer, data, special=True, continues=False):
    spans = read_spans(buffer.filled(Block(data, [], continues), special).spans)
    return [text if mark == TEXT else mark for text, mark in spans if text or mark != TEXT]


def test_every_step_gives_the_plain_splitters_pieces():
    rng, spellings = random.Random(0), ["<s>", "<", "  ", " a", "a", "é", "▁b", "\n", "<s><s>"]
    scraps = [
        *map(str.encode, [*spellings, *" ▁be\u0301\u0323\u3000_ﬁ각\u1100\u1161\u11a8", "eight ..."]),
        b"\xe2",
    ]
    for _ in range(max(ROUNDS, 300)):
        flags = [[rng.random() < 0.3 for _ in range(5)] for _ in spellings]
        tokens = [
            AddedToken(text, i, *flags[i]) for i, text in enumerate(rng.sample(spellings, rng.randint(0, 4)))
        ]
        prefix, marks = rng.choice([False, True, "first", "always", "prepend"]), rng.random() < 0.5
        normalizer = Normalizer(
            rng.choice([None, *NORMAL_FORMS]), prefix, marks, marks and rng.random() < 0.5
        )
        splitter = Splitter((Split(None),), tuple(tokens), normalizer)
        buffer = SpanBuffer(Pipeline(splitter), room=200)
        for data in random_texts(rng, scraps, 12):
            options = rng.random() < 0.7, rng.random() < 0.2
            assert pieces_in(buffer, data, *options) == splitter.pieces(data, *options), (
                splitter,
                data,
                options,
            )


@pytest.mark.parametrize("form", NORMAL_FORMS)
def test_the_quick_check_misses_nothing(form):
    rng, gap = random.Random(0), "." * 70
    unusual = [
        c for c in map(chr, range(0x20000)) if unicodedata.decomposition(c) or unicodedata.combining(c)
    ]
    marks = [char for char in unusual if unicodedata.combining(char)]
    spelled = [unicodedata.normalize("NFD", char) for char in [*unusual, *"가각힣"]]
    halves = [unicodedata.normalize("NFC", each[:-1]) + each[-1] for each in spelled]
    mixed = [rng.choice(unusual) + "".join(rng.choices(marks, k=rng.randint(1, 2))) for _ in range(9000)]
    text = gap.join([*unusual, *spelled, *halves, *mixed, "ﷺ" * 99_000])
    buffer = SpanBuffer(Pipeline(Splitter((Split(None),), (), Normalizer(form))))
    assert pieces_in(buffer, text.encode()) == [unicodedata.normalize(form, text).encode()]


def test_many_special_tokens_are_found_alike_on_both_engines():
    rng = random.Random(0)
    special = {"".join(rng.choices("<>|abcdé", k=rng.randint(3, 9))) for _ in range(3000)}
    tokenizer, text = bpe_nb.train("", 256, engine="plain").extended(special_tokens=special), "<>|abcdé"
    text = "".join(rng.choices(text, k=20_000))
    ids = bpe_nb.load(tokenizer, engine="compiled").encode(text, ordinary=False)
    assert ids == tokenizer.encode(text, ordinary=False)
    assert sum(i > 255 for i in ids) > 1000
