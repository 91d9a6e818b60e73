"""The compiled engine against the plain stages, and both against libraries that we did not write."""

import random
from itertools import pairwise

import numpy as np
import pytest
import regex
import rustbpe
import tiktoken
from cutting import pieces_of
from hypothesis import given
from hypothesis import strategies as st
from pipelines import scanned, words_in

import bpe_nb
from bpe_nb import Tokenizer, samples
from bpe_nb._basics.running import Run
from bpe_nb._basics.unicode import pinned
from bpe_nb._engine import counter, encoder
from bpe_nb._engine.compiled import Compiled
from bpe_nb._engine.plain import Plain
from bpe_nb._engine.plain_trainer import TIE_BREAKS
from bpe_nb._engine.scanner import first_broken
from bpe_nb._jobs.counting import count_pieces
from bpe_nb._model.counts import add_counts
from bpe_nb._model.words import Packed
from bpe_nb._text.blocks import blocks, chunks_of
from bpe_nb._text.patterns import NAMED, PATTERNS, cut_words, regex_of
from bpe_nb._text.plans import may_cut
from bpe_nb._text.ranges import Cutting
from bpe_nb._text.spelling import from_gpt2
from bpe_nb._text.splitting import Split, Splitter
from bpe_nb.stages.text import BYTE_TOKENS

pytestmark = pytest.mark.filterwarnings("ignore:the text ran out of pairs")

SCRAPS = [
    *"aab  AZ'sſlLvre10²\n\r\t!/.\x00\x1c\x85\xa0文Жǅʰ\u0301😀\U00010940",
    "'ll",
    "<s>",
    "<s>>",
    "a" * 17,
]
BROKEN = [b"\xff", b"\x80", b"\xe2\x82", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xf0\x9f"]
awkward = st.lists(st.sampled_from([scrap.encode() for scrap in SCRAPS] + BROKEN), max_size=60).map(b"".join)
patterns = st.sampled_from([*PATTERNS, None, r"\w+", r"(a)(b)?|\s*", r"(?<=a)b+|\d"])


@pytest.mark.parametrize("name", NAMED)
def test_scanner_equals_regex(name):
    rng = random.Random(name)
    pieces = [scrap.encode() for scrap in SCRAPS] + BROKEN
    for size in [*range(12)] * 100 + [30_000]:
        data = b"".join(rng.choices(pieces, k=size))
        assert scanned(data, Split(name)) == cut_words(data, regex_of(name), pin=True)


@pytest.mark.parametrize("name", NAMED)
def test_text_may_be_cut_wherever_may_cut_says(name):
    text = "".join(random.Random(name).choices(SCRAPS, k=20_000))
    cuts = [0, *(i for i in range(1, len(text)) if may_cut(name, text[i - 1], text[i])), len(text)]
    assert len(cuts) > 100
    parts = [cut_words(text[i:j].encode(), regex_of(name), pin=True) for i, j in pairwise(cuts)]
    assert [word for part in parts for word in part] == cut_words(text.encode(), regex_of(name), pin=True)


@given(awkward | st.binary())
def test_first_broken_byte_is_pythons(data):
    expected = -1
    try:
        data.decode()
    except UnicodeDecodeError as error:
        expected = error.start
    assert first_broken(data) == expected


EVERY_CHARACTER = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))


@pytest.mark.parametrize(
    "test", [r"\s", *(rf"\p{{{name}}}" for name in ["Lu", "Ll", "Lt", "Lm", "Lo", "M", "N"])]
)
def test_every_code_point_has_tiktokens_class(test):
    ranks = {token: i for i, token in enumerate(BYTE_TOKENS)}
    theirs = tiktoken.Encoding("class", pat_str=test + "+", mergeable_ranks=ranks, special_tokens={})
    matches = regex.finditer(test + "+", pinned(EVERY_CHARACTER))
    ours = "".join(EVERY_CHARACTER[match.start() : match.end()] for match in matches)
    assert ours == theirs.decode(theirs.encode_ordinary(EVERY_CHARACTER))  # it drops what it does not match


@pytest.mark.parametrize("name", ["gpt2", "cl100k", "o200k"])
@pytest.mark.long
def test_every_code_point_splits_as_in_tiktoken(name):
    """Each character stands between two probes, with merges that show whether it shares a word with them."""
    merges = [(probe, byte) for probe in (b"a", b"1", b"!") for byte in BYTE_TOKENS]
    merges += [(byte, b"A") for byte in BYTE_TOKENS if byte not in b"a1!"]
    vocab = dict(enumerate([*BYTE_TOKENS, *(left + right for left, right in merges)]))
    ranks = {token: i for i, token in vocab.items()}
    theirs = tiktoken.Encoding(name, pat_str=PATTERNS[name], mergeable_ranks=ranks, special_tokens={})
    ours = Tokenizer(vocab, merges, pattern=name, engine="compiled")
    for joint in ["A\na", "\n!"] if name == "o200k" else ["A\n1"]:
        text = joint.join(EVERY_CHARACTER[128:])
        assert np.array_equal(ours.encode_batch([text], numpy=True)[0], theirs.encode_to_numpy(text))


@given(st.lists(awkward, max_size=6), patterns, st.sampled_from([1, 7, 1 << 20]), st.integers(1, 3))
def test_counts_equal_the_stage(documents, pattern, size, workers):
    splitter = Splitter.for_training(pattern, ["<s>", "<s>>"])
    for engine in ("plain", "compiled"):
        some = blocks(chunks_of(documents), Cutting(splitter, size))
        (found,) = count_pieces(pieces_of(some, run := Run(engine, workers)), splitter, run)
        assert dict(found) == words_in(documents, pattern, ["<s>", "<s>>"])
        assert found.n_bytes == sum(map(len, documents))


@pytest.fixture(scope="module")
def many_words():
    rng = random.Random(0)
    words = [
        "".join(rng.choices("abcdé", k=rng.choice([3, 7, 14, 15, 16, 17, 40, 600]))) for _ in range(3000)
    ]
    return " ".join(rng.choices(words, k=6000)).encode()


def test_counts_survive_full_tables(many_words, monkeypatch):
    monkeypatch.setattr(counter, "_N_SLOTS", 2048)
    splitter = Splitter.for_training("gpt2", [])
    some = blocks(chunks_of(many_words.split(b"dddd")), Cutting(splitter, 20_000))
    parts = list(count_pieces(pieces_of(some, run := Run("compiled", 2)), splitter, run, max_words=500))
    assert len(parts) > 2
    assert dict(add_counts(parts, Compiled.add)) == words_in(many_words.split(b"dddd"))


def test_counts_survive_a_growing_table(many_words):
    documents = [many_words[:size] for size in (9, 400, 3000, 20, 700_000)]
    splitter = Splitter.for_training("gpt2", [])
    some = (block for text in documents for block in blocks(chunks_of([text]), Cutting(splitter)))
    (found,) = count_pieces(pieces_of(some, run := Run("compiled", 1)), splitter, run)
    assert dict(found) == words_in(documents)


@pytest.mark.parametrize("first_id", [0, 70_000])
def test_ids_survive_a_cache_that_keeps_forgetting(many_words, first_id, monkeypatch):
    "There are few slots, and so little room for long words that it runs out again and again."
    monkeypatch.setattr(encoder, "_MOST_SLOTS", 512)
    trained = bpe_nb.train(many_words[:20_000], 400, engine="plain")
    vocab = {first_id + id_: token for id_, token in trained.vocab.items()}
    plain, compiled = (Tokenizer(vocab, trained.merges, engine=engine) for engine in ("plain", "compiled"))
    texts = [many_words[:200_000], *many_words[:100_000].split(b"ddd")]
    assert [compiled.encode(text) for text in texts] == [plain.encode(text) for text in texts]
    assert len(compiled._encoder.switch.final.idle[-1].cache.slots) == 512


@pytest.mark.parametrize("missing", [b"", b"c"])
def test_engines_find_the_same_merges_behind_ranks(missing):
    rng = random.Random(0)
    for _ in range(30):
        made = [b"a", b"b", b"c"]
        made += [bytes(rng.choices(b"abc", k=rng.randint(2, 5))) for _ in range(20)]
        for _ in range(200):
            made.append((rng.choice(made) + rng.choice(made))[:40])
        tokens = sorted({*BYTE_TOKENS, *made} - {missing})
        rng.shuffle(tokens)
        packed = Packed.of(tokens, range(len(tokens)))
        assert Compiled.last_merges(packed).tolist() == Plain.last_merges(packed).tolist()


@pytest.mark.parametrize("tie_break", TIE_BREAKS)
@given(st.lists(awkward, max_size=5), patterns, st.none() | st.integers(1, 6), st.integers(1, 3))
def test_engines_learn_the_same(tie_break, documents, pattern, cap, min_frequency):
    options = {
        "pattern": pattern,
        "tie_break": tie_break,
        "max_token_bytes": cap,
        "min_frequency": min_frequency,
    }
    plain, compiled = (
        bpe_nb.train(documents, 400, special_tokens=["<s>"], engine=engine, **options)
        for engine in ("plain", "compiled")
    )
    assert plain.merges == compiled.merges
    assert plain == compiled


@pytest.mark.parametrize("tie_break", TIE_BREAKS)
def test_engines_learn_the_same_from_real_text(tie_break):
    text = samples.prose()[:100_000] + samples.parallel(["ja"])["ja"][:10_000]
    plain, compiled = (bpe_nb.train(text, 6000, tie_break=tie_break, engine=e) for e in ("plain", "compiled"))
    assert plain.merges == compiled.merges


@given(st.data(), st.text("abc ", max_size=150), st.sampled_from([0, 0.3]))
def test_engines_agree_on_hand_made_merges(data, text, dropout):
    """In any order, with repeats, and with several ways to one token."""
    tokens, merges = [b"a", b"b", b"c", b" "], []
    for _ in range(data.draw(st.integers(0, 12))):
        merges.append((data.draw(st.sampled_from(tokens)), data.draw(st.sampled_from(tokens))))
        tokens = list(dict.fromkeys([*tokens, b"".join(merges[-1])]))
    vocab = {70_000 - 3 * i: token for i, token in enumerate(tokens)}
    merges = data.draw(st.permutations(merges))
    plain, compiled = (Tokenizer(vocab, merges, pattern=None, engine=e) for e in ("plain", "compiled"))
    assert compiled.encode(text, dropout=dropout, seed=1) == plain.encode(text, dropout=dropout, seed=1)


@pytest.mark.parametrize("engine", ["plain", "compiled"])
def test_cs336_reference_merges(reference, engine):
    lines = (reference / "train-bpe-reference-merges.txt").read_text(encoding="utf-8").splitlines()
    tokenizer = bpe_nb.train_files(
        reference / "corpus.en", 500, pattern="gpt2", special_tokens=["<|endoftext|>"], engine=engine
    )
    assert tokenizer.merges == [tuple(map(from_gpt2, line.split(" "))) for line in lines]
    assert len(tokenizer.merges) == 243


@pytest.mark.parametrize("name", PATTERNS)
def test_vocabulary_is_rustbpes_and_ids_are_tiktokens(name):
    documents = [samples.prose()[:150_000], samples.code(100_000), *samples.parallel(["ru", "hi"]).values()]
    theirs = rustbpe.Tokenizer()
    theirs.train_from_iterator(iter(documents), 3000, pattern=PATTERNS[name])
    ranks = {bytes(token): i for token, i in theirs.get_mergeable_ranks()}
    ours = bpe_nb.train(documents, 3000, pattern=name, tie_break="lowest_id", engine="compiled")
    assert {token: i for i, token in ours.vocab.items()} == ranks
    encoding = tiktoken.Encoding(name, pat_str=PATTERNS[name], mergeable_ranks=ranks, special_tokens={})
    documents.append("".join(random.Random(0).choices(SCRAPS, k=5000)))
    assert ours.encode_batch(documents) == encoding.encode_ordinary_batch(documents)
