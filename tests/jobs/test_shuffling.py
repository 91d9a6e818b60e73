"""A shuffle keeps every document whole, with its mask and its source, in an order that the seed decides."""

import errno
import json
import os
import random
import shutil
from collections import Counter
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from chats import chat_tokenizer, conversation, said
from places import DATA
from processes import linux_only, posix_only, python
from small import TOKENIZER

import bpe_nb
from bpe_nb import Corpus, TokenFiles

pytestmark = [pytest.mark.usefixtures("scratch"), pytest.mark.filterwarnings("ignore:left out")]
RNG = random.Random(0)
TEXTS = {
    name: [
        RNG.choice(["", "low", f"{name} {number}", f"{number} " * RNG.randrange(200)])
        for number in range(size)
    ]
    for name, size in [("web", 300), ("none", 0), ("code", 100), ("books", 50)]
}


def encoded(folder="tokens", **options):
    sources = {name: Corpus.from_documents(texts) for name, texts in TEXTS.items()}
    return TOKENIZER.encode_files(sources, folder, **{"shard_bytes": 20_000} | options)


def documents(files):
    return [tuple(ids.tolist()) for ids in files]


def content(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def sizes_of(texts):
    return {
        name: (len(some), sum(TOKENIZER.count(text) + 1 for text in some)) for name, some in texts.items()
    }


def in_little_memory(monkeypatch):
    "Runs so short that sorting takes two rounds, and blocks so short that many documents are long."
    monkeypatch.setattr("bpe_nb._jobs.sorting.RUN_BYTES", 300)
    monkeypatch.setattr("bpe_nb._jobs.sorting._BITS", 2)
    monkeypatch.setattr("bpe_nb._jobs.shuffled_documents._BLOCK_IDS", 100)


@pytest.mark.parametrize("unique", [False, True])
def test_only_the_documents_and_the_seed_decide_the_result(monkeypatch, unique):
    files = encoded()
    before = content("tokens")
    mixed = files.shuffled("mixed", seed=1, unique=unique, shard_bytes=9000)
    assert sorted(documents(mixed)) == sorted(set(documents(files)) if unique else documents(files))
    assert documents(mixed) != documents(files.shuffled("other", seed=2, unique=unique))
    assert len(mixed.paths) > 3 and content("tokens") == before

    in_little_memory(monkeypatch)
    cut_small = encoded("small", shard_bytes=300)  # Some of its documents span shards.
    cut_small.shuffled("again", seed=1, unique=unique, shard_bytes=9000)
    assert content("again") == content("mixed")


def test_a_seed_keeps_its_order():
    files = TOKENIZER.encode_files(Corpus.from_documents([*"abcdef"]), "tokens", end_of_document=None)
    for unique, order in [(False, "fbdcae"), (True, "febacd")]:
        files.shuffled("mixed.npy", seed=1, unique=unique)
        assert TOKENIZER.decode(np.load("mixed.npy")) == order


@pytest.mark.parametrize("unique", [False, True])
def test_every_order_is_about_as_likely(unique):
    files = TOKENIZER.encode_files(Corpus.from_documents([*"abc"]), "tokens", end_of_document=None)
    seen = Counter()
    for seed in range(240):
        files.shuffled(f"{seed}.bin", seed=seed, unique=unique)
        seen[Path(f"{seed}.bin").read_bytes()[::2]] += 1
    assert set(seen) == set(map(bytes, permutations(b"abc"))) and min(seen.values()) > 22


def test_copies_are_scattered_unless_they_go():
    texts = ["same"] * 200 + [f"{number}" for number in range(200)]
    files = TOKENIZER.encode_files(Corpus.from_documents(texts), "tokens")
    is_copy = np.array([each == documents(files)[0] for each in documents(files.shuffled("mixed"))])
    assert 160 < np.count_nonzero(np.diff(is_copy)) < 240
    with pytest.warns(UserWarning, match="left out 199 of 400 documents as copies"):
        assert len(files.shuffled("unique", unique=True)) == 201


def test_sources_are_counted_through_any_shuffles(monkeypatch):
    in_little_memory(monkeypatch)
    files = encoded()
    assert files.sources == sizes_of(TEXTS) and [*files.sources] == [*TEXTS]
    assert files.sources["web"].n_documents == 300
    mixed = files.shuffled("mixed")
    assert mixed.sources == files.sources
    numbers = np.fromfile("mixed/sources.idx", "<u4")
    found = Counter(([*TEXTS][n], TOKENIZER.decode(ids[:-1])) for n, ids in zip(numbers, mixed, strict=True))
    assert found == Counter((name, text) for name, texts in TEXTS.items() for text in texts)

    def firsts(pairs):
        source_of = {}
        for name, text in pairs:
            source_of.setdefault(text, name)
        return sizes_of({name: [text for text in source_of if source_of[text] == name] for name in TEXTS})

    assert files.shuffled("a", unique=True).sources == firsts((n, text) for n in TEXTS for text in TEXTS[n])
    in_order = [([*TEXTS][n], TOKENIZER.decode(ids[:-1])) for n, ids in zip(numbers, mixed)]
    assert mixed.shuffled("b", unique=True).sources == firsts(in_order)


def test_sources_on_each_side_and_under_other_names():
    files = encoded(validation=0.3)
    for name, whole in sizes_of(TEXTS).items():
        assert tuple(np.add(files.sources[name], files.validation.sources[name])) == whole
    renamed = {name.upper(): Corpus.from_documents(texts) for name, texts in TEXTS.items()}
    with pytest.raises(ValueError, match="made with the sources 'web', 'none'"):
        TOKENIZER.encode_files(renamed, "tokens", shard_bytes=20_000, validation=0.3)
    assert TOKENIZER.encode_files(Corpus.from_documents(["low"]), "unnamed").sources == {}


def test_validation_stays_apart():
    files = encoded(validation=0.3)
    mixed = files.shuffled("mixed", unique=True)
    files.shuffled("mixed.npy", unique=True)
    for side, new, name in [
        (files, mixed, "mixed.npy"),
        (files.validation, mixed.validation, "mixed.validation.npy"),
    ]:
        assert sorted(documents(new)) == sorted(set(documents(side)))
        assert np.array_equal(np.load(name), new.read(0, new.n_ids))


FORMS = [{}, {"suffix": ".npy"}, {"layout": "megatron"}, {"layout": "llmc"}]


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_any_layout_gives_the_bytes_that_encoding_would(form, dtype):
    files = encoded(dtype=dtype, **form)
    kept = files.shuffled("kept")
    assert (
        kept._manifest.get("layout") == form.get("layout") and kept.paths[0].suffix == files.paths[0].suffix
    )
    in_order = Corpus.from_documents([TOKENIZER.decode(ids[:-1]) for ids in kept])
    for layout in (None, "megatron", "llmc"):
        for folder in ("ours", "encoded"):
            shutil.rmtree(folder, ignore_errors=True)
            os.mkdir(folder)
        assert files.shuffled("ours/a.bin", layout=layout) == files.n_ids
        TOKENIZER.encode_file(in_order, "encoded/a.bin", layout=layout, dtype=dtype)
        assert content("ours") == content("encoded")
        shards = files.shuffled(f"shards-{layout}", layout=layout)
        assert documents(shards) == documents(kept)
        assert layout is None or shards.paths[0].read_bytes() == Path("ours/a.bin").read_bytes()


def test_masks_travel_with_their_documents(monkeypatch):
    pytest.importorskip("transformers")
    in_little_memory(monkeypatch)
    chats = [conversation(seed % 40, with_tools=False)[0] for seed in range(50)]
    files = chat_tokenizer().encode_files(Corpus.from_documents(chats), "sft", chat=True, shard_bytes=900)

    def pairs(files):
        return list(zip(documents(files), documents(files.masks), strict=True))

    assert sorted(pairs(files.shuffled("mixed", shard_bytes=900))) == sorted(pairs(files))
    unique = files.shuffled("unique", unique=True, layout="llmc")
    assert sorted(pairs(unique)) == sorted(set(pairs(files))) and len(unique) == 40
    files.shuffled("one.bin", unique=True)
    assert np.array_equal(np.fromfile("one.bin.mask", bool), unique.masks.read(0, unique.n_ids))


def test_the_same_ids_under_another_mask_are_no_copy():
    pytest.importorskip("transformers")
    chats = [[said("user", "a"), said("assistant", "b")]] * 2
    files = chat_tokenizer().encode_files(Corpus.from_documents(chats), "sft", chat=True)
    mask = Path(f"{files.paths[0]}.mask")
    mask.write_bytes(b"\1" + mask.read_bytes()[1:])
    assert len(files.shuffled("unique", unique=True)) == 2


@pytest.mark.parametrize("name", ["1_bin", "1_npy", "2_llmc", "2_megatron"])
def test_older_folders(name):
    files = TokenFiles(DATA / f"shards_version_{name}")
    assert files.sources == {} and files.masks is None
    assert sorted(documents(files.shuffled("mixed"))) == sorted(documents(files))


def test_no_documents_and_empty_ones():
    nothing = TOKENIZER.encode_files(Corpus.from_documents([]), "nothing")
    assert len(nothing.shuffled("a")) == nothing.shuffled("a.bin") == 0
    empty = TOKENIZER.encode_files(Corpus.from_documents([""] * 3), "empty", end_of_document=None)
    assert documents(empty.shuffled("b")) == [()] * 3 and len(empty.shuffled("c", unique=True)) == 1


def test_documents_with_no_end_token_need_an_index():
    files = bpe_nb.train("", 256).encode_files(Corpus.from_documents(["a", "b"]), "tokens")
    for out, layout in [("a.bin", None), ("a.npy", None), ("folder", "llmc")]:
        with pytest.raises(ValueError, match="would run into each other"):
            files.shuffled(out, layout=layout)
    assert files.shuffled("a.bin", layout="megatron") == len(files.shuffled("folder")) == 2


def test_nothing_that_exists_is_harmed():
    files = encoded(validation=0.3)
    files.shuffled("mixed")
    Path("notes").write_text("Mine.")
    os.symlink("tokens", "link")
    os.symlink("tokens/00000-00000.bin", "link.bin")
    before = content(".")
    for out in [
        "tokens",
        "tokens/validation",
        "tokens/new",
        "tokens/00000-00000.bin",
        "link",
        "link.bin",
        ".",
    ]:
        with pytest.raises(
            (ValueError, FileExistsError), match=r"inside a folder of token files|exists already"
        ):
            files.shuffled(out)
    for out in ["mixed", "notes", "mixed/00000-00000.bin"]:
        with pytest.raises((ValueError, FileExistsError)):
            files.shuffled(out, seed=5)
    with pytest.raises(ValueError, match="inside a folder of token files"):
        files.validation.shuffled("tokens/00000-00000.bin")
    with pytest.raises(ValueError, match="made with a shuffle"):
        encoded("mixed", validation=0.3)
    assert content(".") == before
    os.mkdir("empty", 0o700)
    mode = os.stat("empty").st_mode
    assert len(files.shuffled("empty/")) == len(files.shuffled("new/deep.v2")) == len(files)
    assert os.stat("empty").st_mode == mode


@pytest.mark.parametrize("out", ["mixed", "mixed.bin"])
@pytest.mark.parametrize("failing", ["writing_ids.TokenWriter.finish", "sorting._deal_out"])
def test_a_full_disk_leaves_nothing(monkeypatch, out, failing):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    files = encoded()
    in_little_memory(monkeypatch)
    monkeypatch.setattr(f"bpe_nb._jobs.{failing}", fail)
    with pytest.raises(OSError, match="No space left"):
        files.shuffled(out)
    assert os.listdir() == ["tokens"]


@posix_only
def test_a_killed_run_leaves_no_output_and_the_next_clears_up():
    files = encoded(validation=0.3)
    code = """
import os, bpe_nb
from bpe_nb._jobs import shuffling
finish = shuffling.finish_folder
shuffling.finish_folder = lambda to, *rest: os._exit(0) if to.name == "validation" else finish(to, *rest)
bpe_nb.TokenFiles("tokens").shuffled("mixed")
"""
    python(code)
    assert not Path("mixed").exists() and len(os.listdir()) == 2
    files.shuffled("mixed")
    assert sorted(os.listdir()) == ["mixed", "tokens"]


def test_a_damaged_folder_is_refused():
    mixed = encoded().shuffled("mixed")
    Path("mixed/sources.idx").write_bytes(b"\xff" * 4 * len(mixed))
    with pytest.raises(ValueError, match=r"sources\.idx is damaged"):
        mixed.shuffled("a")
    with open("tokens/documents.idx", "r+b") as index:
        index.seek(80)
        index.write(bytes(8))
    with pytest.raises(ValueError, match=r"documents\.idx is damaged"):
        TokenFiles("tokens").shuffled("a")
    manifest = json.loads(Path("tokens/manifest.json").read_text())
    manifest["sources"]["web"]["n_documents"] += 1
    Path("tokens/manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match="the sources do not add up"):
        TokenFiles("tokens").shuffled("a")


@linux_only
@pytest.mark.long
def test_memory_does_not_grow_with_the_folder():
    "600 MB of ids: a third in one document, a third in copies of another, and the rest all different."
    os.mkdir("tokens")
    n_ids = 100_000_000
    with open("tokens/00000-00000.bin", "wb") as file:
        file.write(bytes(4 * n_ids))
        np.random.default_rng(0).integers(0, 1 << 16, n_ids, np.uint16).tofile(file)
    offsets = np.append(0, np.arange(n_ids, 3 * n_ids + 1, 1000)).astype("<i8")
    offsets.tofile("tokens/documents.idx")
    sizes = {"n_ids": 3 * n_ids, "n_documents": len(offsets) - 1}
    manifest = {"format": "bpe_nb token files", "version": 1, "dtype": "uint16", **sizes}
    Path("tokens/manifest.json").write_text(
        json.dumps(manifest | {"shards": [{"file": "00000-00000.bin", **sizes}]})
    )
    code = """
import bpe_nb
print(len(bpe_nb.TokenFiles("tokens").shuffled("mixed", unique=True)))
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    n_documents, peak_kib = map(int, python(code).stdout.split())
    assert n_documents == 100_002 and peak_kib < 400 * 1024


def test_the_command(command):
    Path("a.jsonl").write_text('{"text": "low"}\n{"text": "new"}\n')
    Path("b.jsonl").write_text('{"text": "low"}\n{"text": "wide"}\n')
    TOKENIZER.save("m.json")
    command("encode m.json web=a.jsonl code=b.jsonl -o tokens --layout llmc")
    _, err = command("shuffle tokens/ -o mixed/ --seed 1 --unique --layout none")
    assert (
        "left out 1 of 4 documents" in err
        and "wrote mixed/: 3 documents" in err
        and "code: 1 document," in err
    )
    TokenFiles("tokens").shuffled("same", seed=1, unique=True, layout=None)
    assert content("mixed") == content("same")
    assert "exists already" in command("shuffle tokens -o mixed", status=1)[1]
    assert "not a folder of token files" in command("shuffle . -o other", status=1)[1]


def test_megatron_core_reads_one_shuffled_file():
    indexed = pytest.importorskip("megatron.core.datasets.indexed_dataset", reason="needs megatron-core")
    files = encoded()
    files.shuffled("train.bin", layout="megatron")
    dataset = indexed.IndexedDataset("train")
    assert documents(dataset[i] for i in range(len(dataset))) == documents(files.shuffled("mixed"))
