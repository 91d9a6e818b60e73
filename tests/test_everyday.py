"""Counting tokens in files, leaving special tokens out, and chunks by another library."""

import gzip
import inspect
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import semchunk
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

import bpe_nb
from bpe_nb import Tokenizer

T = bpe_nb.train("low lower lowest <s", 265, special_tokens=["<s>"], engine="plain")
PIECES = bpe_nb.train("low lower lowest <>", 275, alphabet="characters", engine="plain")
texts = st.lists(st.sampled_from(["<s>", "<", "s>", "low", " ", "é", "\n"]), max_size=12).map("".join)


def counts_in(printed):
    return {name: int(n) for n, name in (line.split(maxsplit=1) for line in printed.decode().splitlines())}


def test_tokens_counts_a_source_tree(scratch, command):
    T.save("m.json")
    plain = {"a.py": "low = 1\r\n", "empty": "", "package.json": '{"text": "low"}', "t.csv": "a,b\n1,2\n"}
    others = {
        "rows.jsonl.gz": gzip.compress(b'{"text": "low"}\n{"text": "lower"}\n'),
        "wide.txt": "löw".encode("utf-16"),
        ".git/config": b"low",
    }
    binary = {
        "logo.png": b"\x89PNG\r\n\x1a\n",
        "a.o": b"low\0\0\1",
        "b.zip": b"PK\3\4",
        "c": bytes(range(256)),
    }
    for name, data in ({name: text.encode() for name, text in plain.items()} | others | binary).items():
        (path := Path("src", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    out, err = command("tokens m.json src")
    expected = {name: T.count(text) for name, text in plain.items()}
    expected |= {"rows.jsonl.gz": T.count("low") + T.count("lower"), "wide.txt": T.count("löw")}
    assert counts_in(out) == {f"src/{name}": n for name, n in expected.items()} | {
        "total": sum(expected.values())
    }
    assert err.splitlines() == [
        f"bpe-nb: note: passing over src/{name}, which is not text" for name in sorted(binary)
    ]


def test_tokens_goes_on_past_a_bad_file(scratch, command):
    T.save("m.json")
    for name, data in {
        "a": "café".encode("cp1252"),
        "b\x1b": b"low<s>",
        "c.gz": gzip.compress(b"low")[:-6],
    }.items():
        Path(name).write_bytes(data)
    out, err = command("tokens m.json a b* c.gz", status=1)
    assert counts_in(out) == {"b\\x1b": 2, "total": 2}
    assert [line.split(": ")[1:3] for line in err.splitlines()] == [["error", "a"], ["error", "c.gz"]]
    assert command("tokens m.json --ordinary", stdin=b"low<s>")[0] == b"%d\n" % len(
        T.encode_ordinary("low<s>")
    )


def test_a_broken_link_can_be_excluded_and_does_not_stop_tokens(scratch, command):
    T.save("m.json")
    Path("src").mkdir()
    Path("src/a").symlink_to("nowhere")
    Path("src/b").write_text("low")
    assert counts_in(command("tokens m.json src", status=1)[0]) == {"src/b": 1, "total": 1}
    assert bpe_nb.count_files("src", exclude="a") == bpe_nb.count_files("src/b")
    with pytest.raises(FileNotFoundError, match="a link to none"):
        bpe_nb.count_files("src")


def test_count_points_to_tokens_when_it_is_given_a_model(scratch, command):
    Path("a.txt").write_text("low")
    T.save("m.json")
    T.export("ranks", "tiktoken")
    T.export("hf", "huggingface")
    PIECES.export("p.model", "sentencepiece")
    assert "bpe-nb tokens" in command("count gpt-4o a.txt", status=2)[1]
    for model in ("m.json", "ranks", "hf", "hf/tokenizer.json", "p.model"):
        assert "bpe-nb tokens" in command(f"count {model} a.txt -o c", status=None)[1]
    assert "bpe-nb tokens" not in command("count a.txt -o c")[1]


def test_every_method_that_encodes_takes_ordinary():
    methods = {name for name in vars(Tokenizer) if name.startswith("encode")} - {"encode_ordinary"}
    for name in methods | {"count", "offsets", "cut", "chunks"}:
        assert "ordinary" in inspect.signature(getattr(Tokenizer, name)).parameters


@given(texts, st.sampled_from([T, PIECES]), st.sampled_from(["plain", "compiled"]))
def test_ordinary_is_encode_ordinary_everywhere(text, tokenizer, engine):
    ids, ours = tokenizer.encode_ordinary(text), bpe_nb.load(tokenizer, engine=engine)
    assert ours.encode(text, ordinary=True) == list(ours.encode_iterable(list(text), ordinary=True)) == ids
    assert ours.count(text, ordinary=True) == len(ids)
    spans = ours.offsets(text, "byte", ordinary=True)
    assert len(spans) == len(ids) and b"".join(text.encode()[a:b] for a, b in spans) == text.encode()
    parts = ours.chunks(text, 3, ordinary=True)
    assert "".join(parts) == text and all(len(ours.encode_ordinary(part)) <= 3 for part in parts)
    assert ours.cut(text, 3, ordinary=True) == "".join(parts[:1])


def test_a_long_text_is_counted_as_ordinary_too():
    assert T.count("low<s>" * 2000, ordinary=True) == len(T.encode_ordinary("low<s>" * 2000))


@pytest.mark.parametrize("tokenizer", [T, PIECES])
def test_skipping_special_tokens_as_tokenizers_does(tokenizer, tmp_path):
    tokenizer.export(tmp_path, "huggingface")
    theirs = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))

    @given(texts)
    def check(text):
        expected, stream = theirs.decode(ids := tokenizer.encode(text)), tokenizer.decoder(skip_special=True)
        for form in (ids, iter(ids), np.array(ids, np.uint16)):
            assert tokenizer.decode(form, skip_special=True) == expected
        assert "".join(map(stream.feed, ids)) + stream.flush() == expected

    check()
    with pytest.raises(ValueError, match="id 999"):
        tokenizer.decode([1, 999], skip_special=True)


def test_semchunk_makes_overlapping_chunks_that_end_at_sentences():
    text = " ".join(f"The low <s> number {i} is {'lower ' * (i % 4)}still." for i in range(60))
    chunker = semchunk.chunkerify(lambda part: T.count(part, ordinary=True), chunk_size=200)
    parts, places = chunker(text, overlap=0.25, offsets=True)
    assert [text[start:end] for start, end in places] == parts and (places[0][0], places[-1][1]) == (
        0,
        len(text),
    )
    assert all(part.endswith(".") and len(T.encode_ordinary(part)) <= 200 for part in parts)
    assert len(parts) > 5 and all(start < end for (_, end), (start, _) in pairwise(places))
