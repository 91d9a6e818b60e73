"""The frame of `bpe-nb`, and its train, count, encode and decode commands."""

import inspect
import os
import signal
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import click
import pytest
from processes import posix_only

import bpe_nb
from bpe_nb._cli.main import COMMANDS, cli
from bpe_nb._cli.train import train
from bpe_nb._corpus.options import Reading

TEXT = "low lower<|end|>newest widest\r\n naïve 😀 \0 \x1b[2J low lower the end".encode()
PROGRAM = [sys.executable, "-c", "import sys; from bpe_nb._cli.main import main; sys.exit(main())"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_bytes(TEXT)
    bpe_nb.train(TEXT, 270, special_tokens=["<|end|>"], engine="plain").save("model.json")


def test_help_loads_no_part_of_the_library():
    script = "import sys; from bpe_nb._cli.main import main\n"
    script += "for args in [], ['train'], ['encode']: main([*args, '--help'])\n"
    script += "print(sorted({'numpy', 'regex', 'numba', 'matplotlib'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("\n[]\n")


@pytest.mark.parametrize("name", [name for section in COMMANDS.values() for name in section])
def test_every_listed_command_has_help(command, name):
    assert f"  {name} ".encode() in command("--help")[0]
    assert command(f"{name} --help")[0].startswith(f"Usage: bpe-nb {name}".encode())


def test_train_offers_every_option_of_the_library():
    keywords = {*inspect.signature(bpe_nb.train).parameters, *(option.name for option in fields(Reading))}
    assert keywords - {option.name for option in train.params} == {"texts"}


@pytest.mark.parametrize(
    "flags, options",
    [
        ("--special '<|end|>' --special '<pad>'", {"special_tokens": ["<|end|>", "<pad>"]}),
        ("--pattern none --tie-break smallest", {"pattern": None, "tie_break": "smallest"}),
        (r"--pattern '\w+' --max-token-bytes 2", {"pattern": r"\w+", "max_token_bytes": 2}),
        ("--min-frequency 3 --workers 1", {"min_frequency": 3}),
        ("--target-ratio 1.2 --engine plain", {"target_ratio": 1.2}),
        ("--superwords-from 260 --seed 4", {"superwords_from": 260, "seed": 4}),
    ],
)
def test_train_equals_the_library(command, flags, options):
    bpe_nb.train(TEXT, 270, **options).save("library.json")
    for source in ("a.txt", "", "-"):
        assert command(f"train {source} --vocab-size 270 -o out.json {flags}", TEXT)[0] == b""
        assert Path("out.json").read_bytes() == Path("library.json").read_bytes()


def test_counts_add_up_and_bring_their_settings(command):
    settings = "--pattern o200k --special '<|end|>'"
    command(f"count {settings} -o 1.counts", TEXT)
    command("count 1.counts a.txt -o 2.counts")
    command("train 2.counts 1.counts --vocab-size 270 --min-frequency 4 -o counts.json")
    Path("b.txt").write_bytes(TEXT)
    command(f"train a.txt b.txt - {settings} --vocab-size 270 --min-frequency 4 -o text.json", TEXT)
    assert Path("counts.json").read_bytes() == Path("text.json").read_bytes()
    assert (
        "'o200k', not 'gpt2'" in command("train 1.counts --pattern gpt2 --vocab-size 270 -o x", status=1)[1]
    )
    assert "warning: dropped the" in command("count a.txt --max-words 2 -o 3.counts")[1]


@pytest.mark.parametrize(
    "out", ["ids.bin", "ids.npy", "ids.txt", "tokens", "v1.0/ --shard-bytes 16 --suffix .npy"]
)
def test_a_text_round_trips_through_every_output(command, out):
    assert command(f"encode model.json a.txt --no-ordinary -o {out}") == (b"", "")
    assert command(f"decode model.json {out.split()[0]}") == (TEXT, "")


def test_pipes(command):
    tokenizer = bpe_nb.load("model.json")
    for flags, ids in [
        ("--no-ordinary", tokenizer.encode(TEXT, ordinary=False)),
        ("--ordinary --end-of-document 269", [*tokenizer.encode_ordinary(TEXT), 269]),
        ("--no-ordinary --dropout 0.5 --seed 2", tokenizer.encode(TEXT, dropout=0.5, seed=2, ordinary=False)),
    ]:
        assert command(f"encode model.json {flags}", TEXT)[0].decode() == " ".join(map(str, ids)) + "\n"
    printed = command("encode model.json --no-ordinary --progress", TEXT)
    assert command("decode model.json", printed[0])[0] == TEXT and "Encoding" in printed[1]
    assert command("decode model.json", printed[0].decode().encode("utf-16"))[0] == TEXT
    assert command("decode model.json --dtype uint16", b"h\0i\0")[0] == b"hi"
    assert command("decode model.json", command("encode model.json")[0])[0] == b""


@pytest.mark.parametrize(
    "line, stdin, cause",
    [
        ("train no.txt --vocab-size 300 -o x", b"", "no.txt: No such file"),
        ("train empty.txt --vocab-size 300 -o x", b"", "empty.txt: empty"),
        ("train --vocab-size 300 -o x", b"", "standard input: empty"),
        ("train a.txt --vocab-size 256 --special s -o x", b"", "at least 257"),
        ("train a.txt --vocab-size 300 --pattern '(' -o x", b"", "missing )"),
        ("train --vocab-size 300 -o no/x", b"\xff", "no/x: Cannot be written"),
        ("train --vocab-size 300 -o .", b"\xff", "is a folder"),
        ("train a.txt --vocab-size 300 -o ./a.txt", b"", "is an input"),
        (
            "train --vocab-size 300 -o x",
            b"caf\xe9",
            "offset 3; name its encoding with --encoding ..., or replace",
        ),
        ("count --format jsonl -o x", b'{"\\u001b[2J": 1}', "'\\x1b[2J'; choose one with --field ...)"),
        ("count a.txt --encoding nope -o x", b"", "unknown text encoding 'nope'"),
        ("encode a.txt a.txt", b"", "a.txt: this is not"),
        ("encode empty.txt a.txt", b"", "empty.txt: the file is empty"),
        ("encode model.json a.txt -o x.json", b"", "must end in .bin"),
        ("encode model.json a.txt -o a.txt", b"", "is an input"),
        ("encode model.json a.txt --end-of-document '</s>'", b"", "not a special token"),
        ("encode model.json a.txt --dropout 2", b"", "from 0 to 1"),
        ("decode model.json -o model.json", b"1", "is an input"),
        ("decode model.json -o x", b"104 9999", "9999"),
        ("decode model.json", b"104\n1e3", "line 2: '1e3' is not an id"),
        ("decode model.json", b"9" * 30, "is not an id"),
        ("decode model.json", b"h\0i\0", "--dtype uint16"),
        ("decode model.json empty.npy", b"", "empty.npy: the header"),
        ("decode model.json .", b"", "no manifest.json"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(command, line, stdin, cause):
    for name in ("empty.txt", "empty.npy"):
        Path(name).touch()
    before = {path: path.read_bytes() for path in Path().iterdir()}
    out, err = command(line, stdin, status=1)
    assert out == b"" and err.startswith("bpe-nb: error: ") and cause in err and err.count("\n") == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    "line, cause",
    [
        ("--nope", "--nope"),
        ("train a.txt -o x", "--vocab-size"),
        ("train a.txt -o x --vocab-size many", "'many'"),
        ("count a.txt -o x --sample-bytes lots", "not a size"),
        ("encode model.json a.txt --shard-bytes 1MB", "name a folder"),
        ("encode model.json a.txt --dropout 0.1 -o tokens", "cannot write shards"),
    ],
)
def test_a_wrong_command_line_gets_one_line(command, line, cause):
    err = command(line, status=2)[1]
    assert cause in err and "--help" in err and err.count("\n") == 1


@posix_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_work_and_leaves_the_older_file(number):
    Path("ids.bin").write_bytes(b"older")
    with subprocess.Popen(
        [*PROGRAM, "encode", "model.json", "--engine", "plain", "-o", "ids.bin"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write(TEXT * 5000)  # More than a pipe holds, so the reading has begun.
        process.stdin.flush()
        process.send_signal(number)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 128 + number
    assert Path("ids.bin").read_bytes() == b"older" and len(os.listdir()) == 3


@posix_only
def test_output_that_cannot_be_written():
    command = [*PROGRAM, "encode", "model.json", "a.txt", "--ordinary"]
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    closed = subprocess.run(command, stdout=writing_end, stderr=subprocess.PIPE)
    os.close(writing_end)
    assert (closed.returncode, closed.stderr) == (141, b"")
    if os.path.exists("/dev/full"):
        with open("/dev/full", "wb") as full:
            failed = subprocess.run(command, stdout=full, stderr=subprocess.PIPE)
        assert (failed.returncode, failed.stderr) == (1, b"bpe-nb: error: No space left on device\n")


def commands_under(group, path=()):
    for name in group.list_commands(click.Context(group)):
        command = group.get_command(click.Context(group), name)
        if isinstance(command, click.Group):
            yield from commands_under(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


def test_every_flag_that_takes_one_value_says_when_it_is_repeated(command):
    n_flags = 0
    for name, each in commands_under(cli):
        for option in each.params:
            if isinstance(option, click.Option) and not option.is_flag:
                flag, n_flags = option.opts[-1], n_flags + 1
                said = command(f"{name} {flag} 1 {flag}=2 --help")[1]
                assert ("takes one value and is given 2" in said) != option.multiple, (name, flag)
    assert n_flags > 100


def test_repeated_patterns_are_a_chain_of_which_none_is_no_part(command):
    assert "warning" not in command("count a.txt --pattern gpt2 --pattern o200k -o a.counts")[1]
    assert bpe_nb.load_counts("a.counts").pattern == ("gpt2", "o200k")
    for flags in ("--pattern gpt2 --pattern none", "--pattern none --pattern gpt2"):
        assert "cannot be chained" in command(f"count a.txt {flags} -o b.counts", status=2)[1]
