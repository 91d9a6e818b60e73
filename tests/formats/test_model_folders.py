"""A model's folder is loaded with all that it says, and an export leaves it saying one thing."""

import json
import sys
from pathlib import Path

import pytest
import tokenizers
from published import assert_same_ids, hub_file, mistral_file, real_texts, tokenizers_1_ids
from transformers import AutoTokenizer

import bpe_nb
from bpe_nb import Tokenizer, samples

END = "<|endoftext|>"
PROSE = samples.prose()[:9000]
OURS = bpe_nb.train(PROSE, 500, pattern="gpt2", special_tokens=[END, "<|pad|>"], engine="plain")
OTHER = bpe_nb.train(PROSE, 400, special_tokens=[END], engine="plain")
TEMPLATE = "{% for m in messages %}<|pad|>{{ m.content + '<|endoftext|>' }}{% endfor %}"
FOLDER = Path("model")

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def folder(scratch):
    OURS.export(FOLDER, "huggingface", eos_token=END)


def edit(name="tokenizer_config.json", **changes):
    path = FOLDER / name
    path.write_text(json.dumps((json.loads(path.read_bytes()) if path.exists() else {}) | changes))


def assert_refused(tokenizer, format, reason, **options):
    def content():
        return {path: path.read_bytes() for path in FOLDER.iterdir()}

    before = content()
    with pytest.raises(ValueError, match=reason):
        tokenizer.export(FOLDER, format, **options)
    assert content() == before


@pytest.fixture
def without_transformers(monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == "transformers"]:
        monkeypatch.setitem(sys.modules, name, None)


# Loading


@pytest.mark.parametrize("name", ["base.tiktoken", "tokenizer.model", "tiktoken.model"])
def test_a_rank_file_takes_the_config_beside_it(name):
    (FOLDER / "tokenizer.json").unlink()
    OURS.export("ranks", "tiktoken")
    Path("ranks").rename(FOLDER / name)
    listed = {"498": {"content": END, "special": True}, "600": {"content": "<|user|>", "special": True}}
    edit(added_tokens_decoder=listed, chat_template="<|user|>", auto_map={"AutoTokenizer": ["a.B", None]})
    loaded = bpe_nb.load(FOLDER, pattern="gpt2")
    assert loaded.encode("<|user|>the", ordinary=False) == [600, *OURS.encode("the")]
    assert (loaded.roles, loaded.chat_template) == ({"eos_token": END}, "<|user|>")
    edit(pad_token="<|unlisted|>")
    with pytest.raises(ValueError, match=r"'<\|unlisted\|>', and no id"):
        bpe_nb.load(FOLDER, pattern="gpt2")


@pytest.mark.parametrize(
    "name, changes",
    [
        ("tokenizer_config.json", {"do_lower_case": True}),
        ("tokenizer_config.json", {"auto_map": {"AutoTokenizer": ["a.B", None]}}),
        ("config.json", {"auto_map": {"AutoTokenizer": ["a.B", None]}}),
    ],
)
def test_a_setting_that_we_cannot_follow_is_refused(name, changes):
    edit(name, **changes)
    with pytest.raises(ValueError, match=next(iter(changes))):
        bpe_nb.load(FOLDER)


def test_code_for_the_model_alone_is_no_obstacle():
    edit("config.json", auto_map={"AutoModel": "a.B"})
    assert bpe_nb.load(FOLDER).vocab == OURS.vocab


@pytest.mark.parametrize("sign", ["tekken.json", "fix_mistral_regex"])
def test_a_mistral_folder_gives_tekkens_ids(sign):
    document = json.loads(mistral_file("tekken").read_bytes())
    document["config"]["default_vocab_size"] = 31_000
    document["vocab"] = document["vocab"][:30_000]
    Path("tekken.json").write_text(json.dumps(document))
    tekken = bpe_nb.load("tekken.json")
    converted = Tokenizer(tekken.vocab, tekken.merges, tekken.special_tokens, pattern="llama3")
    converted.export("mistral", "huggingface")
    texts = ["'Three' 12345 camelCase", *real_texts()]
    assert bpe_nb.load("mistral").encode(texts[0]) != tekken.encode(texts[0])
    if sign == "tekken.json":
        Path("tekken.json").rename("mistral/tekken.json")
    else:
        Path("mistral/tokenizer_config.json").write_text('{"fix_mistral_regex": true}')
    assert bpe_nb.load("mistral").pattern == tekken.pattern
    assert_same_ids(texts, bpe_nb.load("mistral").encode_batch(texts), tekken.encode_batch(texts))


def test_another_vocabularys_tekken_file_lends_no_pattern():
    config = {"pattern": r"\w+|\W", "default_vocab_size": 22, "default_num_special_tokens": 20}
    edit("tekken.json", config=config, vocab=[{"token_bytes": "YQ=="}, {"token_bytes": "Yg=="}])
    assert bpe_nb.load(FOLDER).pattern == "gpt2"


@pytest.mark.parametrize("pad", ["!", "[PAD]"])
def test_an_object_is_loaded_with_its_own_ids(pad):
    theirs = AutoTokenizer.from_pretrained(FOLDER)
    theirs.pad_token = pad
    theirs.padding_side = "left"
    theirs(["a", "b c"], truncation=True, max_length=1)  # This leaves its truncation in the backend.
    ours, text = bpe_nb.load(theirs), f"the!!! [PAD]{END}"
    assert ours.encode(text, ordinary=False) == theirs.encode(text)
    assert (ours.vocab, ours.special_tokens) == (OURS.vocab, OURS.special_tokens)
    assert ours.roles == {"eos_token": END} and ours.to_transformers().padding_side == "left"


def test_smollm2_follows_its_file_and_its_object_follows_transformers():
    path, text = hub_file("HuggingFaceTB/SmolLM2-135M-Instruct"), "Steps:\n\n1. Mix"
    auto = AutoTokenizer.from_pretrained(path.parent)
    assert bpe_nb.load(auto).encode(text) == auto.encode(text)
    assert bpe_nb.load(path).encode(text) == tokenizers.Tokenizer.from_file(str(path)).encode(text).ids


def test_a_class_supplies_its_own_defaults():
    edit(tokenizer_class="CohereTokenizerFast", pad_token="<|pad|>")
    bpe_nb.load(FOLDER).truncated(400).save("model.json")
    assert bpe_nb.load("model.json").to_transformers().padding_side == "left"
    bpe_nb.load("model.json").export("exported", "huggingface")
    assert AutoTokenizer.from_pretrained("exported").padding_side == "left"
    edit(padding_side="right")
    assert bpe_nb.load(FOLDER).to_transformers().padding_side == "right"


def test_a_role_that_the_class_supplies_follows_a_new_name():
    edit(tokenizer_class="GPT2Tokenizer", unk_token=None)
    renamed = bpe_nb.load(FOLDER).renamed({END: "<a>"}).renamed({"<a>": "<b>"})
    assert renamed.roles == {"bos_token": "<b>", "eos_token": "<b>"}


def test_without_transformers_only_the_job_that_needs_a_class_is_refused(without_transformers):
    edit(tokenizer_class="GPT2Tokenizer")
    loaded = bpe_nb.load(FOLDER)
    assert loaded.encode("the") == OURS.encode("the") and loaded.roles == {"eos_token": END}
    loaded.export("pair", "gpt2")
    assert bpe_nb.load("pair") == loaded
    with pytest.raises(ImportError, match="transformers extra"):
        loaded.export("exported", "huggingface")
    assert not Path("exported").exists()


def test_our_mistral_export_loads_after_tokenizers_1_has_saved_it():
    ours, texts = bpe_nb.load(mistral_file("v3")), ["a [REFERENCE_DOC_1] <0x41>b", "[INST] hi"]
    ours.export("mistral", "huggingface")
    expected = tokenizers_1_ids("mistral/tokenizer.json", texts, copy="again.json")
    assert bpe_nb.load("again.json").encode_batch(texts, ordinary=False) == expected


@pytest.mark.parametrize("model", [tokenizers.models.WordPiece(), tokenizers.models.Unigram()], ids=type)
def test_another_algorithm_is_sent_to_the_library_that_runs_it(model):
    with pytest.raises(ValueError, match="the tokenizers library"):
        bpe_nb.load(tokenizers.Tokenizer(model))


def test_parts_that_were_learned_under_another_pattern_need_its_name():
    with pytest.raises(ValueError, match=r"not learned under GPT-2's pattern.*`pattern=\.\.\.`"):
        Tokenizer(OTHER.vocab, OTHER.merges)
    assert Tokenizer(OTHER.vocab, OTHER.merges, [END], pattern="o200k") == OTHER
    Tokenizer(OTHER.vocab, OTHER.merges, [END], pattern="gpt2").export("pair", "gpt2")
    Path("pair/tokenizer_config.json").unlink()
    with pytest.raises(ValueError, match="not learned under GPT-2's pattern"):
        bpe_nb.load("pair")
    gpt2 = bpe_nb.load(hub_file("openai-community/gpt2"))
    assert Tokenizer(gpt2.vocab, gpt2.merges).encode(PROSE) == gpt2.encode(PROSE)


def test_no_source_lets_an_ordinary_token_be_declared_special():
    OURS.export("pair", "gpt2")
    for source in ("pair", FOLDER):
        with pytest.raises(ValueError, match="is an ordinary token"):
            bpe_nb.load(source, special_tokens=["in"])


# Exporting


def test_an_export_never_leaves_the_old_tokenizer_in_charge():
    assert_refused(OURS.truncated(400), "gpt2", r"would stay in tokenizer\.json")
    assert_refused(OURS.renamed({"<|pad|>": "<|new|>"}), "gpt2", r"overridden by tokenizer\.json")
    OURS.export(FOLDER, "gpt2")
    assert_refused(OURS.truncated(400), "huggingface", r"would stay in vocab\.json")


@pytest.mark.parametrize("name", ["generation_config.json", "config.json"])
@pytest.mark.parametrize("size", [400, 499])
def test_an_id_that_has_moved_stops_an_export(name, size):
    edit(name, eos_token_id=[498], text_config={"pad_token_id": 0})
    small = bpe_nb.load(FOLDER).truncated(size)
    assert_refused(small, "huggingface", f"eos_token_id in {name} is 498, which must become {size - 2}")
    edit(name, eos_token_id=[size - 2])
    small.export(FOLDER, "huggingface")
    assert AutoTokenizer.from_pretrained(FOLDER).eos_token_id == size - 2


def test_a_role_that_goes_to_another_token_stops_an_export():
    edit("generation_config.json", eos_token_id=498)
    chat = bpe_nb.load(FOLDER).extended(special_tokens=["<|im_end|>"])
    assert_refused(chat, "huggingface", "is 498, which must become 500", eos_token="<|im_end|>")
    edit("generation_config.json", eos_token_id=[498, 500])
    chat.export(FOLDER, "huggingface", eos_token="<|im_end|>")


def test_every_stale_list_of_ids_is_named_at_once():
    edit("generation_config.json", lang_to_id={"en": 499}, suppress_tokens=[1, 450], max_new_tokens=450)
    reason = r"lang_to_id .* must become 399; suppress_tokens .* 450, which is not in the vocabulary$"
    assert_refused(OURS.truncated(400), "huggingface", reason)


def test_a_setting_that_is_removed_does_not_come_back_from_the_folder():
    OURS.export(FOLDER, "huggingface", pad_token="<|pad|>", chat_template=TEMPLATE)
    bpe_nb.load(FOLDER).export(FOLDER, "huggingface", pad_token="", chat_template="")
    assert (bpe_nb.load(FOLDER).roles, bpe_nb.load(FOLDER).chat_template) == ({"eos_token": END}, None)
    (FOLDER / "chat_template.jinja").write_text(TEMPLATE)
    assert_refused(OURS, "huggingface", r"overridden by chat_template\.jinja", chat_template="")


def test_an_id_is_checked_in_a_folder_that_has_no_tokenizer_yet():
    for path in FOLDER.iterdir():
        path.unlink()
    edit("generation_config.json", eos_token_id=50256)
    assert_refused(OURS, "huggingface", "50256, which is no special token")


@pytest.mark.parametrize("model_type", ["qwen2", "qwen3_5", "gpt2", "llama"])
def test_an_export_into_a_models_folder_is_refused_just_if_transformers_would_change_it(model_type):
    edit("config.json", model_type=model_type)
    OTHER.export("clean", "huggingface")
    Path("clean/config.json").write_bytes((FOLDER / "config.json").read_bytes())
    text = PROSE + " isn't 12345 camelCase cafe\u0301"
    if AutoTokenizer.from_pretrained("clean").encode(text) == OTHER.encode(text):
        OTHER.export(FOLDER, "huggingface")
        assert AutoTokenizer.from_pretrained(FOLDER).encode(text) == OTHER.encode(text)
    else:
        assert_refused(OTHER, "huggingface", f"model type '{model_type}'")


@pytest.mark.parametrize("name", ["tokenizer_config.json", "config.json"])
def test_a_folder_with_code_of_its_own_takes_no_export(name):
    edit(name, auto_map={"AutoTokenizer": ["a.B", None]})
    assert_refused(OTHER, "huggingface", "auto_map")


def test_a_template_that_stays_in_the_folder_must_suit_the_new_vocabulary():
    (FOLDER / "chat_template.jinja").write_text(TEMPLATE)
    assert_refused(OTHER, "huggingface", r"writes \['<\|pad\|>'\]")
    OTHER.export(FOLDER, "huggingface", chat_template="{{ messages }}")
    assert bpe_nb.load(FOLDER).chat_template == "{{ messages }}"


def test_a_chat_template_is_left_out_only_on_request(command):
    edit(chat_template=TEMPLATE)
    assert "say --chat-template ''" in command("convert model --format tiktoken -o ranks", status=1)[1]
    assert not Path("ranks").exists()
    command("convert model --format tiktoken --chat-template '' -o ranks")
    assert bpe_nb.load("ranks", pattern="gpt2", special_tokens=OURS.special_tokens) == OURS


def test_a_start_token_is_left_out_only_on_request():
    OURS.export(FOLDER, "huggingface", bos_token=END, add_bos_token=True)
    with pytest.raises(ValueError, match="add_bos_token=False"):
        bpe_nb.load(FOLDER).export("pair", "gpt2")
    bpe_nb.load(FOLDER).export("pair", "gpt2", add_bos_token=False)
    assert bpe_nb.load("pair").roles["bos_token"] == END


def test_a_chat_template_follows_a_new_name():
    edit(chat_template=TEMPLATE, added_tokens_decoder={"499": {"content": "<|pad|>", "special": True}})
    loaded, chat = bpe_nb.load(FOLDER), [{"role": "user", "content": "the"}]
    loaded.renamed({"<|pad|>": "<|user|>", END: "<|pad|>"}).export("swapped", "huggingface")
    before, after = (AutoTokenizer.from_pretrained(each) for each in (FOLDER, "swapped"))
    assert after.apply_chat_template(chat, tokenize=False) == "<|user|>the<|pad|>"
    assert after.apply_chat_template(chat) == before.apply_chat_template(chat)
    loaded.renamed({"<|pad|>": "<|user|>"}).export(FOLDER, "huggingface")
    assert bpe_nb.load(FOLDER).special_tokens == {END: 498, "<|user|>": 499}
    with pytest.raises(ValueError, match="cannot write the new names"):
        loaded.renamed({END: "it's"})


@pytest.mark.parametrize(
    "template, reason",
    [
        ("{% for m in messages %}", "does not parse"),
        ("{{ '<|im_start|>' + messages[0].role }}", r"writes \['<\|im_start\|>'\]"),
        ("<start_of_turn>{{ messages }}", "start_of_turn"),
    ],
)
def test_a_chat_template_that_cannot_work_is_refused(template, reason):
    assert_refused(OURS, "huggingface", reason, chat_template=template)


def test_a_published_template_may_write_its_markers_as_text():
    edit(chat_template=(template := "<|user|>{% generation %}{{ messages }}{% endgeneration %}"))
    bpe_nb.load(FOLDER).export("exported", "huggingface")
    assert bpe_nb.load("exported").chat_template == template
