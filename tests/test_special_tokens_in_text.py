"""Text becomes a special id only when the caller says so, by every road and on both engines."""

import gzip
import json
import random
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from distributed import Client
from pipelines import with_steps

import bpe_nb
from bpe_nb import Corpus, Tokenizer

END = "<|endoftext|>"
TRAINED = bpe_nb.train("low lower lowest, hi there.", 270, special_tokens=[END], engine="plain")
END_ID = TRAINED.special_tokens[END]
ROWS = [f"a page that quotes {END} and goes on", "low"]
REFUSAL = r"special token '<\|endoftext\|>'.*ordinary=True.*ordinary=False"

pytestmark = pytest.mark.usefixtures("scratch")


@pytest.fixture(params=["plain", "compiled"])
def tokenizer(request):
    return bpe_nb.load(TRAINED, engine=request.param)


def as_json_lines(rows):
    return "".join(json.dumps({"text": row}) + "\n" for row in rows)


def framed(rows):
    return [[*TRAINED.encode_ordinary(row), END_ID] for row in rows]


def documents_in(files):
    return [ids.tolist() for ids in files]


@pytest.mark.parametrize("n_before", [0, 1, 200_000])
def test_a_call_that_gives_ids_or_offsets_refuses_until_it_is_told(tokenizer, n_before):
    text = "hi " * n_before + END + " there"
    as_text, as_token = TRAINED.encode_ordinary(text), TRAINED.encode(text, ordinary=False)
    assert END_ID in as_token and END_ID not in as_text
    calls = [
        lambda **options: tokenizer.encode(text, **options),
        lambda **options: tokenizer.encode(text.encode(), dropout=0, **options),
        lambda **options: tokenizer.encode_batch(["low", text], **options)[1],
        lambda **options: list(tokenizer.encode_iterable([text[:-9], text[-9:]], **options)),
    ]
    for call in calls:
        with pytest.raises(ValueError, match=REFUSAL):
            call()
        assert (call(ordinary=True), call(ordinary=False)) == (as_text, as_token)
    with pytest.raises(ValueError, match=REFUSAL):
        tokenizer.offsets(text)
    assert tokenizer.encode("low <|end") == TRAINED.encode_ordinary("low <|end")


def test_a_price_in_html_is_no_start_token(tokenizer):
    pieces = bpe_nb.train("was is", 266, alphabet="characters", engine=tokenizer._engine)
    with pytest.raises(ValueError, match="special token '<s>'"):
        pieces.encode("was <s>$5</s>")
    assert not {1, 2} & {*pieces.encode_ordinary("was <s>$5</s>")}


@pytest.mark.parametrize("steps", [{}, {"normal_form": "NFKC", "late": ["<s>"]}, {"single_word": ["<s>"]}])
def test_just_the_texts_that_would_get_a_special_id_are_refused(tokenizer, steps):
    model = bpe_nb.train("ab", 259, special_tokens=["<s>", "<a>"])._model
    special, added = ({text: model.special_tokens[text]} for text in ("<s>", "<a>"))
    ours = Tokenizer._of(with_steps(model, special, added, **steps), tokenizer._engine)
    rng = random.Random(0)
    n_refused = 0
    for _ in range(300):
        text = "".join(rng.choices(["<s>", "<a>", "＜s＞", "<", "s>", "ab", " ", "\n"], k=rng.randrange(6)))
        ids = ours.encode(text, ordinary=False)
        for call in (ours.encode, lambda text: list(ours.encode_iterable(text))):
            if special["<s>"] in ids:
                n_refused += 1
                with pytest.raises(ValueError, match="special token '<s>'"):
                    call(text)
            else:
                assert call(text) == ids == ours.encode_ordinary(text)
    assert 50 < n_refused < 550


def test_counting_never_fails(tokenizer, command):
    text = f"hi{END}hi"
    n_ids = len(TRAINED.encode_ordinary(text))
    assert tokenizer.count(text) == n_ids > tokenizer.count(text, ordinary=False)
    assert tokenizer.cut(text, 5) == tokenizer.cut(text, 5, ordinary=True) != text
    assert tokenizer.chunks(text, 5) == tokenizer.chunks(text, 5, ordinary=True) != [text]
    TRAINED.save("m.json")
    assert command("tokens m.json", text.encode())[0] == b"%d\n" % n_ids


def rows_as(form):
    if form == "documents":
        return Corpus.from_documents(ROWS)
    if form == "passages":
        Path("a.txt").write_text("\n\n".join(ROWS))
        return Corpus("a.txt", separator="\n\n")
    if form.endswith("parquet"):
        pyarrow.parquet.write_table(pyarrow.table({"text": ROWS}), form)
    else:
        text = "\n".join(["text", *ROWS]) if form.endswith(".csv") else as_json_lines(ROWS)
        Path(form).write_bytes(gzip.compress(text.encode()) if form.endswith(".gz") else text.encode())
    return Corpus(form, format="parquet" if form == "unnamed_parquet" else "auto")


@pytest.mark.parametrize(
    "form", ["a.jsonl", "a.jsonl.gz", "a.csv", "a.parquet", "unnamed_parquet", "passages", "documents"]
)
def test_a_row_that_quotes_the_end_token_does_not_end(tokenizer, form):
    corpus = rows_as(form)
    assert documents_in(tokenizer.encode_files(corpus, "tokens")) == framed(ROWS)
    tokenizer.encode_file(corpus, "ids.npy", end_of_document=END)
    assert np.load("ids.npy").tolist().count(END_ID) == 2
    tokenizer.encode_file(corpus, "ids.npy", ordinary=False)
    assert np.load("ids.npy").tolist().count(END_ID) == 3


def test_a_whole_file_that_spells_one_is_refused_by_name(tokenizer):
    Path("data").mkdir()
    for name, text in {"a.txt": "low", "b.txt": ROWS[0], "c.jsonl": as_json_lines(ROWS)}.items():
        Path("data", name).write_text(text)
    Path("ids.bin").write_bytes(b"older")
    for write, out in [(tokenizer.encode_file, "ids.bin"), (tokenizer.encode_files, "tokens")]:
        with pytest.raises(ValueError, match=rf"b\.txt: .*{REFUSAL}.*separator"):
            write("data", out, **({"shard_bytes": 3} if out == "tokens" else {}))
    assert Path("ids.bin").read_bytes() == b"older"
    resumed = tokenizer.encode_files("data", "tokens", shard_bytes=3, ordinary=True)
    assert documents_in(resumed) == framed(["low", ROWS[0], *ROWS])


def test_rows_may_quote_one_in_a_folder_that_also_holds_whole_files(tokenizer):
    Path("data").mkdir()
    for name, text in {"a.txt": "low", "b.jsonl": as_json_lines(ROWS), "c.txt": "hi"}.items():
        Path("data", name).write_text(text)
    expected = framed(["low", *ROWS, "hi"])
    assert documents_in(tokenizer.encode_files("data", "tokens")) == expected
    for paths in ("data", {"text": "data/a.txt", "more": ["data/b.jsonl", "data/c.txt"]}):
        tokenizer.encode_file(paths, "ids.npy")
        assert np.load("ids.npy").tolist() == [id_ for ids in expected for id_ in ids]


def test_workers_that_read_for_themselves_keep_the_rule():
    fast = bpe_nb.load(TRAINED, engine="compiled")
    rows = ["low lower " * 300 + END] * 1200
    Path("a.jsonl").write_text(as_json_lines(rows))
    Path("a.txt").write_text("low lower " * 350_000 + END + " low")
    assert documents_in(fast.encode_files("a.jsonl", "rows")) == framed(rows[:1]) * len(rows)
    for write, out in [(fast.encode_file, "ids.bin"), (fast.encode_files, "tokens")]:
        with pytest.raises(ValueError, match=rf"a\.txt: .*{REFUSAL}"):
            write("a.txt", out)


def test_a_cluster_keeps_the_rule():
    Path("a.txt").write_text(ROWS[0])
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, n_workers=1, **loopback) as client:
        for form in ("a.jsonl", "documents"):
            assert documents_in(TRAINED.encode_files(rows_as(form), form[0], client=client)) == framed(ROWS)
        with pytest.raises(ValueError, match=rf"a\.txt: .*{REFUSAL}"):
            TRAINED.encode_files("a.txt", "tokens", client=client)


def test_the_command_keeps_the_rule(command):
    TRAINED.save("m.json")
    error = command("encode m.json", END.encode(), status=1)[1]
    assert "standard input" in error and "--ordinary" in error and "--no-ordinary" in error
    assert command("encode m.json --no-ordinary", END.encode())[0] == b"%d\n" % END_ID
    lines = command("encode m.json --format jsonl", as_json_lines(ROWS).encode())[0].splitlines()
    assert [list(map(int, line.split())) for line in lines] == framed(ROWS)


def test_parquet_in_a_pipe_is_never_framed_as_one_text(command):
    TRAINED.save("m.json")
    rows_as("a.parquet")
    data = Path("a.parquet").read_bytes()
    assert "data file with --format" in command("encode m.json", data, status=1)[1]
    assert command("encode m.json --format parquet", data) == command("encode m.json a.parquet")
