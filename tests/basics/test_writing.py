"""A write destroys nothing that the user did not ask to replace, and leaves nothing behind."""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest
from published import hub_file

import bpe_nb
from bpe_nb import classic

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")

TEXT = "low lower newest widest\n" * 20
PROGRAM = [sys.executable, "-c", "import sys; from bpe_nb._cli.main import main; sys.exit(main())"]
TOKENIZER = bpe_nb.train(TEXT, 266, pattern="gpt2", special_tokens=["<s>"], engine="plain")


@pytest.fixture(autouse=True)
def files(scratch):
    Path("data").mkdir()
    Path("data/a.txt").write_text(TEXT)
    Path("ids.txt").write_text("104 105\n")
    TOKENIZER.save("m.json")
    TOKENIZER.export("hf", "huggingface")
    TOKENIZER.export("pair", "gpt2")
    classic.train(TEXT, 5).save("classic.json")
    classic.learn_codes(TEXT, 5).save("codes")


def shell(line):
    line = line.replace("bpe-nb", shlex.join(PROGRAM))
    done = subprocess.run(["bash", "-c", line], capture_output=True, text=True, timeout=120)
    return done.returncode, done.stderr


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


WRITERS = [
    "train {text} --vocab-size 260 -o {out}",
    "count {text} -o {out}",
    "encode {model} {text} -o {out}",
    "curve {text} -m {model} -o c.svg --csv {out}",
    "compare {text} -m {model} --csv {out}",
    "compare ids.txt --parallel en={text} -m {model} --csv {out}",
    "extend {model} {text} --vocab-size 268 -o {out}",
    "extend {model} {text} --vocab-size 268 -o new.json --old-ids {out}",
    "prune {model} {text} --vocab-size 260 -o {out}",
    "prune {model} {text} --vocab-size 260 -o new.json --id-map {out}",
    "truncate {model} --vocab-size 260 -o {out}",
    "convert {model} -o {out}",
    "convert {model} --format tiktoken -o {out}",
    "decode {model} ids.txt -o {out}",
    "classic train {text} -s 3 -o {out}",
    "classic learn {text} -s 3 -o {out}",
    "classic encode classic.json {text} -o {out}",
    "classic decode classic.json {text} -o {out}",
    "classic segment codes {text} -o {out}",
]


@pytest.mark.parametrize("line", WRITERS)
def test_no_command_replaces_an_input_however_it_is_named(command, line):
    os.link("data/a.txt", "hard.txt")
    os.symlink("data/a.txt", "soft.txt")
    before, cases = everything(), []
    if "{text}" in line:
        names = ("data/a.txt", "data", "'d*/*.txt'")
        cases += [(text, "m.json", out) for text in names for out in ("./data/a.txt", "hard.txt", "soft.txt")]
    if "{model}" in line:
        cases += [("data", "hf", f"hf/{name}") for name in ("tokenizer.json", "tokenizer_config.json")]
        cases += [("data", model, "pair/merges.txt") for model in ("pair", "pair/vocab.json")]
    for text, model, out in cases:
        assert "is an input" in command(line.format(text=text, model=model, out=out), status=1)[1]
        assert everything() == before


@pytest.mark.parametrize(
    "line",
    [
        "encode m.json data/ > data/ids.txt",
        "encode m.json 'data/*' >> data/a.txt",
        "encode m.json < data/a.txt >> data/a.txt",
        "encode m.json data -o /dev/stdout >> data/a.txt",
        "encode hf data >> hf/tokenizer.json",
        "decode m.json ids.txt >> ids.txt",
        "compare data -m m.json >> data/a.txt",
        "inspect m.json data >> data/a.txt",
        "classic segment codes data >> data/a.txt",
    ],
)
def test_a_redirection_to_an_input_is_refused(line):
    before = everything()
    status, message = shell(f"ulimit -f 2000; bpe-nb {line}")
    assert status == 1 and "is an input" in message
    assert {path: content for path, content in everything().items() if content} == before


def test_two_outputs_cannot_be_one_file(command):
    assert (
        "a file of its own" in command("truncate m.json --vocab-size 260 -o x --id-map ./x", status=None)[1]
    )
    assert "a file of its own" in shell("bpe-nb compare data -m m.json --csv x > x")[1]


def test_a_job_that_feeds_its_own_input_is_stopped():
    Path("data/a.txt").write_bytes(b"low " * 1_000_000)
    with pytest.raises(OSError, match="changed while"), open("data/a.txt", "ab", buffering=0) as file:
        for (data, _), _ in zip(bpe_nb.Corpus("data").chunks(), range(20)):
            file.write(data)


@pytest.mark.parametrize(
    "line, added",
    [
        ("decode m.json ids.txt -o /dev/stdout >> all.txt", "hi"),
        ("decode m.json ids.txt -o /dev/fd/7 7>> all.txt", "hi"),
        ("decode m.json ids.txt -o link >> all.txt", "hi"),
        ("classic learn data -s 1 -o /dev/stderr 2>> all.txt", "#version: 0.2\nw e\n"),
    ],
)
def test_a_name_for_an_open_file_appends_to_it(line, added):
    Path("all.txt").write_text("old\n")
    os.symlink("/dev/stdout", "link")
    assert shell(f"bpe-nb {line}") == (0, "")
    assert Path("all.txt").read_text() == "old\n" + added


@pytest.mark.parametrize(
    "line, status, message",
    [
        ("encode m.json data >&-", 141, ""),
        ("inspect m.json >&-", 141, ""),
        ("encode m.json data -o ids.bin >&-", 0, ""),
        ("train data --vocab-size 260 -o new.json --progress >&- 2>&-", 0, ""),
        ("encode m.json <&-", 1, "bpe-nb: error: standard input is closed; name a file to read\n"),
    ],
)
def test_closed_standard_streams(line, status, message):
    assert shell(f"bpe-nb {line}") == (status, message)


def test_the_next_run_clears_what_a_killed_one_left_but_not_a_living_one(command):
    def started():
        before = set(Path().glob(".*.partial"))
        process = subprocess.Popen([*PROGRAM, "encode", "m.json", "-o", "i.npy"], stdin=subprocess.PIPE)
        while not (new := set(Path().glob(".*.partial")) - before) and process.poll() is None:
            time.sleep(0.01)
        process.stdin.write(TEXT.encode() * 500)  # More than a pipe holds, so the work has begun.
        return process, new

    (killed, _), (living, its_file) = started(), started()
    with killed, living:
        killed.kill()
        killed.wait()
        command("encode m.json data -o i.npy")
        assert set(Path().glob(".*.partial")) == its_file
    assert living.returncode == 0 and not list(Path().glob(".*"))


def test_an_export_clears_what_a_killed_one_left():
    script = (
        "import bpe_nb, os; os.replace = lambda *_: os._exit(9); bpe_nb.load('m.json').export('hf', 'gpt2')"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    TOKENIZER.export("hf", "huggingface")
    assert sorted(os.listdir("hf")) == ["tokenizer.json", "tokenizer_config.json"]


CONFIG = {
    "chat_template": "{{ messages[0].content }}<s>",
    "eos_token": "<s>",
    "model_max_length": 8192,
    "added_tokens_decoder": {"265": {"content": "<s>", "special": True}},
}


@pytest.mark.filterwarnings("error")
def test_an_export_keeps_the_other_settings_of_a_folder(command):
    Path("hf/tokenizer_config.json").write_text(json.dumps(CONFIG))
    os.chmod("hf/tokenizer.json", 0o600)
    assert command("convert hf --format huggingface -o hf") == (b"", "")
    assert json.loads(Path("hf/tokenizer_config.json").read_bytes()).items() >= CONFIG.items()
    assert os.stat("hf/tokenizer.json").st_mode & 0o777 == 0o600


def test_settings_that_are_kept_do_not_change_the_ids():
    from transformers import AutoTokenizer

    Path("hf/tokenizer_config.json").write_text(json.dumps(CONFIG))
    (smaller := TOKENIZER.truncated(260)).export("hf", "huggingface")
    theirs = AutoTokenizer.from_pretrained("hf")
    assert theirs.encode(TEXT + "<s>") == smaller.encode(TEXT + "<s>", ordinary=False)
    assert (theirs.eos_token_id, theirs.chat_template, len(theirs)) == (259, CONFIG["chat_template"], 260)
    with pytest.raises(ValueError, match="'<s>', which this tokenizer lacks"):
        bpe_nb.train(TEXT, 262).export("hf", "huggingface")


def test_a_published_folder_keeps_its_chat_template(command):
    from huggingface_hub import hf_hub_download

    Path("hf/tokenizer.json").write_bytes(
        hub_file(name := "HuggingFaceTB/SmolLM2-135M-Instruct").read_bytes()
    )
    Path("hf/tokenizer_config.json").write_bytes(
        old := Path(hf_hub_download(name, "tokenizer_config.json")).read_bytes()
    )
    assert command("convert hf --format huggingface -o hf") == (b"", "")
    new = json.loads(Path("hf/tokenizer_config.json").read_bytes())
    assert {key for key, value in json.loads(old).items() if new.get(key) != value} == {
        "tokenizer_class",
        "vocab_size",
    }


def test_settings_that_cannot_be_read_stop_an_export():
    Path("hf/tokenizer_config.json").write_text('{"chat_template": "precious",}')
    before = everything()
    with pytest.raises(ValueError, match=r"cannot take this export.*tokenizer_config\.json"):
        TOKENIZER.truncated(260).export("hf", "huggingface")
    assert everything() == before
