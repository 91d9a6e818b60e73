"""Every source loads, and transformers 4 and 5 get back the tokenizer that they gave."""

import base64
import json
import random
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import regex
import tiktoken
import tokenizers
from places import DATA, TESTS
from published import (
    HUB_MODELS,
    assert_same_ids,
    awkward_texts,
    hub_file,
    mistral_file,
    real_texts,
    transformers_4,
)
from seen_by_transformers import seen

import bpe_nb
from bpe_nb import Tokenizer, samples
from bpe_nb._formats import objects
from bpe_nb._formats.fingerprints import fingerprint
from bpe_nb._text.patterns import PATTERNS

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATE = (
    "{% for m in messages %}{{ '<|pad|>' + m['role'] + ' quoth: ' + m['content'] + eos_token }}{% endfor %}"
)
OURS = bpe_nb.train(
    samples.prose()[:9000] + " quoth" * 9, 600, pattern="gpt2", special_tokens=["<|endoftext|>", "<|pad|>"]
)


def seen_by(version, folders):
    if version == 5:
        return json.loads(json.dumps(list(map(seen, folders))))
    script = TESTS / "seen_by_transformers.py"
    done = subprocess.run(
        [sys.executable, script, *folders], env=transformers_4(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.long
def test_every_hub_model_and_our_own_in_transformers_4_and_5(tmp_path):
    sources = [hub_file(name).parent for name in HUB_MODELS]
    for number, source in enumerate(sources):
        old = bpe_nb.load(source)
        old.extended("жук жук", old.vocab_size + 2, scripts="Cyrillic").save(tmp_path / "model.json")
        bpe_nb.load(tmp_path / "model.json").export(tmp_path / str(number), "huggingface")
    roles = {
        "eos_token": "<|endoftext|>",
        "pad_token": "<|pad|>",
        "chat_template": TEMPLATE,
        "model_max_length": 99,
    }
    OURS.export(tmp_path / "ours", "huggingface", **roles)
    OURS.export(tmp_path / "pair", "gpt2")
    Tokenizer(OURS.vocab, OURS.merges, {"<tool>": 700}).export(tmp_path / "gaps", "huggingface")
    (pieces := bpe_nb.load(mistral_file("v3"))).export(tmp_path / "pieces", "huggingface")
    exports = [tmp_path / str(name) for name in (*range(len(sources)), "ours", "pair", "gaps", "pieces")]
    for version in (4, 5):
        *found, ours, pair, gaps, mistral = seen_by(version, sources + exports)
        for name, before, after in zip(HUB_MODELS, found, found[len(sources) :]):
            if "pythia" in name and before["pad"] is None:  # Only 5 gives its class a pad token.
                before |= {key: after[key] for key in ("pad", "special", "marks")}
            assert after == before | {"size": before["size"] + 2}, (version, name)
        assert (ours["eos"], ours["pad"], ours["length"]) == ("<|endoftext|>", "<|pad|>", 99)
        assert ours["chat"] == "<|pad|>user quoth: Hi<|endoftext|>" and "token_type_ids" not in ours["inputs"]
        assert (
            pair["marks"] == OURS.encode(" a <|pad|> a <tool>", ordinary=False)
            and pair["size"] == OURS.vocab_size
        )
        assert gaps["size"] == 701 and gaps["marks"][-1] == 700
        assert mistral["single"]["input_ids"] == pieces.encode("Hello  world, it's naïve!\n", template=True)
        assert (mistral["bos"], mistral["eos"]) == ("<s>", "</s>")


@pytest.fixture
def folder(tmp_path):
    OURS.export(tmp_path, "huggingface")
    return tmp_path


def edit(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_bytes()) if path.exists() else {}) | changes))


@pytest.mark.parametrize(
    "file, changes",
    [
        ("tokenizer_config.json", {"added_tokens_decoder": {"600": {"content": "<tool>", "lstrip": True}}}),
        ("tokenizer_config.json", {"pad_token": "<tool>"}),
        ("tokenizer_config.json", {"additional_special_tokens": ["<tool>"]}),
        ("tokenizer_config.json", {"add_prefix_space": True, "tokenizer_class": "GPT2Tokenizer"}),
        ("special_tokens_map.json", {"eos_token": {"content": "<tool>", "rstrip": True}}),
        ("added_tokens.json", {"<tool>": 600}),
    ],
)
def test_the_files_beside_a_tokenizer_are_read(folder, file, changes):
    from transformers import AutoTokenizer

    edit(folder / file, **changes)
    text, theirs = "the <tool> is<|pad|>", AutoTokenizer.from_pretrained(folder)
    assert (
        bpe_nb.load(folder).encode(text, ordinary=False)
        == theirs.encode(text)
        != OURS.encode(text, ordinary=False)
    )
    assert bpe_nb.load(theirs).encode(text, ordinary=False) == theirs.encode(text)


def test_a_key_on_which_the_versions_of_transformers_disagree_is_named(folder):
    edit(folder / "tokenizer_config.json", add_bos_token=True)
    with pytest.warns(UserWarning, match="add_bos_token"):
        bpe_nb.load(folder)


def test_a_folder_saved_after_a_truncating_call_loads_with_its_chat_template(folder):
    from transformers import AutoTokenizer

    theirs = AutoTokenizer.from_pretrained(folder, chat_template=TEMPLATE)
    theirs("a text", truncation=True, max_length=2)
    theirs.save_pretrained(folder / "saved")
    with pytest.warns(UserWarning, match="truncation is not used"):
        loaded = bpe_nb.load(folder, subfolder="saved")
    assert loaded.encode("a longer text") == OURS.encode("a longer text")
    assert loaded._model.settings["chat_template"] == TEMPLATE
    loaded.export(folder / "saved", "huggingface", chat_template="new")
    assert AutoTokenizer.from_pretrained(folder / "saved").chat_template == "new"


def test_roles_are_checked_renamed_and_kept_by_pruning(folder):
    with pytest.raises(ValueError, match="'<eos>' cannot have a role"):
        OURS.export(folder / "never", "huggingface", eos_token="<eos>")
    OURS.export(folder, "huggingface", eos_token="<|endoftext|>", chat_template=TEMPLATE)
    loaded = bpe_nb.load(folder)
    small = loaded.pruned("zzz", 300, keep=[" the", loaded.token_id(" class")])
    assert [small.count(text) for text in (" quoth", " the", " class")] == [1, 1, 1]
    assert OURS.pruned("zzz", 300).count(" class") > 1
    renamed = loaded.renamed({"<|endoftext|>": "<eos>"})
    assert renamed.encode("a<eos>", ordinary=False) == loaded.encode("a<|endoftext|>", ordinary=False)
    assert renamed._model.settings["eos_token"] == "<eos>" and "<|endoftext|>" not in renamed.special_tokens
    for names in ({"the": "<a>"}, {"<|pad|>": "<|endoftext|>"}, {"<|pad|>": " the"}, {"<|pad|>": ""}):
        with pytest.raises(ValueError):
            loaded.renamed(names)


@pytest.mark.parametrize("language, script", [("ru", "Cyrillic"), ("hi", "Devanagari"), ("zh_Hans", "Han")])
@pytest.mark.filterwarnings("ignore:the text ran out of pairs")
def test_a_confined_extension_changes_no_other_text(language, script):
    text = samples.parallel([language])[language] + real_texts()[1]
    confined, free = (OURS.extended(text, 1200, scripts=scripts) for scripts in (script, None))
    others = [text for text in [*real_texts(), "“é” — €"] if not regex.search(rf"\p{{{script}}}", text)]
    assert confined.encode_batch(others) == OURS.encode_batch(others) != free.encode_batch(others)
    assert confined.count(text[:2000]) < 0.5 * OURS.count(text[:2000])
    assert confined == bpe_nb.load(OURS, engine="compiled").extended(text, 1200, scripts=script)


def test_a_missing_byte_can_be_dropped_as_tokenizers_does(scratch):
    theirs, texts = (
        tokenizers.Tokenizer.from_file(str(hub_file(SMOL))),
        ["!\x04!", "\x04", "a \x06\x1db", "\U00040000x"],
    )
    with pytest.raises(ValueError, match="missing_bytes"):
        (strict := bpe_nb.load(hub_file(SMOL))).encode(texts[0])
    Path("a.txt").write_text("".join(texts) * 9)
    for engine in ("plain", "compiled"):
        ours = bpe_nb.load(strict, missing_bytes="drop", engine=engine)
        with pytest.warns(UserWarning, match="dropped [12] byte"):
            assert_same_ids(texts, map(ours.encode, texts), (theirs.encode(text).ids for text in texts))
        with pytest.warns(UserWarning, match="dropped 45 bytes"):
            ours.encode_file("a.txt", "a.bin", format="raw")
    assert ours.offsets("!\x04! a") == [(0, 3), (3, 5)]
    ours.save("model.json")
    assert bpe_nb.load("model.json") == ours != strict


def test_a_word_boundary_in_a_look_behind_is_refused(tmp_path):
    with pytest.raises(ValueError, match="inside a look-behind"):
        Tokenizer(OURS.vocab, OURS.merges, pattern=r"(?<=\ba)\w+").export(tmp_path, "huggingface")


def test_tekken():
    document, ours = (
        json.loads(mistral_file("tekken").read_bytes()),
        bpe_nb.load(mistral_file("tekken"), engine="plain"),
    )
    ranks = {base64.b64decode(entry["token_bytes"]): entry["rank"] for entry in document["vocab"][:130_072]}
    theirs = tiktoken.Encoding(
        "", pat_str=document["config"]["pattern"], mergeable_ranks=ranks, special_tokens={}
    )
    texts = real_texts() + awkward_texts(300, ["[INST]"])
    assert_same_ids(
        texts, map(ours.encode_ordinary, texts), ([i + 1000 for i in theirs.encode(text)] for text in texts)
    )
    assert (ours.vocab_size, ours.encode("[INST]<SPECIAL_999>", template=True, ordinary=False)) == (
        131_072,
        [1, 3, 999],
    )


@pytest.fixture
def harmony(monkeypatch):
    "tiktoken's own definition of o200k_harmony, over a small table of ranks in place of the download."
    from tiktoken_ext import openai_public

    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: dict(OURS._model.ordinary))
    monkeypatch.setattr(tiktoken.registry, "ENCODINGS", {})
    return tiktoken.get_encoding("o200k_harmony")


def test_tiktokens_names_and_two_names_for_one_id(harmony, scratch):
    ours, text = bpe_nb.load("o200k_harmony"), "the<|endofprompt|><|reserved_200018|> end<|start|>"
    assert ours == bpe_nb.load(harmony) == bpe_nb.load("gpt-oss-20b") != bpe_nb.load("gpt-4o")
    assert (
        ours.encode(text, ordinary=False)
        == harmony.encode(text, allowed_special="all")
        == ours.to_tiktoken().encode(text, allowed_special="all")
    )
    assert ours.decode([200018]) == "<|endofprompt|>" and ours.offsets(text, ordinary=False)[-1] == (
        len(text) - 9,
        len(text),
    )
    ours.save("model.json")
    assert bpe_nb.load("model.json") == ours and ours.truncated(1500).count(text, ordinary=False) > 3
    with pytest.raises(ValueError, match=r"reserved_200018.*special_tokens"):
        ours.export("exported", "huggingface")
    bpe_nb.load(ours, special_tokens={"<|endofprompt|>": 200018}).export("exported", "huggingface")
    assert bpe_nb.load("exported").encode("<|endofprompt|>", ordinary=False) == [200018]


def test_an_openai_name_is_loaded_from_the_cache_the_second_time(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tiktoken, "get_encoding", lambda name: OURS.to_tiktoken())
    monkeypatch.setattr("bpe_nb._formats.reloading.WORTH_KEEPING", 0)
    first = bpe_nb.load("gpt-4o")
    monkeypatch.setattr(tiktoken, "get_encoding", lambda name: 1 / 0)
    assert bpe_nb.load("gpt-4o") == first
    with pytest.raises(ConnectionError):
        bpe_nb.load("gpt-4")


def test_an_unreachable_tiktoken_is_a_quick_clear_error(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    never = threading.Event()
    monkeypatch.setattr(objects, "PATIENCE_SECONDS", 0.1)
    for get_encoding in (lambda name: never.wait(9), lambda name: 1 / 0):
        monkeypatch.setattr(tiktoken, "get_encoding", get_encoding)
        with pytest.raises(ConnectionError, match="could not download o200k_base"):
            bpe_nb.load("gpt-4o")
    never.set()
    monkeypatch.setitem(sys.modules, "tiktoken", None)
    with pytest.raises(ImportError, match="tiktoken extra"):
        bpe_nb.load("cl100k_base")


def test_a_list_of_patterns_is_trained_saved_counted_and_exported(scratch, command):
    rng, patterns = random.Random(0), [r"\p{N}", "cl100k"]
    Path("a.txt").write_text(text := " ".join(f"page {rng.randrange(30)}00" for _ in range(200)) + " abcdef")
    ours = bpe_nb.train(text, 264, pattern=patterns)
    assert not any(token.strip().isdigit() for token in list(ours.vocab.values())[256:])
    bpe_nb.count_files("a.txt", pattern=patterns).save("a.counts")
    command(r"train a.txt --pattern '\p{N}' --pattern cl100k --vocab-size 264 -o m.json")
    ours.export("exported", "huggingface")
    assert ours == bpe_nb.train_files("a.counts", 264) == bpe_nb.load("m.json") == bpe_nb.load("exported")
    assert ours == Tokenizer(ours.vocab, ours.merges, pattern=(r"\p{N}", PATTERNS["cl100k"]))
    assert ours == bpe_nb.train(text, 264, pattern=patterns, engine="compiled")
    assert tokenizers.Tokenizer.from_file("exported/tokenizer.json").encode(text).ids == ours.encode(text)
    stored = bpe_nb.load_counts(DATA / "version_2.counts")
    assert (dict(stored), stored.pattern) == ({b"page": 1, b" ": 1, b"1": 2}, tuple(patterns))


def test_shards_made_before_settings_were_kept_are_still_this_models(folder, scratch, recwarn):
    OURS.encode_files(bpe_nb.Corpus.from_documents("the text"), "tokens", end_of_document=None)
    OURS.export(folder, "huggingface", eos_token="<|pad|>")
    loaded = bpe_nb.load(folder)
    assert fingerprint(loaded._model) != fingerprint(OURS._model)
    loaded.encode_files(bpe_nb.Corpus.from_documents("the text"), "tokens", end_of_document=None)
    assert loaded.decode_file("tokens", "back.txt") == 8 and not recwarn


def test_every_name_that_tiktoken_knows_is_handed_to_it(monkeypatch, scratch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    asked, small = [], OURS.to_tiktoken()
    monkeypatch.setattr(tiktoken, "get_encoding", lambda name: asked.append(name) or small)
    prefixed = [f"{prefix}:org::1" for prefix in tiktoken.model.MODEL_PREFIX_TO_ENCODING]
    names = [*tiktoken.model.MODEL_TO_ENCODING, *prefixed]
    assert {bpe_nb.load(name).vocab_size for name in names} == {OURS.vocab_size}
    assert asked == list(map(tiktoken.encoding_name_for_model, names))
