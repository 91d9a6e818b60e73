"""Our own model file, and what every loader does with files that are re-saved, damaged or something else."""

import gzip
import json
import os
import random
import re
import warnings

import numpy as np
import pytest
from places import DATA
from published import ROUNDS

import bpe_nb
from bpe_nb._basics import fields
from bpe_nb._formats.loading import load_model
from bpe_nb._model.alphabets import MissingByte
from bpe_nb._text.added_tokens import AddedToken
from bpe_nb._text.normalizing import Normalizer
from bpe_nb._text.splitting import Split

TRAINED, EVERY_FIELD = DATA / "model-v1-trained.json", DATA / "model-v1-every-field.json"
TEXT = "the café's 50% мир<|endoftext|>"
FILES = ["ours.json", "hf/tokenizer.json", "ranks", "pair/vocab.json", "pair/merges.txt"]


@pytest.fixture
def folder(tmp_path):
    "One tokenizer in every format."
    tokenizer = bpe_nb.load(TRAINED)
    tokenizer.save(tmp_path / "ours.json")
    for name, format in (("hf", "huggingface"), ("ranks", "tiktoken"), ("pair", "gpt2")):
        tokenizer.export(tmp_path / name, format)
    return tmp_path


def load(path, **options):
    told = {"pattern": "gpt2", "special_tokens": ["<|endoftext|>"]} if path.name == "ranks" else {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the file's (truncation|padding) is not used")
        return bpe_nb.load(path, **told, **options)


def test_a_trained_file_of_version_1_opens_whole():
    tokenizer = bpe_nb.load(TRAINED)
    assert (tokenizer.vocab_size, len(tokenizer.merges), tokenizer.pattern) == (280, 23, "gpt2")
    assert tokenizer.special_tokens == {"<|endoftext|>": 279}
    assert [tokenizer.vocab[byte] for byte in range(256)] == [bytes([byte]) for byte in range(256)]
    assert tokenizer.encode(TEXT, ordinary=False) == [
        258,
        273,
        269,
        276,
        37,
        32,
        208,
        188,
        208,
        184,
        209,
        128,
        279,
    ]


def test_every_field_of_version_1_opens_whole():
    model = load_model(EVERY_FIELD)
    assert (model.pattern, model.superwords) == (r"[^\n]+", (4, "gpt2"))
    assert model.special_tokens == {"<s>": 20, "<m>": 21}
    assert model.added_tokens == (
        AddedToken("<s>", 20, rstrip=True),
        AddedToken("<m>", 21, lstrip=True),
        AddedToken("aa", 70000, special=False, normalized=True, single_word=True),
    )
    assert (model.whole_words, model.template) == (True, (("<s>",), ("<m>",)))
    assert model.splits == (Split(r"\p{N}", pinned=True), Split(r"[^\n]+", pinned=True))
    assert model.normalizer == Normalizer("NFC", prefix_space=True)
    ids = bpe_nb.load(EVERY_FIELD).encode("<s> e\u030111bbb1ab ab <m>aa", template=True, ordinary=False)
    assert ids == [20, 20, 0, 9, 3, 3, 11, 3, 8, 21, 70000, 21]


@pytest.mark.parametrize("path", [TRAINED, EVERY_FIELD])
def test_saving_gives_the_same_bytes_whatever_the_order_in_the_source(path, tmp_path):
    saved = json.loads(path.read_bytes())
    flipped = {
        key: dict(reversed(part.items())) if isinstance(part, dict) else part for key, part in saved.items()
    }
    (tmp_path / "in").write_text(json.dumps(flipped))
    bpe_nb.load(tmp_path / "in").save(tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == path.read_bytes().replace(b"\r\n", b"\n")


def test_a_failed_save_leaves_the_old_file(folder, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        bpe_nb.load(EVERY_FIELD).save(folder / "ours.json")
    assert bpe_nb.load(folder / "ours.json") == bpe_nb.load(TRAINED)


@pytest.mark.parametrize("name", FILES)
def test_line_ends_encodings_and_blank_lines_change_nothing(name, folder):
    path, expected = folder / name, bpe_nb.load(TRAINED)
    clean = path.read_text("utf-8")
    texts = [clean.rstrip(), f"\n{clean}\n\n", *(clean.replace("\n", end) for end in ("\r\n", "\r", " \n"))]
    for content in [*map(str.encode, texts), *map(texts[2].encode, ("utf-8-sig", "utf-16", "utf-32"))]:
        path.write_bytes(content)
        assert load(path) == expected


@pytest.mark.parametrize("name", FILES)
def test_a_file_cut_short_anywhere_is_an_error(name, folder):
    path = folder / name
    content = path.read_bytes().rstrip()
    for end in {*range(0, len(content), len(content) // 60), *range(len(content) - 30, len(content))}:
        path.write_bytes(content[:end])
        with pytest.raises(ValueError, match=re.escape(path.name)):
            bpe_nb.load(path)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("ours.json", '"version": 1', '"version": 4', "version 4.*upgrade"),
        ("ours.json", '"257":', '"256":', "'256' appears twice"),
        ("ours.json", '"257":', '"99999999999":', "id 99999999999 is out of range"),
        ("ours.json", '["a", "t"]', '["a", "zz"]', "b'zz', which is not in the vocabulary"),
        ("ours.json", '"gpt2"', '"(a"', "not a valid regex"),
        ("ours.json", '"quirks": {}', '"quirks": {"splits": ["(a"]}', "not a valid regex"),
        ("ours.json", '"<|endoftext|>"', r'"\ud800"', "surrogate"),
        ("hf/tokenizer.json", ": 257,", ": 256,", "duplicate id 256"),
        ("hf/tokenizer.json", ": 257,", ": 99999999999,", "id 99999999999 is out of range"),
        ("hf/tokenizer.json", ": 257,", ": -1,", "id -1 is out of range"),
        ("hf/tokenizer.json", '"merges": [', '"merges": ["q zz", ', "needs 'zz'"),
        ("hf/tokenizer.json", '"1.0"', '"3.0"', "version '3.0' is not supported"),
        ("hf/tokenizer.json", '"BPE"', '"Unigram"', "'Unigram' is not supported"),
        ("hf/tokenizer.json", '"normalizer": null', '"normalizer": {"type": "Nmt"}', "normalizer 'Nmt'"),
        ("hf/tokenizer.json", '"ByteLevel"', '"Whitespace"', "pre-tokenizer 'Whitespace'"),
        ("hf/tokenizer.json", '"content": "<|endoftext|>"', '"content": "é"', "shares its id"),
        ("ranks", " 257\n", " 256\n", "line 258 has the duplicate id 256"),
        ("ranks", " 257\n", " 99999999999\n", "id 99999999999 is out of range"),
        ("ranks", "YQ== 97", "Y*== 97", "line 98 is not a token in base64"),
        ("ranks", "YQ== 97", "Yg== 97", "line 99 repeats the token"),
        ("pair/vocab.json", ": 257,", ": 256,", "duplicate id 256"),
        ("pair/vocab.json", "<|endoftext|>", "a</w>", "end-of-word suffix"),
        ("pair/merges.txt", "a t\n", "a t\nq zz\n", "needs 'zz'"),
        ("pair/merges.txt", "a t\n", "a t x\n", "line 2 of the merges"),
    ],
)
@pytest.mark.filterwarnings("ignore:the added token")
def test_an_edited_file_gets_the_cause(name, old, new, message, folder):
    path = folder / name
    path.write_text(path.read_text("utf-8").replace(old, new, 1), "utf-8")
    with pytest.raises(ValueError, match=f"{path.name}: .*{message}"):
        load(path)


def test_other_kinds_of_file_are_named(folder, monkeypatch):
    np.save(folder / "ids.npy", np.arange(9))
    np.arange(300, dtype="<u2").tofile(folder / "ids.bin")
    (folder / "packed").write_bytes(gzip.compress(TRAINED.read_bytes()))
    (folder / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    (folder / "rows.jsonl").write_text('{"text": "a"}\n{"text": "b"}\n')
    (folder / "tokenizer.model").write_bytes(b"\n\x0e\n\x05<unk>\x15\x00\x00\x00\x00\x18\x02")
    (folder / "pair" / "merges.txt").unlink()
    (folder / "corpus").write_text("some words")
    bpe_nb.count_files(folder / "corpus").save(folder / "counts")
    messages = {
        **dict.fromkeys(["counts", "ids.npy", "ids.bin", "packed"], "not a (tokenizer|bpe_nb model)"),
        "pointer": "not a bpe_nb model",
        "rows.jsonl": "line 2",
        "tokenizer.model": "SentencePiece",
        "pair": "needs merges.txt",
        "hf/tokenizer_config.json": "not a tokenizer",
        "ranks": "give the pattern",
    }
    for name, message in messages.items():
        with pytest.raises(ValueError, match=message):
            bpe_nb.load(folder / name)
    monkeypatch.setattr(fields, "MAX_MODEL_BYTES", 1000)
    with pytest.raises(ValueError, match="the limit is 1,000 bytes"):
        bpe_nb.load(TRAINED)


def test_the_original_names_and_the_settings_beside_a_pair(folder):
    pair = folder / "pair"
    (pair / "vocab.json").rename(pair / "encoder.json")
    (pair / "merges.txt").rename(pair / "vocab.bpe")
    assert bpe_nb.load(pair) == bpe_nb.load(pair / "vocab.bpe") == bpe_nb.load(TRAINED)
    mask = {"content": "<m>", "lstrip": True, "special": True}
    (pair / "tokenizer_config.json").write_text(
        json.dumps({"add_prefix_space": True, "added_tokens_decoder": {"300": mask}})
    )
    assert bpe_nb.load(pair).encode("z <m>", ordinary=False) == [32, 122, 300]


def test_the_callers_pattern_and_special_tokens(folder):
    from tiktoken_ext.openai_public import r50k_pat_str

    assert bpe_nb.load(folder / "ranks", pattern=r50k_pat_str).pattern == "gpt2"
    assert bpe_nb.load(folder / "pair", pattern="o200k").pattern == "o200k"
    assert bpe_nb.load(TRAINED, special_tokens=iter(["<a>"])).special_tokens == {
        "<|endoftext|>": 279,
        "<a>": 280,
    }
    assert bpe_nb.load(TRAINED, special_tokens={"<a>": 279}).special_tokens == {"<a>": 279}
    with pytest.raises(ValueError, match="cannot have id 97"):
        bpe_nb.load(TRAINED, special_tokens={"<a>": 97})


ODD_VALUES = [
    None,
    True,
    False,
    0,
    -1,
    1,
    300,
    2**24,
    2**70,
    1.5,
    "",
    "a",
    "é",
    "(",
    "%",
    "\ud800",
    "NFD",
    [],
    {},
]
ODD_VALUES += [[[]], ["a"], ["a", "b"], [1, 2], {"type": "Sequence"}, {"id": 1}]


def mutated_json(document, rng):
    "`document` with one value, at any depth, replaced, removed or given another key."
    holder = document
    while True:
        key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (isinstance(holder[key], dict | list) and holder[key] and rng.random() < 0.85):
            break
        holder = holder[key]
    value = holder.pop(key) if rng.random() < 0.25 else None
    if value is None and (isinstance(holder, dict) or key < len(holder)):
        holder[key] = rng.choice(ODD_VALUES)
    elif isinstance(holder, dict) and rng.random() < 0.5:
        holder[str(rng.choice(ODD_VALUES))] = value
    return json.dumps(document).encode()


def mutated_bytes(content, rng):
    at, elsewhere = rng.randrange(len(content)), rng.randrange(len(content))
    insert = rng.choice(
        [b"", rng.randbytes(1), b"9" * rng.randint(1, 12), content[elsewhere : elsewhere + 20], b"\n"]
    )
    return content[:at] + insert + content[at + rng.choice([0, 1, 1, 12]) :]


@pytest.mark.parametrize("name", [*FILES, "rich.json", "rich/tokenizer.json", "pair/tokenizer_config.json"])
def test_a_mutated_file_is_a_clear_error_or_a_working_tokenizer(name, folder):
    (folder / "rich.json").write_bytes(EVERY_FIELD.read_bytes())
    rich = json.loads(EVERY_FIELD.read_bytes())
    rich["quirks"] |= {"prefix_space": False, "whole_words": False}
    (folder / "source.json").write_text(json.dumps(rich))
    bpe_nb.load(folder / "source.json").export(folder / "rich", "huggingface")
    exported = folder / "rich" / "tokenizer.json"  # What fills its gap would take up most of the mutations.
    exported.write_bytes(re.sub(rb' *"<\|no token .*\n', b"", exported.read_bytes()))
    config = {
        "tokenizer_class": "GPT2Tokenizer",
        "added_tokens_decoder": {"300": {"content": "<m>", "rstrip": True}},
    }
    (folder / "pair" / "tokenizer_config.json").write_text(json.dumps(config))

    path, rng, outcomes = folder / name, random.Random(name), set()
    content, text = path.read_bytes(), "ab ab é11 <m>aa" if "rich" in name else TEXT
    for _ in range(ROUNDS // 2):
        structured = name.endswith(".json") and rng.random() < 0.7
        path.write_bytes(
            mutated_json(json.loads(content), rng) if structured else mutated_bytes(content, rng)
        )
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "the added token")
                compiled = load(path.parent if "config" in name else path, engine="compiled")
            ids = compiled.encode(text, ordinary=False)
        except ValueError as error:
            assert (
                type(error) in (ValueError, MissingByte)
                and str(error).isprintable()
                and len(str(error)) < 600
            )
            outcomes.add("error")
            continue
        assert ids == bpe_nb.Tokenizer._of(compiled._model, "plain").encode(text, ordinary=False)
        assert compiled._model.splitter.rewrites or compiled.decode(ids) == text
        outcomes.add("works")
    assert outcomes == {"error", "works"}


def test_a_file_of_version_3_opens_whole(tmp_path):
    path = DATA / "model-v3-byte-splits.json"
    tokenizer = bpe_nb.load(path)
    tokens = [tokenizer.token(id_) for id_ in tokenizer.encode(" über 12")]
    assert tokens[:3] == [b" ", b"\xc3", b"\xbc"] and tokens[-2:] == [b" ", b"12"]
    tokenizer.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == path.read_bytes()
