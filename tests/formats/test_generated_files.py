"""Generated tokenizer files. Each gives its own library's ids or is refused, and every export loads again."""

import json
import random
from collections import Counter
from functools import cache

import pytest
import sentencepiece
import tiktoken
import tokenizers
from published import ROUNDS, assert_same_ids, awkward_texts, real_texts
from tokenizers import models, pre_tokenizers, trainers

import bpe_nb
from bpe_nb._engine.scanner import scanner_of
from bpe_nb._formats.huggingface import _punctuation_pattern
from bpe_nb._formats.protobuf import write_message
from bpe_nb._text.patterns import cut_words

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PARTS = [*"aab  \n\t▁1²ü.,é中", "12345", "e\u0301", " the", "<0x41>", "!?", "¼1"]
ADDED = ["<x>", "<y>", "ab", "a b", "▁▁", "  ", "▁<z>", "\n", "12", "中", "x>", "|"]
FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
REGEXES = [r"[0-9][0-9][0-9]", r"\p{N}{1,3}", r"[\p{L}&&[^\p{Han}]]+", r" ?[^(\s|[.,!?])]+", r"Ġ+", r"\s+$"]
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
PREPEND = {"type": "Prepend", "prepend": "▁"}


def texts_with(rng, tokens, n=25):
    return ["".join(rng.choices(PARTS + [*tokens] * 3, k=rng.randint(0, 9))) for _ in range(n)]


def split(source, behavior="Isolated"):
    return {"type": "Split", "pattern": {"Regex": source}, "behavior": behavior, "invert": False}


def any_split(rng):
    behavior = rng.choice(["Isolated", "Contiguous"] * 6 + ["Removed", "MergedWithNext"])
    return rng.choice(
        [
            {"type": "Digits", "individual_digits": rng.random() < 0.5},
            {"type": "Punctuation", "behavior": behavior},
            split(rng.choice(REGEXES), rng.choice(["Isolated"] * 9 + [behavior])),
        ]
    )


@cache
def trained_by_tokenizers(is_byte_level):
    "A small vocabulary whose merges cross every kind of boundary, since nothing split its text."
    theirs = tokenizers.Tokenizer(models.BPE())
    texts = texts_with(random.Random(0), [], 3000)
    if is_byte_level:
        theirs.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    else:
        texts = [text.replace(" ", "▁").replace("<0x41>", "").replace("中", "") for text in texts]
        alphabet = []
    size = 400 if is_byte_level else 120
    theirs.train_from_iterator(
        texts, trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    )
    return theirs.to_str()


def byte_level_file(rng):
    document = json.loads(trained_by_tokenizers(True))
    byte_level = BYTE_LEVEL | {"add_prefix_space": rng.random() < 0.2, "use_regex": rng.random() < 0.7}
    before, after = ([any_split(rng) for _ in range(rng.choice([0, 0, 1, 2]))] for _ in range(2))
    document["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [*before, byte_level, *after]}
    document["normalizer"] = rng.choice([None, None, {"type": "NFC"}, {"type": "NFKD"}])
    document["model"]["ignore_merges"] = rng.random() < 0.2
    return document


def pieces_file(rng):
    document = json.loads(trained_by_tokenizers(False))
    model = document["model"]
    has_bytes = rng.random() < 0.7
    for text in ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256) if has_bytes)]:
        model["vocab"][text] = len(model["vocab"])
    model |= {"unk_token": "<unk>", "byte_fallback": has_bytes, "fuse_unk": rng.random() < 0.7}
    normalizers = [{"type": "NFKC"}] if rng.random() < 0.2 else []
    steps = []
    if rng.random() < 0.5:
        normalizers += rng.choice([[PREPEND, REPLACE], [PREPEND, REPLACE], [REPLACE]])
    else:
        scheme = rng.choice(["always", "first", "never"])
        steps = [
            {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": rng.random() < 0.3}
        ]
    if rng.random() < 0.2:
        steps.append(any_split(rng))
    document["normalizer"] = {"type": "Sequence", "normalizers": normalizers}
    document["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    document["decoder"] = {"type": "ByteFallback"}
    return document


def add_tokens(rng, document):
    vocab = document["model"]["vocab"]
    texts, next_id = rng.sample(ADDED, rng.randint(0, 3)), len(vocab)
    for text in texts:
        flags = {flag: rng.random() < (0.5 if flag in FLAGS[3:] else 0.2) for flag in FLAGS}
        document["added_tokens"].append({"id": vocab.get(text, next_id), "content": text, **flags})
        next_id += text not in vocab
    return texts


def ids_in_tokenizers(path, texts):
    theirs = tokenizers.Tokenizer.from_file(str(path))
    return [theirs.encode(text, add_special_tokens=False).ids for text in texts]


def assert_every_way_gives(expected, tokenizer, texts):
    for engine in ("plain", "compiled"):
        assert_same_ids(
            texts, bpe_nb.load(tokenizer, engine=engine).encode_batch(texts, ordinary=False), expected
        )
    long_text = " ".join(texts)
    assert list(tokenizer.encode_iterable(long_text, ordinary=False)) == tokenizer.encode(
        long_text, ordinary=False
    )
    assert [len(tokenizer.offsets(text, ordinary=False)) for text in texts] == list(map(len, expected))


def exports_that_load_again(tokenizer, texts, folder):
    "The formats that take `tokenizer`. Each must give its ids back, here and in the format's own library."
    expected, taken = tokenizer.encode_batch(texts, ordinary=False), []
    tokenizer.save(folder / "model.json")
    assert bpe_nb.load(folder / "model.json") == tokenizer
    for format in ("huggingface", "gpt2", "sentencepiece", "tiktoken"):
        try:
            tokenizer.export(folder / format, format)
        except ValueError:
            continue
        told = {"pattern": tokenizer.pattern or r"[\s\S]+", "special_tokens": tokenizer.special_tokens}
        ordinary = tokenizer._model.ordinary
        if format == "tiktoken" and any(
            ordinary.get(t.encode()) == i for t, i in told["special_tokens"].items()
        ):
            with pytest.raises(ValueError, match="is an ordinary token"):
                bpe_nb.load(folder / format, **told)
            continue
        again = bpe_nb.load(folder / format, **(told if format == "tiktoken" else {}))
        assert_same_ids(texts, again.encode_batch(texts, ordinary=False), expected)
        if format == "huggingface":
            assert_same_ids(texts, ids_in_tokenizers(folder / format / "tokenizer.json", texts), expected)
        if format == "sentencepiece":
            theirs = sentencepiece.SentencePieceProcessor(model_file=str(folder / format))
            assert_same_ids(texts, theirs.encode(texts), tokenizer.encode_batch(texts, ordinary=True))
        taken.append(format)
    return taken


def for_each_seed(check, tmp_path):
    "How often each outcome came. A failure names its seed."
    outcomes = Counter()
    for seed in range(ROUNDS // 2):
        (folder := tmp_path / str(seed)).mkdir()
        try:
            outcomes.update(check(random.Random(seed), folder))
        except (AssertionError, ValueError) as error:
            raise AssertionError(f"seed {seed}, in {folder}") from error
    return outcomes


@pytest.mark.parametrize("make", [byte_level_file, pieces_file])
def test_a_tokenizer_json_is_exact_or_refused(make, tmp_path):
    def check(rng, folder):
        document = make(rng)
        texts = texts_with(rng, add_tokens(rng, document))
        (folder / "made.json").write_text(json.dumps(document))
        try:
            tokenizer = bpe_nb.load(folder / "made.json")
        except ValueError:
            return ["refused"]
        assert_every_way_gives(ids_in_tokenizers(folder / "made.json", texts), tokenizer, texts)
        return ["loaded", *exports_that_load_again(tokenizer, texts, folder)]

    outcomes = for_each_seed(check, tmp_path)
    assert outcomes["huggingface"] > 0.8 * outcomes["loaded"] and outcomes["loaded"] > outcomes["refused"]


def model_file(rng):
    "A .model file with the pieces of the small vocabulary, and its user-defined pieces."
    vocab = json.loads(trained_by_tokenizers(False))["model"]["vocab"]
    own = rng.sample([text for text in ADDED if " " not in text], rng.randint(0, 3))
    normal = [text for text in sorted(vocab, key=vocab.get) if not any(each in text for each in own)]
    has_bytes = rng.random() < 0.7
    pieces = [("<unk>", 2), ("<s>", 3), ("</s>", 3), *((text, 4) for text in own)]
    pieces += [(f"<0x{byte:02X}>", 6) for byte in range(256) if has_bytes] + [(text, 1) for text in normal]
    listed = [
        (1, write_message([(1, text.encode()), (2, -float(place)), (3, kind)]))
        for place, (text, kind) in enumerate(pieces)
    ]
    trainer = write_message([(3, 2), (35, has_bytes)])
    normalizer = write_message([(3, rng.random() < 0.7), (4, rng.random() < 0.2)])
    return write_message([*listed, (2, trainer), (3, normalizer)]), own


def test_a_model_file_with_user_defined_pieces_is_exact_and_its_exports_load(tmp_path):
    def check(rng, folder):
        content, own = model_file(rng)
        (folder / "made.model").write_bytes(content)
        texts = texts_with(rng, own)
        tokenizer = bpe_nb.load(folder / "made.model")
        assert_every_way_gives(
            sentencepiece.SentencePieceProcessor(model_proto=content).encode(texts), tokenizer, texts
        )
        return exports_that_load_again(tokenizer, [*texts, "a</s>b<s> a"], folder)

    outcomes = for_each_seed(check, tmp_path)
    assert outcomes["sentencepiece"] == ROUNDS // 2 and outcomes["huggingface"] > ROUNDS // 4


def test_llama_2s_form_swallows_no_space_after_normalizing(tmp_path):
    document = json.loads(trained_by_tokenizers(False))
    token = dict.fromkeys(FLAGS, False) | {"normalized": True, "rstrip": True}
    document["added_tokens"] = [token | {"id": len(document["model"]["vocab"]), "content": "<x>"}]
    document["model"]["unk_token"] = "a"
    document |= {"normalizer": {"type": "Sequence", "normalizers": [PREPEND, REPLACE]}}
    (tmp_path / "made.json").write_text(json.dumps(document | {"decoder": {"type": "ByteFallback"}}))
    texts = ["a <x> b", "a <x>\n b"]
    assert_every_way_gives(
        ids_in_tokenizers(tmp_path / "made.json", texts), bpe_nb.load(tmp_path / "made.json"), texts
    )


def test_falcons_steps_are_exact_compiled_and_streamed(tmp_path):
    steps = [
        {"type": "Punctuation", "behavior": "Contiguous"},
        BYTE_LEVEL,
        {"type": "Digits", "individual_digits": False},
        split("[0-9][0-9][0-9]"),
    ]
    document = json.loads(trained_by_tokenizers(True))
    document["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    (tmp_path / "falcon.json").write_text(json.dumps(document))
    tokenizer = bpe_nb.load(tmp_path / "falcon.json")
    texts = [*real_texts(), *awkward_texts(200), *texts_with(random.Random(0), [], 200)]
    assert_every_way_gives(ids_in_tokenizers(tmp_path / "falcon.json", texts), tokenizer, texts)
    assert exports_that_load_again(tokenizer, texts, tmp_path) == ["huggingface"]
    assert not any(isinstance(scanner_of(each), str) for each in tokenizer._model.splits)
    assert tokenizer._model.splitter.last_cut(b"one two three four five six") > 0
    grown = tokenizer.extended("año 2026, über " * 9, tokenizer.vocab_size + 3).truncated(380)
    assert grown._model.splits == tokenizer._model.splits


def test_punctuation_is_what_tokenizers_takes_it_for():
    text = "".join(f"a{chr(point)}" for point in range(0x20000) if not 0xD800 <= point < 0xE000)
    theirs = [word.encode() for word, _ in pre_tokenizers.Punctuation().pre_tokenize_str(text)]
    assert cut_words(text.encode(), _punctuation_pattern({}), pin=True) == theirs


UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
WITH_SETS = [
    # Like Kimi K2's: o200k, with Chinese characters set apart.
    rf"[\p{{Han}}]+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+(?i:'s|'t)?|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    r"[\p{L}--[a-c]]++|[^[a-c][\s]]|[a-c\s]",
    r"[[a-m]~~[h-z\d]]+|[\s\S]",
]


@pytest.mark.parametrize("pattern", WITH_SETS)
def test_a_pattern_with_operations_on_sets_gives_tiktokens_ids_compiled(pattern, tmp_path):
    unsplit = bpe_nb.train(real_texts(), 900, pattern=None, max_token_bytes=6)
    ranks = {token: id_ for id_, token in unsplit.vocab.items()}
    theirs = tiktoken.Encoding("sets", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    unsplit.export(tmp_path / "ranks", "tiktoken")
    texts = [*real_texts(), *awkward_texts(200)]
    for tokenizer in (bpe_nb.load(tmp_path / "ranks", pattern=pattern), bpe_nb.load(theirs)):
        assert_every_way_gives(list(map(theirs.encode, texts)), tokenizer, texts)
        assert not isinstance(scanner_of(tokenizer._model.splits[-1]), str)
    made = bpe_nb.Tokenizer(unsplit.vocab, unsplit.merges, pattern=pattern)
    assert made.encode_batch(real_texts()) == list(map(theirs.encode, real_texts()))
    trained = bpe_nb.train(real_texts(), 400, pattern=pattern)
    assert trained.pattern == made.pattern
    assert "huggingface" in exports_that_load_again(trained, list(real_texts()), tmp_path)


def test_sets_that_cannot_be_translated_are_an_error():
    with pytest.raises(ValueError, match="has no sure equivalent"):
        bpe_nb.train("a", 256, pattern=r"[\p{Emoji}&&[^\d]]+")


def test_a_saved_pattern_with_sets_keeps_its_ids(tmp_path):
    bpe_nb.train("a&", 257, pattern="(?:a.)").save(path := tmp_path / "model.json")
    path.write_bytes(path.read_bytes().replace(b"(?:a.)", b"[a&&b]+"))
    assert bpe_nb.load(path).encode("a&") == [256]
