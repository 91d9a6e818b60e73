"""One short pass through the product, for macOS, Windows and Arm. It needs only the wheel and pytest."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from processes import python

import bpe_nb
from bpe_nb import samples
from bpe_nb._basics.locks import locked

TEXT = samples.prose()[:30_000] + "naïve кошка 猫 🐈\r\n" * 20
DOCUMENTS = [TEXT[start : start + 500] for start in range(0, len(TEXT), 500)]


def bpe_nb_command(*arguments, **variables):
    code = f"from bpe_nb._cli.main import main; raise SystemExit(main({list(arguments)!a}))"
    return python(code, **variables)


@pytest.fixture
def corpus(scratch):
    Path("data").mkdir()
    rows = "".join(json.dumps({"text": text}) + "\n" for text in DOCUMENTS)
    Path("data", "rows.jsonl").write_text(rows, encoding="utf-8")
    return "data"


@pytest.mark.parametrize("options", [{"pattern": "o200k"}, {"alphabet": "characters"}])
def test_both_engines_train_encode_and_write_the_same_shards(corpus, options):
    found = []
    for engine in ("plain", "compiled"):
        tokenizer = bpe_nb.train_files(corpus, 700, special_tokens=["<end>"], engine=engine, **options)
        tokenizer.save("model.json")
        for _ in range(2):  # The second run finds the folder finished.
            files = tokenizer.encode_files(corpus, engine, shard_bytes=4000, validation=0.2, workers=2)
        stored = [*files, *files.validation]
        assert sorted(tokenizer.decode(ids[:-1]) for ids in stored) == sorted(DOCUMENTS)
        assert tokenizer.decode(tokenizer.encode(TEXT * 40)) == TEXT * 40
        found.append([path.read_bytes() for path in [Path("model.json"), *files.paths]])
    assert found[0] == found[1]


def test_the_commands_round_trip_a_file_and_a_later_process_needs_no_compiler(scratch):
    Path("a.txt").write_bytes(TEXT.encode())
    bpe_nb_command("train", "a.txt", "--vocab-size", "400", "-o", "model.json", "--engine", "compiled")
    bpe_nb_command("encode", "model.json", "*.txt", "-o", "ids.bin", "--engine", "compiled")
    bpe_nb_command("decode", "model.json", "ids.bin", "-o", "back.out")
    assert Path("back.out").read_bytes() == TEXT.encode()
    bpe_nb_command("convert", "model.json", "--format", "huggingface", "-o", "exported")
    code = """
import sys, bpe_nb
print(len(bpe_nb.load("exported", engine="compiled").encode(" the")), "numba" in sys.modules)
"""
    assert python(code).stdout == "1 False\n"


def test_a_report_survives_an_output_that_is_not_utf_8(scratch):
    bpe_nb.train(TEXT, 400).save("model.json")
    done = subprocess.run(
        [
            sys.executable,
            "-c",
            "from bpe_nb._cli.main import main; raise SystemExit(main())",
            "inspect",
            "model.json",
        ],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
    )
    assert done.returncode == 0 and b"400" in done.stdout, done.stderr


def test_two_runs_cannot_write_to_one_folder(corpus):
    Path("ids").mkdir()
    with locked(Path("ids/.lock")), pytest.raises(OSError, match="another run is writing"):
        bpe_nb.train("", 256).encode_files(corpus, "ids")
    assert len(bpe_nb.train("", 256).encode_files(corpus, "ids")) == len(DOCUMENTS)
