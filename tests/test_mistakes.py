"""What would be misread draws a message, its advice works, and twin functions behave alike."""

import gzip
import json
import random
import re
import warnings
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from pipelines import with_steps

import bpe_nb
from bpe_nb import Corpus, Tokenizer, classic, samples
from bpe_nb._formats import loading as models
from bpe_nb._text import documents as blocks

TEXT = "low lower lowest newest widest\n" * 5
TOKENIZER = bpe_nb.train(TEXT, 270, special_tokens=["<s>"], engine="plain")
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def files(scratch):
    Path("a.txt").write_text(TEXT)
    TOKENIZER.save("m.json")


def noise(alphabet, n):
    return "".join(random.Random(0).choices(alphabet, k=n))


RUNAWAYS = {
    "DNA": lambda: (noise("ACGT", 150_000), {}),
    "Chinese": lambda: (noise([chr(0x4E00 + i) for i in range(500)], 100_000), {}),
    "prose": lambda: (samples.prose()[:100_000], {"pattern": None}),
}


@pytest.mark.parametrize("name, engine", [*((name, "compiled") for name in RUNAWAYS), ("DNA", "plain")])
def test_tokens_do_not_grow_without_bound(name, engine):
    text, options = RUNAWAYS[name]()
    with pytest.warns(UserWarning, match="limit of 32 MiB.*min_frequency=2.*max_token_bytes=64"):
        tokenizer = bpe_nb.train(text, 64_000, engine=engine, **options)
    assert 31 << 20 < sum(len(token) for token in tokenizer.vocab.values() if len(token) > 256) <= 32 << 20
    assert max(map(len, bpe_nb.train(text, 64_000, min_frequency=2, **options).vocab.values())) < 2000


def test_every_kind_of_training_has_that_limit_and_its_result_loads(monkeypatch):
    monkeypatch.setattr("bpe_nb._jobs.learning.MAX_LONG_TOKEN_BYTES", 1 << 20)
    text = noise("ACGT", 20_000)
    for job in (
        lambda: classic.train(text, 9000),
        lambda: classic.learn_codes(text, 9000, min_frequency=1),
        lambda: bpe_nb.train(text, 9000, superwords_from=300),
        lambda: TOKENIZER.extended(text, 9000),
    ):
        with pytest.warns(UserWarning, match="limit of 1 MiB.*min_frequency=2") as caught:
            model = job()
        assert len(caught) == 1
    model.save("long.json")
    assert bpe_nb.load("long.json") == model


def test_a_model_that_would_not_load_is_not_saved(monkeypatch):
    monkeypatch.setattr(models, "MAX_MODEL_BYTES", 1000)
    with pytest.raises(ValueError, match="limit for loading one is 1,000"):
        TOKENIZER.truncated(260).save("m.json")
    assert bpe_nb.load("m.json") == TOKENIZER


@pytest.mark.parametrize("token", ["low", "w"])
def test_an_ordinary_token_that_is_made_special_draws_a_warning(token):
    for make in (
        lambda: TOKENIZER.extended(special_tokens=[token]),
        lambda: bpe_nb.load("m.json", special_tokens=[token]),
        lambda: Tokenizer(TOKENIZER.vocab, TOKENIZER.merges, [token]),
    ):
        with pytest.warns(UserWarning, match="is an ordinary token too"):
            tokenizer = make()
        assert tokenizer.encode_ordinary(token) == [tokenizer.special_tokens[token]]
    trained = bpe_nb.train(TEXT, 265, special_tokens=[token])
    assert trained.special_tokens[token] not in trained.encode_ordinary(TEXT)


@pytest.mark.parametrize(
    "data, separator, cause",
    [
        (b"a\r\n\r\nb", "\n\n", "CRLF; say --normalize-newlines"),
        (b"a\n\nb", r"\n\n", r"backslash.*\$'"),
        (b"a b", "<doc>", "no plain text held it"),
    ],
)
def test_a_separator_that_never_occurs(command, data, separator, cause):
    message = command(f"encode m.json --separator '{separator}'", data)[1]
    assert re.search(f"--separator .*{cause}", message) and message.count("\n") == 1


def test_an_option_that_serves_one_file_of_several_draws_no_message():
    Path("b.jsonl").write_text('{"body": "new"}')
    options = {"separator": "\n", "field": "body", "skip_bad_rows": True, "encoding": "cp1252"}
    assert len(list(Corpus(["a.txt", "b.jsonl"], **options))) == 6
    for _ in range(2):
        assert len(TOKENIZER.encode_files(["a.txt", "b.jsonl"], "tokens", shard_bytes=50, **options)) == 6


def test_weights_and_ids_in_a_mapping_are_not_dropped_in_silence():
    with pytest.raises(TypeError, match="values would be ignored"):
        bpe_nb.train_files({"a.txt": 0.01, "m.json": 0.99}, 260)
    with pytest.warns(UserWarning, match="ids in special_tokens are not used"):
        bpe_nb.train(TEXT, 260, special_tokens={"<s>": 0})


ROW = {"prompt": "low", "completion": "new"}


@pytest.mark.parametrize(
    "data, fields",
    [
        (json.dumps(ROW) + "\n" + json.dumps(ROW), "'prompt', 'completion'"),
        (json.dumps(ROW | {"completion": "a: " * 50_000}), "'prompt', 'completion'"),
        (json.dumps([ROW, ROW], indent=1), "'prompt', 'completion'"),
        ("text;prompt\nnew;low\n", "'text', 'prompt'"),
    ],
    ids=["lines", "a long line", "array", "table"],
)
def test_rows_that_are_read_as_prose_have_their_fields_listed(command, data, fields):
    Path("shard_aa").write_text(data)
    for source in ("shard_aa", ""):
        message = command(f"encode m.json {source}", data.encode())[1]
        assert fields in message
        flag = re.search(r"--format \w+", message)[0]
        out, err = command(f"encode m.json {source} {flag} --field prompt", data.encode())
        assert (out.split(b"\n")[0], err) == (b"%d" % TOKENIZER.token_id("low"), "")
        assert command(f"encode m.json {source} --format text", data.encode())[1] == ""


def test_a_name_or_a_table_is_not_taken_for_the_text():
    for job in (
        lambda text: bpe_nb.train(text, 257),
        lambda text: bpe_nb.train([text], 258, superwords_from=257),
        lambda text: TOKENIZER.extended(text, 271),
        lambda text: TOKENIZER.pruned(text, 260),
        lambda text: bpe_nb.compression_curve(TOKENIZER, text),
        lambda text: classic.train(text, 1),
    ):
        with pytest.warns(UserWarning, match="names a file.*Corpus"):
            job("a.txt")
    with pytest.raises(TypeError, match="pass one column"):
        bpe_nb.train(pyarrow.table({"text": ["low"]}), 257)


@pytest.mark.parametrize(
    "data, kind",
    [
        (b"104 105 33 10\n", "decimal ids"),
        (TEXT.encode()[:100], "text"),
        (np.array([104, 105, 33], "<i8").tobytes(), "int64"),
        (np.array([104, 105], "<u4").tobytes(), "uint32"),
        (gzip.compress(b"h\0i\0", mtime=0), "gzip data"),
        (b"\x89PNG\r\n\x1a\n", "a PNG image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_ids_is_checked_for_looking_like_something_else(data, kind):
    every_id = Tokenizer({i: b"%d," % i for i in range(2**16)}, [])
    Path("ids.bin").write_bytes(data)
    with pytest.raises(ValueError, match=f"looks like {kind}.*dtype='uint16'"):
        every_id.decode_file("ids.bin", "out")
    with pytest.warns(UserWarning, match=f"looks like {kind}"):
        every_id.decode_file("ids.bin", "out", dtype="uint16")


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
    hints = re.findall(r"`(\w+=.+?)`", str(caught.value).replace("encoding=...", "encoding='latin-1'"))
    if name == "prose.jsonl":
        assert hints == ["format='text'"]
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
    assert "give the pattern" in command("inspect ranks low", status=1)[1]
    assert b"./ranks" in command("inspect ranks low --against ./ranks --pattern gpt2")[0]


@pytest.mark.parametrize("pattern", ["gpt2", r"\w+(?<!b)"])
def test_the_advice_on_an_endless_word_fits_the_pattern(monkeypatch, pattern):
    monkeypatch.setattr(blocks, "MAX_WORD_BYTES", 1 << 20)
    with pytest.raises(ValueError, match="divide it into documents") as caught:
        bpe_nb.train("a" * (5 << 20), 257, pattern=pattern, engine="plain")
    assert "named pattern" not in str(caught.value)


def test_a_misspelt_keyword_gets_the_nearest_of_that_function():
    for call, name in [
        (lambda: bpe_nb.train_files("a.txt", 260, special_token=["<s>"]), "special_tokens"),
        (lambda: bpe_nb.count_files("a.txt", maxwords=3), "max_words"),
        (lambda: TOKENIZER.encode_file("a.txt", "a.bin", end_of_doc=1), "end_of_document"),
        (lambda: TOKENIZER.encode_files("a.txt", "tokens", feild="a"), "field"),
    ]:
        with pytest.raises(TypeError, match=f"did you mean '{name}'"):
            call()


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


def test_twins_take_the_same_values(command):
    assert bpe_nb.train(TEXT, 260, seed=None) == bpe_nb.train_files("a.txt", 260, seed=None)
    for learn, size in [(bpe_nb.train, 260), (classic.train, 4), (classic.learn_codes, 4)]:
        assert learn(TEXT, size, min_frequency=0) == learn(TEXT, size, min_frequency=1)
        with pytest.raises(ValueError, match="min_frequency must be at least 0"):
            learn(TEXT, size, min_frequency=-1)
    for line in ("train --vocab-size 260", "classic train -s 4", "classic learn -s 4"):
        command(f"{line} a.txt --min-frequency 0 -o out")


def test_saved_counts_bring_their_settings_to_every_twin():
    settings = {"pattern": "o200k", "special_tokens": ["<s>"]}
    (counts := bpe_nb.count_files("a.txt", **settings)).save("a.counts")
    assert bpe_nb.count_files("a.counts") == counts
    assert bpe_nb.train_files("a.counts", 260) == bpe_nb.train_counts(counts, 260)


def test_an_added_token_becomes_special_alike_in_load_and_extended():
    added = Tokenizer._of(with_steps(TOKENIZER._model, special={}, added={"<s>": 269}))
    added.save("added.json")
    assert (
        added.extended(special_tokens=["<s>"])
        == bpe_nb.load("added.json", special_tokens=["<s>"])
        == TOKENIZER
    )


def test_counts_with_other_settings_are_not_equal():
    Path("a.txt").write_text("low")
    plain, other, special = (
        bpe_nb.count_files("a.txt", **options)
        for options in ({}, {"pattern": "o200k"}, {"special_tokens": ["<s>"]})
    )
    assert plain != other and plain != special and plain == other.__class__(other.packed, "gpt2", {})
    assert plain == {b"low": 1} == other


class Scalar:
    "Like a tensor of one number, it has an index, and is equal to nothing else."

    def __index__(self):
        return 104


@pytest.mark.parametrize("engine", ["plain", "compiled"])
@pytest.mark.parametrize("scalar", [Scalar(), np.array(104), np.uint8(104)], ids=type)
def test_the_scalar_of_a_tensor_is_an_id(engine, scalar):
    tokenizer = bpe_nb.load("m.json", engine=engine)
    assert tokenizer.token(scalar) == b"h" and tokenizer.decoder().feed(scalar) == "h"
    assert [tokenizer.decode([scalar] * n) for n in (2, 20)] == ["hh", "h" * 20]


def test_a_set_of_paths_is_read_in_order():
    names = [f"{i:02}.txt" for i in range(20)]
    for name in names:
        Path(name).write_text(name)
    assert list(Corpus(set(names))) == [name.encode() for name in names]


def test_a_clean_job_draws_no_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        TOKENIZER.encode(TEXT, dropout=0, seed=1)
        TOKENIZER.encode_file("a.txt", "a.bin", dropout=0.1, seed=1)
        bpe_nb.train_files("a.txt", 262, superwords_from=260, seed=1)
        bpe_nb.train(Corpus("a.txt", seed=1), 262, superwords_from=260)
    assert not caught
