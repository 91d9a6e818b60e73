"""`to_transformers`, with and without our engine under it, and the roles that an export gives to tokens."""

import copy
import json
import pickle
import subprocess
import sys
from functools import cache

import generated_calls
import pytest
import tokenizers
import transformers
from published import (
    HUB_MODELS,
    ROUNDS,
    awkward_texts,
    hub_file,
    mistral_file,
    quick_or_long,
    real_texts,
    transformers_4,
)
from transformers import AutoTokenizer

import bpe_nb
from bpe_nb._under_transformers import _LateEncodings

TEXTS = ["low lower", "", "the newest <s> and the widest"]
CHAT = "{% for message in messages %}{{ message.content + eos_token }}{% endfor %}"
TRAINED = bpe_nb.train(
    " ".join(TEXTS), 270, pattern="gpt2", special_tokens=["<s>", "</s>", "<pad>"], engine="plain"
)
ROLES = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}


@pytest.fixture
def exported(tmp_path):
    TRAINED.export(tmp_path / "hf", "huggingface", **ROLES, add_bos_token=True, chat_template=CHAT)
    return tmp_path / "hf"


@pytest.fixture
def both(exported):
    return bpe_nb.load(exported).to_transformers(accelerated=True), AutoTokenizer.from_pretrained(exported)


def ran_on_engine(result):
    return isinstance(result.encodings, _LateEncodings)


def in_transformers_4(*arguments, stdin=None):
    done = subprocess.run(
        [sys.executable, *arguments], input=stdin, env=transformers_4(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return json.loads(done.stdout)


# Equal to AutoTokenizer


@cache
def published_case(name):
    source = str(mistral_file("v3") if name == "Mistral" else hub_file(name))
    lines = [text[:120] for text in real_texts()]
    return source, [*awkward_texts(150, bpe_nb.load(source).special_tokens), *lines * 4, "half \ud83d"]


@pytest.mark.filterwarnings("ignore:`max_length` is ignored", "error:`template`")
@pytest.mark.parametrize("name", quick_or_long([*HUB_MODELS, "Mistral"]))
def test_generated_calls(name):
    assert generated_calls.compare_with_export(*published_case(name), ROUNDS) > ROUNDS / 4


@pytest.mark.long
def test_generated_calls_in_transformers_4():
    jobs = [(*published_case(name), ROUNDS // 2) for name in [*HUB_MODELS, "Mistral"]]
    assert min(in_transformers_4(generated_calls.__file__, stdin=json.dumps(jobs))) > ROUNDS / 8


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", quick_or_long(name for name in HUB_MODELS if "whisper" not in name))
def test_generated_calls_against_the_published_folder(name):
    _, texts = published_case(name)
    theirs = AutoTokenizer.from_pretrained(name)
    assert generated_calls.compare(bpe_nb.load(theirs).to_transformers(True), theirs, texts, 60) > 15


# A real transformers tokenizer


def test_a_short_text_does_not_wait_for_a_check_of_many_added_tokens():
    many = bpe_nb.train("low", 800, special_tokens=[f"<{number}>" for number in range(542)])
    fast = many.to_transformers(accelerated=True)
    assert [ran_on_engine(fast(text)) for text in ("low", "low " * 1000)] == [False, True]


@pytest.mark.parametrize("accelerated", [False, True])
def test_roles_chat_template_and_saving(exported, tmp_path, accelerated):
    tokenizer = bpe_nb.load(exported)
    theirs = tokenizer.to_transformers(accelerated)
    assert isinstance(theirs, transformers.PreTrainedTokenizerFast)
    assert (tokenizer.roles, tokenizer.chat_template) == (ROLES, CHAT)
    assert theirs.special_tokens_map == ROLES
    assert theirs.apply_chat_template([{"content": "low"}], tokenize=False) == "low</s>"
    assert theirs(TEXTS)["input_ids"] == tokenizer.encode_batch(TEXTS, template=True, ordinary=False)

    theirs.save_pretrained(tmp_path / "saved")
    assert AutoTokenizer.from_pretrained(tmp_path / "saved")(TEXTS).data == theirs(TEXTS).data
    assert "bpe_nb" not in (tmp_path / "saved" / "tokenizer_config.json").read_text()
    assert type(theirs).from_pretrained(tmp_path / "saved")(TEXTS).data == theirs(TEXTS).data


def test_a_collator(both):
    batches = [
        transformers.DataCollatorWithPadding(each, return_tensors="np")([each(text) for text in TEXTS])
        for each in both
    ]
    assert batches[0]["input_ids"].tolist() == batches[1]["input_ids"].tolist()


@pytest.mark.parametrize(
    "change",
    [
        lambda each: each.add_tokens(["newest"]),
        lambda each: each.add_tokens(["w"]),  # It has an id already, so the size stays the same.
        lambda each: each.add_special_tokens({"mask_token": "the"}),
        lambda each: each.backend_tokenizer.add_tokens(["ow"]),
        lambda each: setattr(each, "split_special_tokens", True),
        lambda each: setattr(each.backend_tokenizer, "normalizer", tokenizers.normalizers.Replace("w", "v")),
        lambda each: setattr(each.backend_tokenizer, "post_processor", tokenizers.processors.ByteLevel()),
        lambda each: setattr(each.backend_tokenizer.model, "dropout", 1.0),
    ],
)
def test_a_changed_tokenizer_is_transformers_own(both, change):
    ours, theirs = both
    before = ours(TEXTS)
    assert ran_on_engine(before)
    for each in both:
        change(each)
    assert before.data != ours(TEXTS).data == theirs(TEXTS).data


def test_copies_keep_the_engine(both):
    ours, theirs = both
    for other in (pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours)):
        assert ran_on_engine(other(TEXTS)) and other(TEXTS).data == theirs(TEXTS).data


def test_what_is_lost(both):
    ours, theirs = both
    copied = pickle.loads(pickle.dumps(ours(TEXTS)))
    assert copied.data == theirs(TEXTS).data
    with pytest.raises(ValueError, match="word_ids"):
        copied.word_ids()
    result = ours(TEXTS, padding=True)
    ours.padding_side = "left"
    with pytest.raises(ValueError, match="the tokenizer has changed"):
        result.word_ids()


def test_a_text_that_is_too_long_draws_transformers_warning(both):
    ours, _ = both
    ours.model_max_length = 4
    ours(TEXTS, truncation=True)
    assert not ours.deprecation_warnings
    assert ran_on_engine(ours(TEXTS))
    assert ours.deprecation_warnings == {"sequence-length-is-longer-than-the-specified-maximum": True}


def test_datasets_map_and_a_data_loader(both):
    datasets = pytest.importorskip("datasets", reason="needs datasets and PyTorch")
    torch = pytest.importorskip("torch", reason="needs datasets and PyTorch")
    ours, theirs = both
    table = datasets.Dataset.from_dict({"text": TEXTS * 50})
    mapped = table.map(lambda rows: ours(rows["text"]), batched=True, num_proc=2)
    assert list(mapped["input_ids"]) == theirs(TEXTS * 50)["input_ids"]
    loader = torch.utils.data.DataLoader(
        mapped.remove_columns("text"),
        batch_size=3,
        num_workers=2,
        collate_fn=transformers.DataCollatorWithPadding(ours),
        multiprocessing_context="spawn",
    )
    assert next(iter(loader))["input_ids"].tolist() == theirs(TEXTS, padding=True)["input_ids"]


def test_a_pipeline():
    pytest.importorskip("torch", reason="needs PyTorch")
    name = "distilbert/distilgpt2"
    answers = [
        transformers.pipeline("text-generation", name, tokenizer=each)(
            "The cat", max_new_tokens=5, do_sample=False
        )
        for each in (name, bpe_nb.load(hub_file(name)).to_transformers(accelerated=True))
    ]
    assert answers[0] == answers[1]


# Roles, and the tokens that an export adds


def test_roles_are_read_only_and_several_chat_templates_come_by_name(exported):
    assert (TRAINED.roles, TRAINED.chat_template) == ({}, None)
    (exported / "additional_chat_templates").mkdir()
    (exported / "additional_chat_templates" / "tools.jinja").write_text("tools")
    (exported / "chat_template.jinja").write_text(CHAT)
    tokenizer = bpe_nb.load(exported)
    assert (
        tokenizer.chat_template
        == tokenizer.to_transformers().chat_template
        == {"default": CHAT, "tools": "tools"}
    )
    with pytest.raises(TypeError):
        tokenizer.roles["eos_token"] = "<s>"
    assert tokenizer.renamed({"</s>": "<end>"}).roles["eos_token"] == "<end>"


_IDS_IN_EACH_FOLDER = """
import json, sys, transformers
print(json.dumps([transformers.AutoTokenizer.from_pretrained(path).encode("low") for path in sys.argv[1:]]))
"""


@pytest.mark.filterwarnings("ignore:`template` has no effect")
def test_an_export_adds_or_drops_the_start_and_end_tokens(exported, tmp_path):
    framed = bpe_nb.load(exported)
    pieces = bpe_nb.train("low lower", 268, alphabet="characters", engine="plain")
    cases = [
        (TRAINED, ROLES, "low"),
        (TRAINED, ROLES | {"add_bos_token": True, "add_eos_token": True}, "<s>low</s>"),
        (framed, {"add_eos_token": True}, "<s>low</s>"),
        (framed, {"add_bos_token": False}, "low"),
        (framed, {"bos_token": "<pad>", "add_bos_token": True}, "<pad>low"),
        (pieces, {"add_bos_token": False, "add_eos_token": True}, "low</s>"),
    ]
    folders = [str(tmp_path / str(number)) for number in range(len(cases))]
    for folder, (tokenizer, options, _) in zip(folders, cases):
        tokenizer.export(folder, "huggingface", **options)
    expected = [tokenizer.encode(text, ordinary=False) for tokenizer, _, text in cases]
    assert [bpe_nb.load(folder).encode("low", template=True) for folder in folders] == expected
    assert [AutoTokenizer.from_pretrained(folder).encode("low") for folder in folders] == expected
    assert in_transformers_4("-c", _IDS_IN_EACH_FOLDER, *folders) == expected


def test_a_later_export_leaves_no_stale_switch_in_the_folder(exported):
    TRAINED.export(exported, "huggingface", add_bos_token=False)
    assert json.loads((exported / "tokenizer_config.json").read_text())["add_bos_token"] is False
    assert AutoTokenizer.from_pretrained(exported).encode("low") == TRAINED.encode("low")


def test_a_switch_that_cannot_be_followed(tmp_path):
    with pytest.raises(ValueError, match="needs a token to add"):
        TRAINED.export(tmp_path / "hf", "huggingface", add_eos_token=True)
    with pytest.warns(UserWarning, match="`add_bos_token` has no effect"):
        TRAINED.export(tmp_path / "pair", "gpt2", bos_token="<s>", add_bos_token=True)
    with pytest.warns(UserWarning, match="`template` has no effect"):
        assert bpe_nb.load(tmp_path / "pair").encode("low", template=True) == TRAINED.encode("low")


# What a server needs


@pytest.mark.parametrize("engine", ["plain", "compiled"])
def test_count_and_encode_batch_take_the_template(exported, engine):
    bpe_nb.load(exported).export(exported, "huggingface", add_eos_token=True)
    tokenizer = bpe_nb.load(exported, engine=engine)
    texts = [*TEXTS, "low " * (400_000 if engine == "compiled" else 9), ""]
    expected = [tokenizer.encode(f"<s>{text}</s>", ordinary=False) for text in texts]
    assert tokenizer.encode_batch(texts, template=True, ordinary=False) == expected
    assert [
        ids.tolist() for ids in tokenizer.encode_batch(texts, template=True, numpy=True, ordinary=False)
    ] == expected
    assert [tokenizer.count(text, template=True, ordinary=False) for text in texts] == list(
        map(len, expected)
    )


def pair_of(tmp_path, **config):
    "The usual and the accelerated tokenizer of a folder with this config."
    TRAINED.export(tmp_path, "huggingface", eos_token="</s>")
    path = tmp_path / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | config))
    return AutoTokenizer.from_pretrained(tmp_path), bpe_nb.load(tmp_path).to_transformers(accelerated=True)


@pytest.mark.filterwarnings("error::UserWarning")
def test_split_special_tokens_makes_them_text(tmp_path):
    usual, fast = pair_of(tmp_path, split_special_tokens=True)
    for texts in ("a</s>b", ["low", "a</s>b"]):
        assert fast(texts).data == usual(texts).data
    assert fast.encode("a</s>b") == TRAINED.encode_ordinary("a</s>b")


def test_a_swapped_model_gives_its_own_ids(tmp_path):
    usual, fast = pair_of(tmp_path)
    before = fast(TEXTS).data
    for each in (usual, fast):
        document = json.loads(each.backend_tokenizer.to_str())
        document["model"]["merges"] = []
        each.backend_tokenizer.model = tokenizers.Tokenizer.from_str(json.dumps(document)).model
    assert fast(TEXTS).data == pickle.loads(pickle.dumps(fast))(TEXTS).data == usual(TEXTS).data != before


def test_a_normalizer_in_python_is_left_to_transformers(tmp_path):
    class Upper:
        def normalize(self, text):
            text.uppercase()

    _, fast = pair_of(tmp_path)
    fast.backend_tokenizer.normalizer = tokenizers.normalizers.Normalizer.custom(Upper())
    assert fast.encode("low") == TRAINED.encode("LOW")


def test_a_chat_is_encoded_on_our_engine(tmp_path, monkeypatch):
    usual, fast = pair_of(tmp_path, chat_template="{{ messages[0].content }}</s>")
    chat = [{"role": "user", "content": "low lower"}]
    expected = usual.apply_chat_template(chat, return_dict=False)
    monkeypatch.setattr(type(fast).__base__, "__call__", lambda *_, **__: pytest.fail("not accelerated"))
    assert fast.apply_chat_template(chat, return_dict=False) == expected
