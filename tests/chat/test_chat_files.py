"""Files of conversations give what `encode_chat` gives, however they are stored, split or resumed."""

import gzip
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest
from chats import SPECIAL, chat_tokenizer, conversation, said, trained
from places import DATA

from bpe_nb import Corpus, TokenFiles

pytest.importorskip("transformers")
TOKENIZER = chat_tokenizer()
ROWS = [dict(zip(["messages", "tools"], conversation(seed, SPECIAL[:4]))) for seed in range(60)]
ROWS = json.loads(json.dumps(ROWS, sort_keys=True))  # Older pyarrow sorts the keys when it makes a table.
GOOD = {"messages": [said("user", "Hi"), said("assistant", "Hello")]}


def write_lines(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture(autouse=True)
def chats(scratch):
    write_lines("chats.jsonl", ROWS)


def expected(rows=ROWS, tokenizer=TOKENIZER):
    return [tuple(tokenizer.encode_chat(row["messages"], tools=row.get("tools"))) for row in rows]


def stored(files):
    return [(ids.tolist(), mask.tolist()) for ids, mask in zip(files, files.masks, strict=True)]


def content(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*.*")}


@pytest.mark.parametrize("engine", ["plain", "compiled"])
@pytest.mark.parametrize(
    "options", [{}, {"suffix": ".npy"}, {"layout": "megatron"}, {"layout": "llmc"}], ids=str
)
def test_shards_hold_each_conversation_whole(engine, options):
    tokenizer = chat_tokenizer(engine=engine)
    files = tokenizer.encode_files("chats.jsonl", "sft", chat=True, shard_bytes=300, **options)
    assert len(files.paths) > 20 and stored(files) == expected()
    whole = [each for _, mask in expected() for each in mask]
    masks = pickle.loads(pickle.dumps(files.masks))
    assert masks.read(5, files.n_ids - 5).tolist() == whole[5:-5] and masks[-1].dtype == bool
    assert b"".join(Path(f"{path}.mask").read_bytes() for path in files.paths) == bytes(whole)
    assert tokenizer.decode_file("sft", "back.txt") == len(tokenizer.decode_bytes(files.read(0, files.n_ids)))


def as_strings(row):
    return {
        "messages": json.dumps(row["messages"]),
        "tools": [json.dumps(each) for each in row["tools"] or []],
    }


def write_table(name, rows):
    table = pyarrow.Table.from_pylist(rows)
    if name.endswith(".arrow"):
        pyarrow.feather.write_feather(table, name, chunksize=7)
    else:
        pyarrow.parquet.write_table(table, name, row_group_size=7)


WAYS = {
    "a.json": lambda name: Path(name).write_text(json.dumps(ROWS, indent=1)),
    "b.json": lambda name: Path(name).write_text("\n".join(json.dumps(row, indent=1) for row in ROWS)),
    "c.JSONL": lambda name: Path(name).write_text("\r\n\r\n".join(map(json.dumps, ROWS)), "utf-8-sig"),
    "d.jsonl.gz": lambda name: Path(name).write_bytes(gzip.compress(Path("chats.jsonl").read_bytes())),
    "no_suffix": lambda name: write_lines(name, ROWS),
    "strings.jsonl": lambda name: write_lines(name, map(as_strings, ROWS)),
    "a.parquet": lambda name: write_table(name, ROWS),
    "strings.parquet": lambda name: write_table(name, [*map(as_strings, ROWS)]),
    "a.arrow": lambda name: write_table(name, ROWS),
}


@pytest.mark.parametrize("name", WAYS)
@pytest.mark.parametrize("shard_bytes", [500, 10**6])
def test_every_way_to_store_them(name, shard_bytes):
    WAYS[name](name)
    assert stored(TOKENIZER.encode_files(name, "sft", chat=True, shard_bytes=shard_bytes)) == expected()


def test_another_field_bare_lists_and_python():
    rows = [row for row in ROWS if not row["tools"]]
    nested = [{"id": 1, "page": {"turns": row["messages"]}} for row in rows]
    write_lines("nested.jsonl", nested)
    write_table("nested.parquet", nested)
    write_lines("lists.jsonl", [row["messages"] for row in rows])
    for number, corpus in enumerate(
        [
            Corpus("nested.jsonl", field="page.turns"),
            Corpus("nested.parquet", field="page.turns"),
            Corpus("lists.jsonl"),
            Corpus.from_documents(rows),
            Corpus.from_documents(tuple(row["messages"]) for row in rows),
            Corpus.from_documents({"messages": np.array(row["messages"]), "tools": ""} for row in rows),
            Corpus.from_documents(row["messages"] for row in rows),
        ]
    ):
        assert stored(TOKENIZER.encode_files(corpus, f"sft{number}", chat=True)) == expected(rows)


def test_a_file_of_one_bare_list():
    write_lines("a.jsonl", [GOOD["messages"]])
    assert stored(TOKENIZER.encode_files("a.jsonl", "sft", chat=True)) == expected([GOOD])


def test_maps_in_a_table_are_objects():
    text = pyarrow.string()
    function = pyarrow.struct({"name": text, "arguments": pyarrow.map_(text, text)})
    calls = pyarrow.list_(pyarrow.struct({"function": function}))
    schema = pyarrow.schema(
        {"messages": pyarrow.list_(pyarrow.struct({"role": text, "content": text, "tool_calls": calls}))}
    )
    made = [{"function": {"name": "tide", "arguments": arguments}} for arguments in ({"port": "Hull"}, {})]
    rows = [{"messages": [said("user", "Hi"), said("assistant", "", tool_calls=made)]}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, schema), "a.parquet")
    assert stored(TOKENIZER.encode_files("a.parquet", "sft", chat=True)) == expected(rows)


def test_a_long_system_prompt_does_not_decide_the_side():
    system = said("system", "cod " * 17_000)
    chats = Corpus.from_documents([system, said("user", f"{number}")] for number in range(60))
    files = chat_tokenizer(engine="compiled").encode_files(chats, "sft", chat=True, validation=0.5)
    assert 18 < len(files) < 42


def test_a_table_does_not_lend_one_call_the_arguments_of_another():
    def calling(**arguments):
        call = {"function": {"arguments": arguments, "name": "tide"}}
        return {"messages": [said("user", "Hi"), said("assistant", "", tool_calls=[call])]}

    rows = [calling(port="Hull"), calling(day=3)]
    write_table("a.parquet", rows)
    assert stored(TOKENIZER.encode_files("a.parquet", "sft", chat=True)) == expected(rows)


@pytest.mark.parametrize(
    "name, write, place",
    [
        ("a.jsonl", write_lines, "line"),
        ("a.json", lambda name, rows: Path(name).write_text(json.dumps(rows)), "record"),
        ("a.parquet", write_table, "row"),
    ],
)
@pytest.mark.parametrize(
    "messages, problem",
    [
        ([said("user", "Hi"), said("gpt", "Ho")], "message 2 has the role 'gpt'"),
        ([said("user", None)], "message 1 has no 'content'"),
        ([], "the conversation has no messages"),
        (None, "a conversation is a list of messages, and not None"),
    ],
)
def test_a_bad_message_is_named_with_its_file_and_row(name, write, place, messages, problem):
    write(name, [*[GOOD] * 30, {"messages": messages}, GOOD])
    with pytest.raises(ValueError, match=f"{name}, {place} 31: {problem}"):
        TOKENIZER.encode_files(name, "sft", chat=True, shard_bytes=400)
    with pytest.warns(UserWarning, match="skipped 1 bad row"):
        files = TOKENIZER.encode_files(name, "sft", chat=True, shard_bytes=400, skip_bad_rows=True)
    assert stored(files) == expected([GOOD] * 31)


def test_a_run_resumes_and_a_finished_one_is_checked():
    options = {"chat": True, "shard_bytes": 2000, "validation": 0.2}
    TOKENIZER.encode_files("chats.jsonl", "whole", **options)
    write_lines("chats.jsonl", [*ROWS[:50], {"messages": 5}])
    with pytest.raises(ValueError, match="line 51"):
        TOKENIZER.encode_files("chats.jsonl", "sft", **options)
    written_at = os.stat("sft/00000-00000.bin.mask").st_mtime_ns
    os.truncate("sft/00000-00001.bin.mask", 3)
    write_lines("chats.jsonl", ROWS)
    for _ in range(2):
        files = TOKENIZER.encode_files("chats.jsonl", "sft", **options)
    assert (
        content("sft") == content("whole") and os.stat("sft/00000-00000.bin.mask").st_mtime_ns == written_at
    )
    assert len(files.validation) and sorted(stored(files) + stored(files.validation)) == sorted(expected())

    mask = Path("sft/00000-00000.bin.mask")
    mask.write_bytes(bytes(mask.stat().st_size))
    with pytest.raises(ValueError, match="other text than the inputs now give"):
        TOKENIZER.encode_files("chats.jsonl", "sft", **options)
    mask.unlink()
    with pytest.raises(ValueError, match="missing, truncated or damaged"):
        TokenFiles("sft")


def test_text_and_chats_do_not_share_a_folder():
    write_lines("both.jsonl", [GOOD | {"text": "Hi"}])
    assert TOKENIZER.encode_files("both.jsonl", "text", end_of_document=None).masks is None
    with pytest.raises(ValueError, match="made with chat = None, not True"):
        TOKENIZER.encode_files("both.jsonl", "text", chat=True)


@pytest.mark.parametrize("style", ["chatml", "plain"])
def test_marks_round_a_conversation_are_not_trained_on(style):
    tokenizer = chat_tokenizer(style)
    files = tokenizer.encode_files(
        "chats.jsonl", "sft", chat=True, start_of_document="<s>", end_of_document="[INST]"
    )
    start, end = map(tokenizer.token_id, ["<s>", "[INST]"])
    framed = [([start, *ids, end], [False, *mask, False]) for ids, mask in expected(tokenizer=tokenizer)]
    assert stored(files) == framed


def test_one_file_has_its_mask_beside_it_until_text_replaces_it():
    n_ids = TOKENIZER.encode_file("chats.jsonl", "sft.npy", chat=True, validation=0.2)
    files = TOKENIZER.encode_files("chats.jsonl", "sft", chat=True, validation=0.2)
    for name, side in [("sft.npy", files), ("sft.validation.npy", files.validation)]:
        assert np.array_equal(np.load(name), side.read(0, side.n_ids))
        assert np.array_equal(np.fromfile(f"{name}.mask", bool), side.masks.read(0, side.n_ids))
    assert n_ids == files.n_ids
    TOKENIZER.encode_file(Corpus.from_documents(["cod"]), "sft.npy")
    assert sorted(os.listdir()) == ["chats.jsonl", "sft", "sft.npy"]
    Path("other.bin.mask").write_bytes(b"\0\1")
    with pytest.raises(ValueError, match="would pass for a mask"):
        TOKENIZER.encode_file(Corpus.from_documents(["cod"]), "other.bin")


def test_dropout_changes_the_ids_and_not_what_is_trained_on():
    write_lines("a.jsonl", [{"messages": [said("user", "the cod"), said("assistant", "the cod swims")]}] * 20)
    n_ids = TOKENIZER.encode_file("a.jsonl", "a.npy", chat=True, dropout=0.5, seed=1)
    assert n_ids > TOKENIZER.encode_file("a.jsonl", "b.npy", chat=True)
    assert (
        TOKENIZER.decode(np.load("a.npy")[np.fromfile("a.npy.mask", bool)]) == "the cod swims<|im_end|>" * 20
    )


@pytest.mark.parametrize(
    "options, problem",
    [
        ({"sample_bytes": 100}, "`sample_bytes=...` is for text"),
        ({"separator": "\n"}, "`separator=...` is for text"),
        ({"errors": "keep"}, "is for text"),
        ({"format": "csv"}, "conversations are read from JSON, Parquet or Arrow, not csv"),
        ({"template": True}, "`template=True` cannot go with"),
        ({"ordinary": False}, "`ordinary=False` cannot go with"),
        ({"field": "turns"}, r"line 1: no field 'turns' \(fields present: 'messages', 'tools'"),
    ],
)
def test_options_that_cannot_be(options, problem):
    with pytest.raises(ValueError, match=problem):
        TOKENIZER.encode_file("chats.jsonl", "sft.bin", chat=True, **options)
    assert os.listdir() == ["chats.jsonl"]


def test_a_tokenizer_with_no_template_is_refused_before_any_row():
    with pytest.raises(ValueError, match=r"^this tokenizer has no chat template"):
        trained().encode_files("chats.jsonl", "sft", chat=True, skip_bad_rows=True)
    assert not Path("sft").exists()


def test_the_commands(command):
    TOKENIZER.save("m.json")
    n_all, n_trained = sum(len(ids) for ids, _ in expected()), sum(sum(mask) for _, mask in expected())
    write_table("a.parquet", ROWS)
    out, _ = command("tokens m.json chats.jsonl a.parquet --chat")
    lines = [line.split() for line in out.decode().splitlines()]
    assert lines[0] == [str(n_all), str(n_trained), "chats.jsonl"]
    assert lines[2] == [str(2 * n_all), str(2 * n_trained), "total"]
    assert "say --chat" in command("tokens m.json chats.jsonl --field messages", status=1)[1]
    piped = Path("chats.jsonl").read_bytes()
    assert command("tokens m.json --chat", stdin=piped)[0] == b"%d %d\n" % (n_all, n_trained)
    command("encode m.json --chat -o sft", stdin=piped)
    assert stored(TokenFiles("sft")) == expected()
    assert "masks are written beside the ids" in command("encode m.json chats.jsonl --chat", status=1)[1]


@pytest.mark.parametrize("n_files", [1, 4])  # With one, the workers only encode. With four, they read too.
def test_a_cluster_writes_the_same_bytes(n_files):
    distributed = pytest.importorskip("distributed")
    names = [f"{number}.jsonl" for number in range(n_files)]
    for number, name in enumerate(names):
        write_lines(name, ROWS[number::n_files])
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(processes=False, n_workers=2, set_as_default=False, **loopback) as client:
        TOKENIZER.encode_files(names, "there", chat=True, shard_bytes=3000, client=client)
    TOKENIZER.encode_files(names, "here", chat=True, shard_bytes=3000)
    assert content("there") == content("here")


def test_version_3_opens_whole():
    files = pickle.loads(pickle.dumps(TokenFiles(DATA / "shards_version_3_chat")))
    assert sorted(stored(files)) == [
        ([256, *b"user\n", *question, 257, 256, *b"assistant\n", *answer, 257], [False] * 20 + [True] * 3)
        for question, answer in [(b"1?", b"no"), (b"2?", b"ok"), (b"3?", b"ah")]
    ]
    assert files.sources == {"odd": (2, 46), "even": (1, 23)}
    assert files.shuffled("again", unique=True).sources == files.sources
