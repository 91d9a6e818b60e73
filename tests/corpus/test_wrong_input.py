"""Input that would be misread draws a message, and the advice in that message works."""

import gzip
import json
import os
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from small import TEXT, TOKENIZER

import bpe_nb
from bpe_nb import Corpus, Tokenizer, classic, samples

pytestmark = [pytest.mark.usefixtures("small_files"), pytest.mark.filterwarnings("error::UserWarning")]


@pytest.mark.parametrize(
    "data, separator, cause",
    [
        (b"a\r\n\r\nb", "\n\n", "CRLF; say --normalize-newlines"),
        (b"a line\r\n" * 10_000 + b"\r\nb", "\n\n", "CRLF; say --normalize-newlines"),
        (b"a\n\nb", r"\n\n", r"backslash.*\$'"),
    ],
    ids=["CRLF", "CRLF in a long document", "backslashes"],
)
def test_a_slip_in_the_separator_is_an_error(command, data, separator, cause):
    message = command(f"encode m.json --separator '{separator}'", data, status=1)[1]
    assert re.search(f"separator does not occur.*{cause}", message) and message.count("\n") == 1


def test_a_separator_that_normalizing_would_destroy_is_refused():
    with pytest.raises(ValueError, match="no CR is left"):
        Corpus("a.txt", separator="\r\n\r\n", normalize_newlines=True)


def test_an_option_that_serves_one_file_of_several_draws_no_message():
    Path("b.jsonl").write_text('{"body": "new"}')
    options = {"separator": "\n", "field": "body", "skip_bad_rows": True, "encoding": "cp1252"}
    assert len(list(Corpus(["a.txt", "b.jsonl"], **options))) == 6
    for _ in range(2):
        assert len(TOKENIZER.encode_files(["a.txt", "b.jsonl"], "tokens", shard_bytes=50, **options)) == 6


ROW = {"prompt": "low", "completion": "new"}


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(ROW) + "\n" + json.dumps(ROW),
        json.dumps(ROW | {"completion": "a: " * 50_000}),
        json.dumps([ROW, ROW], indent=1),
        "text;prompt\nnew;low\n",
    ],
    ids=["lines", "a long line", "array", "table"],
)
def test_rows_are_not_read_as_prose_unless_asked(command, data):
    Path("shard_aa").write_text(data)
    for source in ("shard_aa", ""):
        message = command(f"encode m.json {source}", data.encode(), status=1)[1]
        flag = re.search(r"--format \w+", message)[0]
        out, err = command(
            f"encode m.json {source} {flag} --field prompt --no-end-of-document", data.encode()
        )
        assert (out.split(b"\n")[0], err) == (b"%d" % TOKENIZER.token_id("low"), "")
        assert command(f"encode m.json {source} --format text", data.encode())[1] == ""


def test_a_named_field_is_not_ignored_in_silence():
    Path("rows.txt").write_text('{"body": "low"}\n')
    with pytest.raises(ValueError, match="starts like JSON"):
        list(Corpus("rows.txt", field="body"))


def test_a_name_or_a_table_is_not_taken_for_the_text():
    Path("corpus").mkdir()
    for job in (
        lambda text: bpe_nb.train(text, 257),
        lambda text: bpe_nb.train([text], 258, superwords_from=257),
        lambda text: TOKENIZER.extended(text, 271),
        lambda text: TOKENIZER.pruned(text, 260),
        lambda text: bpe_nb.compression_curve(TOKENIZER, text),
        lambda text: classic.train(text, 1),
    ):
        for name in ("a.txt", "corpus", "*.txt", "corpus/"):
            with pytest.raises(ValueError, match=r"names a file.*Corpus"):
                job(name)
    assert bpe_nb.train(b"a.txt", 257).vocab_size == bpe_nb.train(["corpus", "other"], 257).vocab_size == 257
    with pytest.raises(TypeError, match="pass one column"):
        bpe_nb.train(pyarrow.table({"text": ["low"]}), 257)


@pytest.mark.parametrize(
    "data, kind",
    [
        (b"104 105 33 10\n", "decimal ids"),
        (np.array([104, 105, 33], "<i8").tobytes(), "int64"),
        (np.array([104, 105], "<u4").tobytes(), "uint32"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_ids_is_checked_for_looking_like_something_else(data, kind):
    every_id = Tokenizer({i: b"%d," % i for i in range(2**16)}, [])
    Path("ids.bin").write_bytes(data)
    with pytest.raises(ValueError, match=f"looks like {kind}.*dtype='uint16'"):
        every_id.decode_file("ids.bin", "out")
    every_id.decode_file("ids.bin", "out", dtype="uint16")
    assert Path("out").read_bytes() == every_id.decode_bytes(np.frombuffer(data, "<u2"))


@pytest.mark.parametrize(
    "job", ["encode m.json {} -o ids.bin", "encode m.json {} -o tokens", "count {} -o c"]
)
def test_skipping_every_row_is_an_error(command, job):
    Path("a.jsonl").write_text('{"body": "low"}\n' * 3)
    assert "--skip-bad-rows" not in command(job.format("a.jsonl"), status=1)[1]
    message = command(job.format("a.jsonl --skip-bad-rows"), status=1)[1]
    assert "nothing was read but 3 bad rows" in message and "'body'" in message
    assert not any(Path(name).exists() for name in ("ids.bin", "tokens/manifest.json", "c"))
    command(job.format("a.jsonl --field body"))


BROKEN = {
    "latin.txt": "café low".encode("latin-1"),
    "marked.txt": b"\xef\xbb\xbfcaf\xe9 low",
    "wide.txt": "low lower".encode("utf-16-le"),
    "cut.txt": "low lower".encode("utf-16")[:-1],
    "rows.jsonl": b'{"text": "low"}\n{"text": "caf\xe9"}',
    "rows.csv": b"id,text\n1,low\n2,caf\xe9",
    "prose.jsonl": b"low lower",
}


READERS = {
    "Corpus": lambda path, **options: list(Corpus(path, **options)),
    "samples.read": samples.read,
    "count_files": bpe_nb.count_files,
    "encode_file": lambda path, **options: TOKENIZER.encode_file(path, "ids.bin", **options),
    "segment_file": lambda path, **options: classic.Codes([]).segment_file(path, "out", **options),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("name", BROKEN)
def test_every_hint_about_a_file_works_where_it_is_shown(reader, name):
    Path(name).write_bytes(BROKEN[name])
    with pytest.raises(ValueError) as caught:
        READERS[reader](name)
    encoding = "utf-16-le" if name == "wide.txt" else "latin-1"
    message = str(caught.value).replace("encoding=...", f"encoding='{encoding}'")
    hints = re.findall(r"`(\w+=[^.]+?)`", message)[: 1 if name == "prose.jsonl" else None]
    assert hints
    warnings.filterwarnings("ignore", "skipped 1 bad row")
    for hint in hints:
        READERS[reader](name, **eval(f"dict({hint})"))


def test_a_command_names_only_flags_that_it_has(command):
    classic.train(TEXT, 3).save("classic.json")
    for line in ("decode m.json", "classic decode classic.json"):
        for data in (b"1 caf\xe9", "1 2".encode("utf-16")[:-1]):
            message = command(line, data, status=1)[1]
            assert "is not an id" in message and "--" not in message
    TOKENIZER.export("ranks", "tiktoken")
    assert "give the pattern" in command("inspect ranks --text low", status=1)[1]
    assert b"./ranks" in command("inspect ranks --text low --against ./ranks --pattern gpt2")[0]


@pytest.mark.parametrize("superwords", [{}, {"superwords_from": 257}], ids=str)
def test_an_empty_corpus_is_an_error_for_all_that_learn(superwords):
    Path("empty.gz").write_bytes(gzip.compress(b""))
    for job in (
        lambda corpus: bpe_nb.train(corpus, 260, **superwords),
        lambda corpus: bpe_nb.train_files(corpus, 260, **superwords),
        lambda corpus: TOKENIZER.extended(corpus, 280),
        lambda corpus: TOKENIZER.pruned(corpus, 260),
    ):
        with pytest.raises(ValueError, match=r"empty\.gz: empty"):
            job(Corpus("empty.gz"))


@pytest.mark.parametrize("job", ["extend model.json", "prune model.json", "train"])
@pytest.mark.parametrize("source", ["", "empty.txt", "empty.txt.gz", "empty.jsonl"])
def test_no_text_is_an_error_however_it_comes(command, job, source):
    TOKENIZER.save("model.json")
    Path("empty.txt").touch()
    Path("empty.txt.gz").write_bytes(gzip.compress(b""))
    Path("empty.jsonl").write_text('{"text": ""}\n')
    message = command(f"{job} {source} --vocab-size 270 -o new.json", status=1)[1]
    assert ": empty" in message and message.count("\n") == 1 and not Path("new.json").exists()


def test_an_existing_file_is_not_taken_for_a_folder_of_shards(command):
    TOKENIZER.save("model.json")
    Path("ids").write_text("old")
    assert "must end in .bin" in command("encode model.json a.txt -o ids", status=1)[1]


def test_folders_of_shards_in_a_list_are_refused_before_any_output(command):
    (tokenizer := bpe_nb.train(TEXT, 260)).save("model.json")
    tokenizer.encode_files("a.txt", "tokens")
    assert command("decode model.json tokens tokens", status=1)[1].startswith(
        "bpe-nb: error: tokens: a folder"
    )


def test_closed_standard_input_is_named(monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(OSError, match="standard input is closed"):
        bpe_nb.train_files("-", 300)


@pytest.mark.parametrize("path, error", [("new/", OSError), ("", OSError), (12345, TypeError)])
def test_only_the_name_of_a_file_is_written_to(path, error):
    with pytest.raises(error, match=r"name of a file|not int"):
        bpe_nb.train(TEXT, 260).save(path)
    assert sorted(os.listdir()) == ["a.txt", "m.json"]


def test_segmenting_never_replaces_its_input():
    with pytest.raises(ValueError, match="is an input"):
        classic.learn_codes(TEXT, 3).segment_file("a.txt", "./a.txt")
    assert Path("a.txt").read_bytes() == TEXT.encode()


def misnumbered():
    "A tokenizer.json that lists its added token under the wrong id."
    bpe_nb.train(TEXT, 260, special_tokens=["<s>"]).export("hf", "huggingface")
    document = json.loads(Path("hf/tokenizer.json").read_bytes())
    document["added_tokens"][0]["id"] = 999
    Path("wrong.json").write_text(json.dumps(document))
    return "wrong.json"


@pytest.mark.parametrize(
    "call",
    [
        "bpe_nb.train('ab', 300)",
        "bpe_nb.train_files('rows.txt', 257, format='jsonl', skip_bad_rows=True)",
        "bpe_nb.count_files('a.txt', max_words=2)",
        "list(bpe_nb.Corpus('rows.txt', format='jsonl', skip_bad_rows=True))",
        "tokenizer.encode_files('rows.txt', 'tokens', format='jsonl', skip_bad_rows=True)",
        "tokenizer.pruned('low', 260, drop=[259])",
        "tokenizer.export('ranks', 'tiktoken', model_max_length=9)",
        "bpe_nb.load(path)",
        "bpe_nb.classic.train('ab', 9)",
        "bpe_nb.classic.learn_codes('ab', 9)",
    ],
)
def test_a_warning_points_at_the_caller(call):
    Path("rows.txt").write_text('{"text": "low"}\nnot a row\n')
    names = {"bpe_nb": bpe_nb, "tokenizer": bpe_nb.train(TEXT, 260), "path": misnumbered()}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        eval(compile(call, "caller.py", "eval"), names | {"__name__": "bpe_nb_experiments"})
    assert [warning.filename for warning in caught] == ["caller.py"]


def test_a_clean_job_draws_no_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        TOKENIZER.encode(TEXT, dropout=0, seed=1)
        TOKENIZER.encode_file("a.txt", "a.bin", dropout=0.1, seed=1)
        bpe_nb.train_files("a.txt", 262, superwords_from=260, seed=1)
        bpe_nb.train(Corpus("a.txt", seed=1), 262, superwords_from=260)
    assert not caught


@pytest.mark.parametrize("name", ["corpsu/", "corpsu"])
def test_a_mistyped_name_is_not_audited_as_text(command, name):
    Path("audit.csv").write_text("a good audit")
    assert "No such file" in command(f"inspect m.json {name} --csv audit.csv", status=1)[1]
    assert Path("audit.csv").read_text() == "a good audit"


def test_the_words_of_a_model_file_are_not_counted_by_mistake(command):
    assert "m.json is one JSON object" in command("count m.json a.txt -o a.counts", status=1)[1]
    assert not Path("a.counts").exists()
