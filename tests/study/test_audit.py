"""What is in a vocabulary, and dropping what should not be."""

import csv
import pickle
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from published import rank_file

import bpe_nb
from bpe_nb import samples
from bpe_nb._study.audit import class_of

SPAM = "=SUM(A1) <b>\x1b[2J BuyNow 2026 ---- 猫\n"
DOCUMENTS = [*samples.prose()[:20_000].split("\n\n"), SPAM * 99, "", "the end<s>"]
TOKENIZER = bpe_nb.train(DOCUMENTS, 700, special_tokens=["<s>"], pattern="cl100k")


@pytest.mark.parametrize("engine", ["plain", "compiled"])
def test_uses_and_documents_are_those_of_encode(engine):
    long_one = "the first word " * 90_000 + "zebra " + "the first word " * 90_000  # It spans blocks.
    documents = [*DOCUMENTS, long_one, "the"]
    encoded = TOKENIZER.encode_batch(documents, ordinary=False)
    uses, n_documents = (Counter(i for ids in encoded for i in each(ids)) for each in (list, set))
    found = bpe_nb.audit(bpe_nb.load(TOKENIZER, engine=engine), iter(documents))
    assert [(row.id, row.token, row.n_uses, row.n_documents) for row in found] == [
        (id_, token, uses[id_], n_documents[id_]) for id_, token in TOKENIZER.vocab.items()
    ]
    assert (found.n_documents, found.rows[-1].token_class) == (len(documents), "special")
    assert pickle.loads(pickle.dumps(found)) == found


@pytest.mark.parametrize(
    "expected, tokens",
    {
        "word": ["a", " the", "'s", " don't", "猫", " किताब", "(self"],
        "digits": ["7", " 2026", "½"],
        "white space": [" ", "\n\n", "\t ", "\u3000"],
        "punctuation": [",", " €", ".\n"],
        "punctuation run": ["----", " */\n", "();"],
        "phrase": [" of the", ", and so"],
        "other": ["x86", "\0", "", "a_b"],
        "partial UTF-8": [b"\xe2", b" \xd0", b"\x80a"],
    }.items(),
)
def test_classes(expected, tokens):
    assert {class_of(each if isinstance(each, bytes) else each.encode()) for each in tokens} == {expected}


def test_tokens_stay_text_in_the_summary_and_the_csv(scratch, command):
    unsplit = bpe_nb.train(DOCUMENTS, 700, pattern=None, max_token_bytes=12)
    unsplit.save("m.json")
    Path("a.txt").write_bytes("<|doc|>".join(DOCUMENTS).encode())
    found = bpe_nb.audit(unsplit, bpe_nb.Corpus("a.txt", separator="<|doc|>"))
    assert "<b>" not in found._repr_html_() and "\x1b" not in repr(found)
    assert max(map(len, repr(found).splitlines())) <= 100
    out = command("inspect m.json a.txt --separator '<|doc|>' --csv t.csv")[0].decode()
    assert repr(found) in out and "tokens that only one of" in out
    with open("t.csv", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(bytes.fromhex(row["hex"][2:]), row["class"], int(row["n_documents"])) for row in rows] == [
        (row.token, row.token_class, row.n_documents) for row in found
    ]
    assert not [row for row in rows if row["token"][0] in "=+-@" or not row["token"].isprintable()]


def test_what_cannot_be_audited_is_named(scratch):
    with pytest.raises(ValueError, match="empty"):
        bpe_nb.audit(TOKENIZER, [])
    with pytest.raises(ValueError, match="word counts"):
        bpe_nb.audit(TOKENIZER, bpe_nb.count_files(bpe_nb.Corpus.from_documents("a")))


@given(st.sets(st.integers(256, 698), max_size=6))
def test_dropping_removes_just_the_tokens_and_those_built_on_them(ids):
    gone = {TOKENIZER.token(id_) for id_ in ids}
    for left, right in TOKENIZER.merges:
        if left in gone or right in gone:
            gone.add(left + right)
    smaller = TOKENIZER.pruned(drop=ids)
    assert list(smaller.vocab.values()) == [token for token in TOKENIZER.vocab.values() if token not in gone]
    assert smaller == TOKENIZER.pruned(drop=map(TOKENIZER.token, ids))
    assert smaller.decode(smaller.encode(SPAM)) == SPAM


def test_dropping_and_pruning_together(scratch, command):
    both = TOKENIZER.pruned(DOCUMENTS, 600, drop=[" BuyNow"])
    assert both.vocab_size == 600 and b" BuyNow" not in both.vocab.values()
    assert both == TOKENIZER.pruned(drop=[" BuyNow"]).pruned(DOCUMENTS, 600)
    with pytest.warns(UserWarning, match="leaves 699 tokens, which is fewer than the 700"):
        TOKENIZER.pruned(DOCUMENTS, 700, drop=[" BuyNow"])
    TOKENIZER.save("m.json")
    command("prune m.json --drop ' BuyNow' --drop 300 -o new.json")
    assert bpe_nb.load("new.json") == TOKENIZER.pruned(drop=[" BuyNow", 300])


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"drop": ["a"]}, "must stay"),
        ({"drop": ["<s>"]}, "must stay"),
        ({"drop": ["no such token"]}, "not one token"),
        ({"drop": [9999]}, "not in the vocabulary"),
        ({"drop": " the"}, "must be a list"),
        ({"drop": [" the"], "keep": ["in the end"]}, "`keep=...`"),
        ({"texts": "some"}, "both texts and a vocab_size"),
    ],
)
def test_what_cannot_be_dropped_is_named(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        TOKENIZER.pruned(**options)


def test_a_token_that_only_a_whole_word_reaches_can_be_dropped():
    llama = bpe_nb.load(rank_file("llama3"))
    smaller = llama.pruned(drop=[" việc"])
    assert (llama.count(" việc"), smaller.vocab_size) == (1, llama.vocab_size - 1) and smaller.count(
        " việc"
    ) > 1
