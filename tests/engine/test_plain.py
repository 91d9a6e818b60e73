"""The parts of the plain backend: their laws, their worst cases, and other people's results."""

import itertools
import random
from itertools import islice, pairwise

import pytest
import rustbpe
import tiktoken
from hypothesis import example, given
from hypothesis import strategies as st
from pipelines import words_in

from bpe_nb import samples
from bpe_nb._basics.running import Run
from bpe_nb._basics.utf8 import to_bytes
from bpe_nb._engine import plain_merger, plain_trainer
from bpe_nb._engine.plain import decode_bytes
from bpe_nb._engine.plain_merger import merge_by_rank
from bpe_nb._engine.plain_trainer import TIE_BREAKS, Merge, PlainTrainer
from bpe_nb._jobs.learning import Goal, bare_bytes, learn_merges
from bpe_nb._model.counts import WordCounts
from bpe_nb._model.model import Model
from bpe_nb._model.words import Packed
from bpe_nb._text.added_tokens import Spellings
from bpe_nb._text.patterns import PATTERNS, compile_pattern, cut_words
from bpe_nb.stages import BYTE_TOKENS, count_pairs, merge_everywhere, split_bytes, split_special

# One or two characters of each kind that a named pattern tells apart. U+10940 is newer than Unicode 16.
FRAGMENTS = [
    *"abstSTéÉǅʰ中किि1²٣ \t\n\r\x85\xa0\x1c\u2028'/.!€🐈ſ\U00010940",
    *["'s", "'LL", "'re", "  ", "\r\n", "1234"],
]
awkward_text = st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join)
awkward_bytes = st.lists(awkward_text.map(str.encode) | st.binary(max_size=3), max_size=4).map(b"".join)
# Few letters force ties and overlaps; 0 and 255 are the ends of the mirrored sort key.
small_word = st.lists(st.sampled_from([0, 97, 98, 255]), max_size=14).map(tuple)
word_table = st.dictionaries(small_word, st.integers(0, 4), max_size=6)


def as_ids(counts):
    return {tuple(word): count for word, count in counts.items()}


def spelled(steps):
    """The vocabulary, and the merges as byte strings, that `steps` make."""
    tokens = list(BYTE_TOKENS)
    for step in steps:
        tokens.append(tokens[step.left] + tokens[step.right])
    return dict(enumerate(tokens)), [(tokens[step.left], tokens[step.right]) for step in steps]


def learn(counts, n_merges, **options):
    return spelled(list(islice(PlainTrainer(as_ids(counts), **options), n_merges)))


def encode(data, ranks, pattern="gpt2"):
    return [token_id for word in cut_words(data, pattern) for token_id in merge_by_rank(word, ranks)]


def tiktoken_with(tokens, pattern):
    ranks = {token: rank for rank, token in enumerate(tokens)}
    return tiktoken.Encoding("test", pat_str=PATTERNS[pattern], mergeable_ranks=ranks, special_tokens={})


@pytest.fixture(scope="module")
def documents():
    return [samples.prose()[:30_000], samples.code(20_000), *samples.parallel(["ru", "hi", "ja"]).values()]


@pytest.mark.parametrize(
    ("text", "meant"),
    [("\ud83d\udc08", "🐈"), ("\udc08\ud83d", "��"), ("\ud83da", "�a"), ("\ud83d\ud83d\udc08", "�🐈")],
)
def test_surrogates_are_joined_or_replaced(text, meant):
    assert to_bytes("\ufeff" + text) == ("\ufeff" + meant).encode()


@pytest.mark.parametrize(
    "pattern", [*PATTERNS, None, r"\d+", r"a*", r"(a)(b)?", r"\b", r"a\Kb", r"(?r)\w{1,2}", r"(?s)."]
)
@given(data=awkward_bytes, pin=st.booleans())
def test_words_join_back(pattern, data, pin):
    words = cut_words(data, pattern, pin=pin)
    assert b"".join(words) == data
    assert all(words)


def test_groups_empty_matches_and_direction_do_not_confuse_the_cuts():
    assert cut_words(b"ab, ab", r"(a)(b)|x*") == [b"ab", b", ", b"ab"]
    assert cut_words(b"1111", r"(?r)\d{1,3}") == [b"1", b"111"]


def test_only_named_or_pinned_patterns_keep_to_unicode_16():
    data = "a\U00010940b".encode()
    assert len(cut_words(data, "gpt2")) == len(cut_words(data, r"\p{L}+", pin=True)) == 3


@pytest.mark.parametrize(
    "pattern", ["", "gpt-2", "gpt4", "GPT2", "gpt2 ", "cl100k_base", "none", "(", r"\p{Nope}"]
)
def test_a_bad_pattern_is_named(pattern):
    with pytest.raises(ValueError) as error:
        compile_pattern(pattern)
    assert repr(pattern) in str(error.value)


@pytest.mark.parametrize("pattern", PATTERNS)
@given(text=awkward_text)
@example(text="a\n  ")
def test_words_are_tiktokens(pattern, text):
    # tiktoken emits a word that is in its table whole. With every substring there, its tokens are its words.
    data = text.encode()
    parts = {data[start:end] for end in range(len(data) + 1) for start in range(end - 1)}
    theirs = tiktoken_with([*BYTE_TOKENS, *sorted(parts)], pattern)
    assert cut_words(data, pattern) == theirs.decode_tokens_bytes(theirs.encode_ordinary(text))


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_million_spaces(pattern):
    words = cut_words(b"a" + b" " * 1_100_000 + b"x and more", pattern)
    assert words == [b"a", b" " * 1_099_999, b" x", b" and", b" more"]


@given(st.text("ab|", max_size=12), st.lists(st.text("ab|", min_size=1, max_size=3), max_size=4))
def test_special_tokens_are_leftmost_then_longest(text, special):
    expected, at = [""], 0
    while at < len(text):
        found = max((token for token in special if text.startswith(token, at)), key=len, default="")
        if found:
            expected += [found, ""]
        else:
            expected[-1] += text[at]
        at += len(found) or 1
    cuts = [
        0,
        *(at for span in Spellings(map(str.encode, special)).every(text.encode()) for at in span),
        None,
    ]
    assert [text[start:end] for start, end in itertools.pairwise(cuts)] == expected
    assert split_special(text, special) == [piece for piece in expected if piece]


@pytest.mark.parametrize("cap", [None, 1, 2, 3, 5])
@pytest.mark.parametrize("tie_break", TIE_BREAKS)
@given(table=word_table)
def test_each_merge_is_the_one_that_the_rule_describes(tie_break, cap, table):
    # The book's loop, with the other tie rules and the limit on length written out.
    steps = list(PlainTrainer(table, tie_break=tie_break, max_token_bytes=cap))
    ids = {token: token_id for token_id, token in spelled(steps)[0].items()}
    words = {split_bytes(bytes(word)): count for word, count in table.items()}

    def allowed():
        return {pair: n for pair, n in count_pairs(words).items() if n and len(b"".join(pair)) <= (cap or 14)}

    for step in steps:
        counts, n_pairs = allowed(), count_pairs(words).total()
        tied = [pair for pair, n in counts.items() if n == max(counts.values())]
        oldest = min(tied, key=lambda pair: (ids[pair[0]], ids[pair[1]]))
        shortest = min(tied, key=lambda pair: (len(b"".join(pair)), b"".join(pair), ids[pair[0]]))
        pair = dict(zip(TIE_BREAKS, [max(tied), min(tied), oldest, shortest]))[tie_break]
        words = merge_everywhere(words, pair)
        assert step == (ids[pair[0]], ids[pair[1]], counts[pair], n_pairs - count_pairs(words).total())
    assert not allowed()


def test_other_starting_tokens_and_large_counts():
    assert PlainTrainer(as_ids({b"qu": 5_000_000_000, b"xy": 7})).lead()[:3] == (*b"qu", 5_000_000_000)
    assert list(PlainTrainer({(2, 0): 1, (1, 0): 1}, [b"a", b"b", b"b"])) == [
        (1, 0, 1, 1),
        (2, 0, 1, 1),
    ]


@pytest.mark.parametrize(
    ("n_merges", "options", "n_taken", "n_left"),
    [
        (0, {}, 0, 3),
        (2, {}, 2, 1),
        (10**30, {}, 3, 0),
        (9, {"target_ratio": 12 / 12}, 0, 3),
        (9, {"target_ratio": 12 / 7}, 1, 2),
        (9, {"target_ratio": 12 / 6}, 2, 1),
        (9, {"min_frequency": 4}, 1, 1),
        (9, {"min_frequency": 3}, 2, 0),
    ],
)
def test_the_driver_pulls_no_more_than_it_needs(n_merges, options, n_taken, n_left, monkeypatch):
    steps = iter([Merge(n, n, n, n) for n in (5, 3, 1)])
    monkeypatch.setattr(PlainTrainer, "__iter__", lambda _: steps)
    counts = WordCounts(Packed.of([b"a" * 12], [1]), "gpt2", {})
    goal = Goal(256 + n_merges, **options)
    assert len(learn_merges(bare_bytes("gpt2"), counts, goal, Run("plain")).merges) == n_taken
    assert len(list(steps)) == n_left


@pytest.mark.parametrize("pattern", ["gpt2", "cl100k"])
def test_lowest_id_gives_rustbpes_vocabulary(documents, pattern):
    theirs = rustbpe.Tokenizer()
    theirs.train_from_iterator(iter(documents), 1500, pattern=PATTERNS[pattern])
    vocab, _ = learn(words_in(documents, pattern), 1500 - 256, tie_break="lowest_id")
    assert vocab == {rank: bytes(token) for token, rank in theirs.get_mergeable_ranks()}


@given(
    st.lists(st.integers(0, 3), max_size=14),
    st.dictionaries(st.tuples(*[st.integers(0, 3)] * 2), st.tuples(*[st.integers(0, 3)] * 2), min_size=4),
)
def test_ranks_in_any_order_merge_one_pair_at_a_time(ids, ranks):
    expected = list(ids)
    while known := [(ranks[p][0], at, ranks[p][1]) for at, p in enumerate(pairwise(expected)) if p in ranks]:
        _, at, new_id = min(known)
        expected[at : at + 2] = [new_id]
    assert merge_by_rank(ids, ranks) == expected


def test_a_repeated_merge_takes_its_last_rank():
    vocab = {5: b"a", 3: b"b", 9: b"ab", 0: b"ba"}
    model = Model.of(vocab, [(b"a", b"b"), (b"b", b"a"), (b"a", b"b")])
    assert merge_by_rank([5, 3, 5], model.ranks) == [5, 0]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_ids_are_tiktokens(documents, pattern):
    training, held_out = samples.hold_out("".join(documents))
    vocab, merges = learn(words_in([training], pattern), 1000)
    text = held_out + "".join(random.Random(0).choices(FRAGMENTS, k=5000))
    ids = encode(text.encode(), Model.of(vocab, merges).ranks, pattern)
    assert ids == tiktoken_with(vocab.values(), pattern).encode_ordinary(text)
    assert decode_bytes(ids, vocab) == text.encode()


@pytest.mark.parametrize("token_id", [280, -1, 2**40])
def test_an_unknown_id_is_named(token_id):
    with pytest.raises(ValueError, match=f"id {token_id} is not"):
        decode_bytes([97, token_id], {97: b"a", 300: b"<s>"})


@pytest.mark.parametrize(
    "word", [b"gt" * 50_000, bytes(random.Random(0).choices(b"acgt", k=50_000))], ids=["repeats", "random"]
)
def test_work_on_one_long_word_is_linear(word, monkeypatch):
    # Counting looks at the chain, unlike timing, gives the same answer on a busy computer.
    class CountingChain(plain_trainer.Chain):
        n_looks = 0

        def pair_at(self, place):
            CountingChain.n_looks += 1
            return super().pair_at(place)

    monkeypatch.setattr(plain_trainer, "Chain", CountingChain)
    monkeypatch.setattr(plain_merger, "Chain", CountingChain)
    steps = list(islice(PlainTrainer({tuple(word): 1}), 1000))
    vocab, merges = spelled(steps)
    ids = merge_by_rank(word, Model.of(vocab, merges).ranks)
    assert len(ids) == len(word) - sum(step.saved for step in steps)
    assert decode_bytes(ids, vocab) == word
    assert len(word) < CountingChain.n_looks < 20 * len(word)
