"""`bpe-nb tokens`, which counts the tokens in files."""

import gzip
from pathlib import Path

import pytest

import bpe_nb

T = bpe_nb.train("low lower lowest <s", 265, special_tokens=["<s>"], engine="plain")
PIECES = bpe_nb.train("low lower lowest <>", 275, alphabet="characters", engine="plain")


def counts_in(printed):
    return {name: int(n) for n, name in (line.split(maxsplit=1) for line in printed.decode().splitlines())}


PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


def test_tokens_counts_a_source_tree(scratch, command):
    T.save("m.json")
    plain = {"a.py": "low = 1\r\n", "empty": "", "package.json": '{"name": "low"}', "t.csv": "a,b\n1,2\n"}
    others = {
        "rows.jsonl.gz": gzip.compress(b'{"text": "low"}\n{"text": "lower"}\n'),
        "wide.txt": "löw".encode("utf-16"),
        ".git/config": b"low",
    }
    binary = {
        "logo.png": PNG,
        "a.o": b"low\0\0\1",
        "b.zip": b"PK\3\4\x14\0\0\0",
        "c": bytes(range(256)) * 2,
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
        *(f"bpe-nb: note: passing over src/{name}, which is not text" for name in sorted(binary)),
        *(f"bpe-nb: note: counting all of src/{name} as plain text" for name in list(plain)[2:]),
    ]


def test_tokens_goes_on_past_a_bad_file(scratch, command):
    T.save("m.json")
    for name, data in {
        "a": "café".encode("cp1252"),
        "b\x1b": b"low<s>",
        "c.gz": gzip.compress(b"low")[:-6],
    }.items():
        Path(name).write_bytes(data)
    out, err = command("tokens m.json a b* c.gz --no-ordinary", status=1)
    assert counts_in(out) == {"b\\x1b": 2, "total": 2}
    assert [line.split(": ")[1:3] for line in err.splitlines()] == [["error", "a"], ["error", "c.gz"]]
    assert command("tokens m.json", stdin=b"low<s>")[0] == b"%d\n" % len(T.encode_ordinary("low<s>"))


def test_tokens_names_the_file_whatever_its_codec_raises(scratch, command):
    T.save("m.json")
    Path("s.txt").write_bytes(b"a+2AA-b")  # half of a surrogate pair
    _, err = command("tokens m.json s.txt --encoding utf-7", status=1)
    assert "error: s.txt: " in err


def test_a_broken_link_can_be_excluded_and_does_not_stop_tokens(scratch, command):
    T.save("m.json")
    Path("src").mkdir()
    Path("src/a").symlink_to("nowhere")
    Path("src/b").write_text("low")
    assert counts_in(command("tokens m.json src", status=1)[0]) == {"src/b": 1, "total": 1}
    assert bpe_nb.count_files("src", exclude="a") == bpe_nb.count_files("src/b")
    with pytest.raises(FileNotFoundError, match="a link to none"):
        bpe_nb.count_files("src")


def test_count_points_to_tokens_when_it_is_given_no_output(scratch, command):
    Path("a.txt").write_text("low")
    assert "bpe-nb tokens" in command("count gpt-4o a.txt", status=2)[1]
    assert "bpe-nb tokens" not in command("count a.txt -o c")[1]


@pytest.mark.parametrize("name", ["rows.json", "rows.json.gz"])
@pytest.mark.parametrize(
    "content", ['[{"body": "low"}, {"body": "new"}]', '{"body": "low"}\n{"body": "new"}\n']
)
def test_a_data_set_with_no_text_field_is_an_error(scratch, command, name, content):
    T.save("m.json")
    Path(name).write_bytes(gzip.compress(content.encode()) if name.endswith(".gz") else content.encode())
    assert "no field 'text' (fields present: 'body'" in command(f"tokens m.json {name}", status=1)[1]
    assert counts_in(command(f"tokens m.json {name} --field body")[0]) == {
        name: T.count("low") + T.count("new")
    }


@pytest.mark.parametrize("content", ['{"text": "low"}', '["low"]'])
def test_one_row_is_counted_as_encode_reads_it(scratch, command, content):
    T.save("m.json")
    Path("row.json").write_text(content)
    assert counts_in(command("tokens m.json row.json")[0]) == {"row.json": T.count("low")}


def test_counting_nothing_is_a_failure(scratch, command):
    T.save("m.json")
    Path("logo.png").write_bytes(PNG)
    assert "nothing was counted" in command("tokens m.json logo.png", status=1)[1]
