"""`bpe-nb classic` and `bpe-nb inspect`, as a user runs them."""

import gzip
import os
import sys
from functools import partial
from pathlib import Path

import pytest

import bpe_nb
from bpe_nb import classic
from bpe_nb._jobs import learning_classic

EXAMPLE = "low " * 5 + "lower " * 2 + "newest " * 6 + "widest " * 3


@pytest.fixture
def run(scratch, command):
    "Runs a command beside three models. It returns the output, or the messages if the command is to fail."
    Path("text.txt").write_text(EXAMPLE)
    classic.train(EXAMPLE, 5).save("classic.json")
    classic.learn_codes(EXAMPLE, 5).save("codes")
    bpe_nb.train(EXAMPLE, 262).save("bytes.json")

    def run(line, stdin="", status=0):
        out, err = command(line.split() if isinstance(line, str) else line, stdin.encode(), status)
        return err if status else out.decode()

    return run


def test_the_commands_write_what_python_writes(run):
    Path("text.txt.gz").write_bytes(gzip.compress(EXAMPLE.encode()))
    run("classic train text.txt.gz -s 5 -o trained.json")
    assert Path("trained.json").read_bytes() == Path("classic.json").read_bytes()
    assert run("classic learn --merges 5", EXAMPLE) == Path("codes").read_text()
    wanted = classic.load_codes("codes").segment(EXAMPLE, separator="+", dropout=0.5, seed=4)
    assert run("classic segment codes text.txt --joiner + --dropout 0.5 --seed 4") == wanted
    ids = classic.load("classic.json").encode(EXAMPLE, dropout=0.5, seed=4)
    assert run("classic encode classic.json text.txt --dropout 0.5 --seed 4") == " ".join(map(str, ids))


def test_segmenting_keeps_the_lines(run):
    assert run("classic segment codes", "lo\u2028w\r\n\r\n lo ") == "lo@@ \u2028@@ w\r\n\r\n l@@ o "


@pytest.mark.parametrize("size", [1, 2, 7, 1000])
def test_ids_come_back_line_for_line_wherever_blocks_end(run, monkeypatch, size):
    monkeypatch.setattr(learning_classic, "line_blocks", partial(learning_classic.line_blocks, size=size))
    monkeypatch.setattr("bpe_nb._corpus.opening.BLOCK_BYTES", size)
    text = " newest   low \r\n\nlower\twidest\nlow"
    ids = run("classic encode classic.json", text)
    model = classic.load("classic.json")
    assert ids == "\n".join(" ".join(map(str, model.encode(line))) for line in text.split("\n"))
    assert run("classic decode classic.json", ids) == "newest low\n\nlower widest\nlow"


@pytest.mark.parametrize(
    ("line", "stdin", "cause"),
    [
        ("classic learn -s 5", "", "no words"),
        ("classic learn -s 5 absent.txt", "", "absent.txt"),
        ("classic segment codes text.txt -o codes", "", "codes"),
        ("classic segment bytes.json", "low", "line 1 of a codes file"),
        ("classic segment codes --dropout 2", "low", "from 0 to 1"),
        ("classic encode codes", "low", "classic segment"),
        ("classic encode bytes.json", "low", "not a classic model"),
        ("classic decode classic.json", "1 99", "id 99"),
        ("classic decode classic.json", "1 \x1b[2J", "is not an id"),
        ("inspect bytes.json absent.txt", "", "absent.txt"),
        ("inspect bytes.json --id 999", "", "id 999"),
        ("inspect codes", "", "bpe_nb.classic"),
    ],
)
def test_a_mistake_gets_one_line(run, line, stdin, cause):
    message = run(line, stdin, status=1).removesuffix("\n")
    assert cause in message and message.isprintable()


def test_usage_mistakes(run):
    assert "--joiner" in run("classic segment codes --separator ##", status=2)
    assert "either FILES or --text" in run("inspect bytes.json text.txt --text hello", status=2)


def test_inspect_sets_the_two_kinds_side_by_side(run):
    lines = run(["inspect", "classic.json", "--text", "lowest", "--against", "bytes.json"]).splitlines()
    assert [line.split() for line in lines[1:]] == [
        ["classic.json", "2", "3.00", "low", "est_"],
        ["bytes.json", "2", "3.00", "low", "est"],
    ]


def test_inspect_lists_unused_tokens(run):
    report = run("inspect classic.json -", "low low\n")
    assert "unused merged tokens: 3\nes est est_\nunused but as parts of used tokens: 1\nlo\n" in report
    assert "8 bytes, 4 tokens" in report


@pytest.mark.parametrize(
    ("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)]
)
def test_colour_is_for_terminals_that_want_it(run, monkeypatch, variables, coloured):
    assert "\x1b" not in run("inspect bytes.json --text low")
    kept = {name: value for name, value in os.environ.items() if name not in ("NO_COLOR", "TERM")}
    monkeypatch.setattr(os, "environ", kept | variables)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert ("\x1b" in run("inspect bytes.json --text low")) == coloured
