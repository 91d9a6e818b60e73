"""A text gets the same ids from the library, from files and from the command line, however it is cut."""

import json
import random
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from cutting import cut_small
from pipelines import with_steps

import bpe_nb
from bpe_nb import Corpus, Tokenizer, classic
from bpe_nb._jobs import learning_classic
from bpe_nb._vocabulary import superwords

TEXT = (
    "".join(random.Random(0).choices(["low", " lower", " the", " newest", "\n", "é", "<s>"], k=3000)) + "\0"
)
KINDS = [{}, {"pattern": None}, {"pattern": r"\w+"}, {"superwords_from": 262}]


@pytest.fixture(autouse=True)
def files(scratch):
    Path("a.txt").write_bytes(TEXT.encode())


@pytest.fixture
def run(command):
    def run(line, status=0):
        "What a command prints, or else its messages. Standard input is empty."
        out, err = command(line, status=status)
        return out.decode() or err

    return run


@pytest.mark.parametrize("engine", ["plain", "compiled"])
@pytest.mark.parametrize("kind", KINDS, ids=str)
@pytest.mark.parametrize("dropout", [0, 0.3])
def test_a_file_gets_the_ids_of_its_text_wherever_blocks_end(run, monkeypatch, engine, kind, dropout):
    tokenizer = bpe_nb.train(TEXT, 280, special_tokens=["<s>"], engine=engine, **kind)
    tokenizer.save("model.json")
    expected = tokenizer.encode(TEXT, dropout=dropout, seed=7, ordinary=False)
    cut_small(monkeypatch, 50, read_bytes=61)
    tokenizer.encode_file(Path("a.txt"), Path("a.npy"), dropout=dropout, seed=np.int64(7), ordinary=False)
    assert np.load("a.npy").tolist() == expected
    printed = run(f"encode model.json a.txt --no-ordinary --dropout {dropout} --seed 7 --engine {engine}")
    assert list(map(int, printed.split())) == expected


NO_SPACES = "".join(
    random.Random(1).choices(["ab", "ba", ".", ".<s>", "<s>", "<s", ">", "<a>", "é", "e\u0301", "7"], k=300)
)


HABITS = {
    "added tokens": {},
    "template": {"template": (("<s>",), ("<a>",))},
    "normal form": {"normal_form": "NFC", "late": frozenset(["<a>"])},
    "swallowed spaces": {
        "prefix_space": True,
        "lstrip": frozenset(["<s>"]),
        "single_word": frozenset(["<a>"]),
    },
    "two splits": {"splits": (r"\p{N}",), "whole_words": True},
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("engine", ["plain", "compiled"])
@pytest.mark.parametrize(
    "kind, habit",
    [*((kind, None) for kind in [*KINDS, {"pattern": "o200k"}]), *(({}, habit) for habit in HABITS)],
    ids=str,
)
def test_every_entry_point_gives_one_answer_under_every_option(run, monkeypatch, engine, kind, habit):
    documents = [NO_SPACES, "", TEXT[:300], "<s>"]
    model = bpe_nb.train(documents, 300, special_tokens=["<s>", "<a>"], **kind)._model
    if habit:
        special, added = ({text: model.special_tokens[text]} for text in ("<s>", "<a>"))
        model = with_steps(model, special, added, **HABITS[habit])
    model = Tokenizer._of(model).extended(special_tokens=["<e>"])._model
    whole, tokenizer = Tokenizer._of(model, "plain"), Tokenizer._of(model, engine)
    tokenizer.save("model.json")
    Path("a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
    Path("a.txt").write_bytes(NO_SPACES.encode())
    settings = list(product([False, True], [False, True], [None, 0.3]))
    encode = {False: partial(Tokenizer.encode, ordinary=False), True: Tokenizer.encode_ordinary}
    expected = {
        (ordinary, template, p): [
            encode[ordinary](whole, text, template=template, dropout=p or 0, seed=5) for text in documents
        ]
        for ordinary, template, p in settings
    }
    curve, scores = bpe_nb.compression_curve(whole, documents), bpe_nb.compare({"a": whole}, documents)

    cut_small(monkeypatch, 13)
    for (ordinary, template, p), ids in expected.items():
        options, chance = {"ordinary": ordinary, "template": template}, {"dropout": p or 0, "seed": 5}
        assert encode[ordinary](tokenizer, NO_SPACES, template=template, **chance) == ids[0]
        tokenizer.encode_file("a.txt", "a.npy", workers=1 + ordinary, **options, **chance)
        assert np.load("a.npy").tolist() == ids[0]
        flags = "--ordinary" if ordinary else "--no-ordinary"
        flags += " --template" * template + f" --dropout {p or 0} --seed 5"
        assert list(map(int, run(f"encode model.json a.txt {flags} --engine {engine}").split())) == ids[0]
        for size in () if p else (150, 10**6):
            files = tokenizer.encode_files(
                "a.jsonl", f"{ordinary}{template}{size}", shard_bytes=size, end_of_document="<e>", **options
            )
            assert [each.tolist() for each in files] == [[*each, model.added_ids["<e>"]] for each in ids]
        if not (p or template):
            assert tokenizer.encode_batch(documents, ordinary=ordinary) == ids
    assert list(tokenizer.encode_iterable(iter(NO_SPACES), ordinary=False)) == expected[False, False, None][0]
    assert tokenizer.count(NO_SPACES * 8, ordinary=False) == len(
        whole._encoder.encode((NO_SPACES * 8).encode())
    )
    assert bpe_nb.compression_curve(tokenizer, documents) == curve
    assert bpe_nb.compare({"a": tokenizer}, documents) == scores


@pytest.mark.parametrize("own_seed", [{}, {"seed": 1}], ids=str)
def test_the_seed_of_a_job_leaves_a_corpus_its_own_sample(own_seed):
    corpus, tokenizer = (
        Corpus("a.txt", sample_bytes=600, **own_seed),
        bpe_nb.train(TEXT, 270, special_tokens=["<e>"]),
    )
    drawn = list(corpus)
    assert drawn != list(Corpus("a.txt", sample_bytes=600, seed=2))
    tokenizer.encode_file(corpus, "a.npy", dropout=0.1, seed=2)
    tokenizer.encode_file(Corpus.from_documents(drawn), "b.npy", dropout=0.1, seed=2)
    assert np.load("a.npy").tolist() == np.load("b.npy").tolist()
    options = {"superwords_from": 262, "seed": 2}
    expected = bpe_nb.train(drawn, 280, **options)
    assert bpe_nb.train_files(corpus, 280, **options) == bpe_nb.train(corpus, 280, **options) == expected


def test_the_seed_of_curve_draws_the_sample_for_superwords(run, monkeypatch):
    monkeypatch.setattr(superwords, "SAMPLE_BYTES", 600)
    tables = []
    for seed in (1, 2):
        run(f"curve a.txt --vocab-size 275 --superwords-from 262 --seed {seed} --csv c.csv -o c.svg")
        tables.append(Path("c.csv").read_text())
    assert tables[0] != tables[1]


def test_a_model_with_no_pattern_comes_back_from_a_rank_file(run):
    run("train a.txt --pattern none --vocab-size 270 -o model.json")
    assert "'none'" in run("convert model.json --format tiktoken -o ranks")
    run("convert ranks --pattern none -o back.json")
    assert run("encode back.json a.txt") == run("encode model.json a.txt --pattern none")
    assert bpe_nb.load("back.json").pattern is None


@pytest.mark.parametrize("engine", ["plain", "compiled"])
def test_classic_dropout_goes_on_across_blocks(run, monkeypatch, engine):
    monkeypatch.setattr(learning_classic.line_blocks, "__defaults__", (500,))
    cut_small(monkeypatch, 500)
    model = classic.train(TEXT, 12)
    model.save("classic.json")
    printed = run(f"classic encode classic.json a.txt --dropout 0.3 --seed 4 --engine {engine}")
    assert list(map(int, printed.split())) == model.encode(TEXT, dropout=0.3, seed=4)
