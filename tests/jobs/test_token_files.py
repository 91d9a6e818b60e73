"""Token files and shards: their content, and what is left when a run goes wrong."""

import errno
import gzip
import json
import os
import pickle
import random
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from pipelines import with_steps
from places import DATA
from processes import posix_only, python

import bpe_nb
from bpe_nb import Corpus, TokenFiles, Tokenizer
from bpe_nb._jobs import shard_parts, shards
from bpe_nb._jobs.receipts import ShardJob

BYTES = {byte: bytes([byte]) for byte in range(256)}
rng = random.Random(0)
PIECES = ["low", " lower", "\n", "\r\n", "  ", "é", "😀", "<s>", "'s"]
DOCUMENTS = ["".join(rng.choices(PIECES, k=length)) for length in [0, 1, 20, 40, 300] * 6]


@pytest.fixture(scope="module")
def tokenizer():
    return bpe_nb.train(DOCUMENTS, 275, special_tokens=["<s>", "</s>"], engine="plain")


@pytest.fixture(autouse=True)
def corpus_files(tmp_path, monkeypatch):
    "The documents, in three files of a scratch folder."
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    for i in range(3):
        rows = [json.dumps({"text": text}) + "\n" for text in DOCUMENTS[10 * i : 10 * i + 10]]
        Path(f"data/{i}.jsonl").write_text("".join(rows))


def content(folder):
    return {path.name: path.read_bytes() if path.is_file() else None for path in Path(folder).iterdir()}


def identities(folder):
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in Path(folder).glob("0*")}


def fail_at(monkeypatch, n_renames, error):
    "Make the rename of one more file than `n_renames` raise `error`."
    real, steps = os.replace, iter(range(10**6))

    def replace(*paths):
        if next(steps) == n_renames:
            raise error
        real(*paths)

    monkeypatch.setattr(os, "replace", replace)


@pytest.mark.parametrize("suffix", ["bin", "npy"])
def test_version_1_opens_whole(suffix):
    files = pickle.loads(pickle.dumps(TokenFiles(DATA / f"shards_version_1_{suffix}")))
    end = 256 if suffix == "bin" else 70_000
    assert [ids.tolist() for ids in files] == [[*text, end] for text in (b"low", b"", b"newest widest")]
    assert (files.offsets.tolist(), files.n_ids, len(files.paths)) == ([0, 4, 5, 19], 19, 2)


@pytest.mark.parametrize("engine", ["plain", "compiled"])
def test_one_file_holds_the_ids_of_each_document(tokenizer, engine):
    tokenizer = Tokenizer._of(tokenizer._model, engine)
    expected = [id_ for text in DOCUMENTS for id_ in [*tokenizer.encode_ordinary(text), 274]]
    for name in ("a.bin", "a.npy", "a.txt"):
        assert tokenizer.encode_file("data", name, end_of_document="</s>", ordinary=True) == len(expected)
        tokenizer.decode_file(name, "back")
        assert Path("back").read_bytes() == "".join(text + "</s>" for text in DOCUMENTS).encode()
    assert np.fromfile("a.bin", "<u2").tolist() == np.load("a.npy", mmap_mode="r").tolist() == expected
    assert len(Path("a.txt").read_text().splitlines()) == len(DOCUMENTS)


def test_a_file_of_many_blocks_equals_encode(tokenizer):
    tokenizer = Tokenizer._of(tokenizer._model, "compiled")
    Path("a.txt").write_bytes(data := "".join(DOCUMENTS).encode() * 400)
    for options in [{"workers": 1}, {"workers": 3}, {"dropout": 0.3, "seed": 5}]:
        tokenizer.encode_file("a.txt", "a.npy", ordinary=False, **options)
        options.pop("workers", None)
        assert np.load("a.npy").tolist() == tokenizer.encode(data, ordinary=False, **options)


@pytest.mark.parametrize("data", [b"", b"\xff\xfe\0", gzip.compress(b"a"), bytes(range(256)) * 3], ids=len)
@pytest.mark.parametrize("out", ["a.bin", "a.npy", "a.txt"])
def test_any_bytes_round_trip_raw(tokenizer, data, out):
    Path("raw").write_bytes(data)
    tokenizer.encode_file("raw", out, format="raw")
    assert tokenizer.decode_file(out, "back") == len(data)
    assert Path("back").read_bytes() == data


def test_ids_never_wrap():
    wide = Tokenizer(BYTES, [], {"<s>": 70_000}, engine="plain")
    Path("a.txt").write_text("a<s>")
    wide.encode_file("a.txt", "a.bin", ordinary=False)
    assert np.fromfile("a.bin", "<u4").tolist() == [97, 70_000]
    assert wide.encode_files("a.txt", "tokens", ordinary=False)[0].tolist() == [97, 70_000]
    for encode, out in [(wide.encode_file, "b.bin"), (wide.encode_files, "b")]:
        with pytest.raises(ValueError, match="70,000, which do not fit in uint16"):
            encode("a.txt", out, dtype=np.uint16)
        assert not Path(out).exists()


def test_a_wider_type_is_never_misread(tokenizer):
    tokenizer.encode_file("data", "a.bin", dtype="uint32", end_of_document=None)
    with pytest.raises(ValueError, match="looks like uint32"):
        tokenizer.decode_file("a.bin", "back")
    tokenizer.decode_file("a.bin", "back", dtype="uint32")
    assert Path("back").read_bytes() == "".join(DOCUMENTS).encode()


def test_arrays_saved_by_numpy(tokenizer):
    np.save("a.npy", np.array([[104, 105], [33, 33]], ">i8"))
    tokenizer.decode_file("a.npy", "back")
    for array, cause in [([1.5], "integers"), ([-1], "-1"), ([2**40], str(2**40)), ([None], "integers")]:
        np.save("a.npy", np.array(array))
        with pytest.raises(ValueError, match=f"a.npy: .*{cause}"):
            tokenizer.decode_file("a.npy", "back")
    assert Path("back").read_text() == "hi!!"


def test_standard_input_is_not_overwritten(tokenizer, monkeypatch):
    Path("a.txt").write_text("low")
    with open("a.txt") as file, pytest.raises(ValueError, match="is an input"):
        monkeypatch.setattr(sys, "stdin", file)
        tokenizer.encode_file("-", "a.txt")


def test_a_failed_encoding_leaves_the_older_file_and_nothing_else(tokenizer):
    Path("a.bin").write_bytes(b"older")
    Path("data/3.jsonl").write_text("{")
    with pytest.raises(ValueError, match=r"3\.jsonl"):
        tokenizer.encode_file("data", "a.bin", end_of_document="</s>")
    assert content(".") == {"a.bin": b"older", "data": None}


@pytest.mark.parametrize("suffix", [".bin", ".npy"])
@pytest.mark.parametrize("shard_bytes", [100, 700, 10**6])
def test_shards_hold_the_documents_in_order_with_their_template(tokenizer, suffix, shard_bytes):
    tokenizer = Tokenizer._of(with_steps(tokenizer._model, template=(("<s>",), ("</s>",))), "plain")
    tokenizer = tokenizer.extended(special_tokens=["<e>"])
    options = {"template": True, "end_of_document": "<e>", "ordinary": False}
    files = tokenizer.encode_files("data", "tokens", suffix=suffix, shard_bytes=shard_bytes, **options)
    assert [ids.tolist() for ids in files] == [
        [*tokenizer.encode(text, template=True, ordinary=False), tokenizer.max_id] for text in DOCUMENTS
    ]
    load = np.load if suffix == ".npy" else lambda path: np.fromfile(path, "<u2")
    tokenizer.encode_file("data", "all.npy", **options)
    joined = np.concatenate([load(path) for path in sorted(Path("tokens").glob("*" + suffix))])
    assert joined.tolist() == np.load("all.npy").tolist() == files.read(0, files.n_ids).tolist()
    assert isinstance(files.shard(0), np.memmap) and (len(files.paths) > 3) == (shard_bytes < 1000)


def test_shards_ignore_the_engine_and_how_the_text_is_stored(tokenizer):
    Path("a.txt").write_bytes(data := "".join(DOCUMENTS).encode())
    Path("a.gz").write_bytes(b"".join(gzip.compress(data[i : i + 77]) for i in range(0, len(data), 77)))
    assert len(tokenizer.encode_files("a.txt", "a", shard_bytes=500, ordinary=False).paths) > 3
    Tokenizer._of(tokenizer._model, "compiled").encode_files(
        "a.gz", "b", shard_bytes=500, workers=2, ordinary=False
    )
    assert content("a") == content("b")
    tokenizer.decode_file("b", "back")
    assert Path("back").read_bytes() == data


@pytest.mark.parametrize("documents", [[], [""], ["", "", "a", ""]])
def test_little_or_no_text(tokenizer, documents):
    files = tokenizer.encode_files(Corpus.from_documents(documents), "tokens", shard_bytes=1)
    assert [tokenizer.decode(ids) for ids in files] == documents
    assert tokenizer.decode_file("tokens", "back") == len("".join(documents))
    with pytest.raises(IndexError):
        files[len(documents)]


def test_a_fault_at_any_step_is_resumed_without_redoing_finished_shards(tokenizer, monkeypatch):
    options = {"shard_bytes": 2000, "end_of_document": "</s>", "suffix": ".npy"}
    n_shards = len(tokenizer.encode_files("data", "clean", **options).paths)
    for step in range(3 * n_shards + 3 + 2):  # three files for a shard, one for a part, and the last two
        error = KeyboardInterrupt() if step % 2 else OSError(errno.ENOSPC, "No space left on device")
        with monkeypatch.context() as patch, pytest.raises(type(error)):
            fail_at(patch, step, error)
            tokenizer.encode_files("data", f"run{step}", **options)
        with pytest.raises(ValueError, match="unfinished"):
            TokenFiles(f"run{step}")
        assert all(content("clean")[name] == data for name, data in content(f"run{step}").items() if data)
        vouched = {path.stem for path in Path(f"run{step}/.unfinished").glob("*.npy.json")}
        before = identities(f"run{step}")
        tokenizer.encode_files("data", f"run{step}", **options)
        assert content(f"run{step}") == content("clean")
        assert all(identities(f"run{step}")[name] == before[name] for name in vouched)
    assert len(vouched) == n_shards


@pytest.fixture
def stopped(tokenizer):
    "A run that has finished the three files, and stopped at a bad row in a fourth."
    Path("data/3.jsonl").write_text("{")
    with pytest.raises(ValueError, match=r"3\.jsonl"):
        tokenizer.encode_files("data", "tokens", shard_bytes=500)
    Path("data/3.jsonl").write_text('{"text": "mended"}')


def test_untouched_parts_are_not_even_read_and_damaged_shards_are_redone(tokenizer, stopped, monkeypatch):
    os.truncate("tokens/00001-00000.bin", 2)
    real, seen = shard_parts.documents_of, []
    monkeypatch.setattr(
        shard_parts, "documents_of", lambda part, _: seen.append(part._sources[0].name) or real(part)
    )
    files = tokenizer.encode_files("data", "tokens", shard_bytes=500)
    assert [Path(name).stem for name in seen] == ["1", "3"]
    assert [tokenizer.decode(ids) for ids in files] == [*DOCUMENTS, "mended"]


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("change", ["model", "option", "reading", "text", "fewer"])
def test_changes_are_refused_and_damage_nothing(tokenizer, stopped, finished, change):
    options, paths = {"shard_bytes": 500}, "data"
    if finished:
        tokenizer.encode_files(paths, "tokens", **options)
    before = content("tokens")
    if change == "model":
        tokenizer = Tokenizer(
            tokenizer.vocab, tokenizer.merges[:-1], ["<s>", "</s>"], pattern="o200k", engine="plain"
        )
    elif change == "text":  # of the same size, and with its old date
        status, path = os.stat("data/1.jsonl"), Path("data/1.jsonl")
        path.write_text(path.read_text().replace("low", "law", 1))
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    elif change == "fewer":
        paths = "data/[01].jsonl"
    else:
        options |= {"end_of_document": "<s>"} if change == "option" else {"normalize_newlines": True}
    with pytest.raises(ValueError, match="tokens holds shards made with"):
        tokenizer.encode_files(paths, "tokens", **options)
    assert content("tokens") == before


def test_a_finished_folder_inside_the_corpus_is_left_as_it_is(tokenizer):
    tokenizer.encode_files("data", "data/tokens", shard_bytes=700)
    before = identities("data/tokens")
    assert len(tokenizer.encode_files("data", "data/tokens", shard_bytes=700)) == len(DOCUMENTS)
    assert identities("data/tokens") == before
    for name in ("00000-00000.bin", "documents.idx", "manifest.json"):
        with pytest.raises(ValueError, match="is an input"):
            tokenizer.decode_file("data/tokens", f"data/tokens/{name}")


@pytest.mark.parametrize("out", ["data/tokens", "data"])
def test_shards_inside_the_corpus_do_not_change_how_it_is_read(tokenizer, out):
    Path("data/README.md").write_text("About these rows.")
    options = {"shard_bytes": 500, "validation": 0.3}
    expected = tokenizer.encode_files("data", "clean", **options)
    Path("data/3.jsonl").write_text("{}")
    with pytest.raises(ValueError, match="no field 'text'"):
        tokenizer.encode_files("data", out, **options)
    Path("data/3.jsonl").unlink()
    for _ in range(2):
        assert [*map(list, tokenizer.encode_files("data", out, **options))] == [*map(list, expected)]
    assert list(Corpus("data")) == [text.encode() for text in DOCUMENTS]


def test_a_file_of_ids_that_is_named_twice_is_decoded_twice(tokenizer):
    Path("ids.txt").write_text("104 105")
    assert tokenizer.decode_file(["ids.txt", "ids.txt"], "out") == 4


def test_other_files_in_the_folder_are_never_overwritten(tokenizer):
    for name in ("manifest.json", "00000-00000.bin"):
        Path(folder := name[:3]).mkdir()
        Path(folder, name).write_text("{}")
        with pytest.raises(ValueError):
            tokenizer.encode_files("data", folder)
        assert content(folder) == {name: b"{}"}


@posix_only
def test_two_runs_cannot_share_a_folder(tokenizer):
    Path("tokens").mkdir()
    with shards.locked(Path("tokens/.lock")), pytest.raises(OSError, match="another run"):
        tokenizer.encode_files("data", "tokens")


DYING_RUN = """
import glob, os, resource, signal, sys, time, bpe_nb

def documents():
    for i, text in enumerate(bpe_nb.Corpus("data")):
        while i == 25 and len(glob.glob("tokens/.unfinished/*.bin.json")) < 3:
            time.sleep(0.01)  # The disk is written to in the background.
        if i == 25 and sys.argv[1] == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if i == 25:
            resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))
        yield text

tokenizer = bpe_nb.load("model.json", engine="plain")
tokenizer.encode_files(bpe_nb.Corpus.from_documents(documents()), "tokens", shard_bytes=500)
"""


@posix_only
@pytest.mark.parametrize("fate", ["killed", "out of room"])
def test_a_process_that_dies_is_resumed(tokenizer, fate):
    tokenizer.save("model.json")
    run = subprocess.run([sys.executable, "-B", "-c", DYING_RUN, fate], capture_output=True, text=True)
    assert run.returncode == -signal.SIGKILL if fate == "killed" else "File too large" in run.stderr
    receipts = {path.stem for path in Path("tokens/.unfinished").glob("*.json")}
    before = {name: identity for name, identity in identities("tokens").items() if name in receipts}
    assert len(before) > 1 and not Path("tokens/manifest.json").exists()
    for folder in ("tokens", "clean"):
        tokenizer.encode_files(Corpus.from_documents(DOCUMENTS), folder, shard_bytes=500)
    assert content("tokens") == content("clean") and before.items() <= identities("tokens").items()


def test_encoding_and_decoding_run_in_flat_memory(tokenizer):
    tokenizer, text = Tokenizer._of(tokenizer._model, "compiled"), "".join(DOCUMENTS).encode() * 20

    def peak(n_bytes):
        corpus = Corpus.from_documents([text] * (n_bytes // len(text)))
        tracemalloc.start()
        try:
            tokenizer.encode_file(corpus, "a.bin", end_of_document="</s>", workers=1)
            tokenizer.encode_files(corpus, str(n_bytes), workers=1)
            tokenizer.decode_file("a.bin", os.devnull)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(6_000_000)  # Start-up, and a workspace's growth to the size of a block, are in neither measurement.
    assert peak(24_000_000) < peak(6_000_000) + 4_000_000


def test_a_wrong_client_is_refused_before_the_folder_is_made(tokenizer):
    with pytest.raises(TypeError, match="client must be a Dask Client"):
        tokenizer.encode_files(bpe_nb.Corpus.from_documents("low"), "never", client=8786)
    assert not os.path.exists("never")


@posix_only
def test_more_shards_than_a_process_may_open(scratch):
    documents = [f"document number {number}" for number in range(400)]
    tokenizer = bpe_nb.train("", 256)
    assert len(tokenizer.encode_files(Corpus.from_documents(documents), "ids", shard_bytes=12).paths) == 400
    code = """
import resource, bpe_nb
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
files = bpe_nb.TokenFiles("ids")
windows = [files.read(start, start + 3) for start in files.offsets[:-1]]
assert {bytes(ids.tolist()) for ids in windows} == {b"doc"}
print(bytes(files.read(0, files.n_ids).tolist()).decode())
print(b"".join(bytes(ids.tolist()) for ids in list(files)).decode())
"""
    assert python(code).stdout.splitlines() == ["".join(documents)] * 2


def test_parts_written_side_by_side_are_the_same(tokenizer, monkeypatch):
    tokenizer.encode_files("data", "in_turn", shard_bytes=500, workers=1)
    monkeypatch.setattr(shards, "_WORKERS_FOR_A_PART", 1)
    tokenizer.encode_files("data", "at_once", shard_bytes=500, workers=3)
    assert content("at_once") == content("in_turn")


def test_a_shard_is_on_the_disk_before_its_receipt_is_written(tokenizer, monkeypatch):
    synced, checked = set(), []

    def fsync(descriptor, real=os.fsync):
        real(descriptor)
        synced.add((os.fstat(descriptor).st_ino, os.fstat(descriptor).st_size))

    def write_receipt(job, name, real=ShardJob.write_receipt, **content):
        if name.endswith(".bin"):
            status = (job.folder / name).stat()
            checked.append((status.st_ino, status.st_size) in synced)
        real(job, name, **content)

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(ShardJob, "write_receipt", write_receipt)
    files = tokenizer.encode_files("data", "tokens", shard_bytes=500)
    assert checked == [True] * len(files.paths)
