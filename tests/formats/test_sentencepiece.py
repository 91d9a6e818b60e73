"""SentencePiece-style models: that library's ids and pieces, and every feature that bytes have."""

import io
import json
import pickle
import random
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import pytest
import sentencepiece
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from places import DATA
from published import ROUNDS, assert_same_ids, awkward_texts, mistral_file, real_texts, tokenizers_1_ids

import bpe_nb
from bpe_nb import Corpus, Tokenizer, display, samples
from bpe_nb._formats.protobuf import write_message

MISTRALS = {
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "character_coverage": 0.99995,
    "byte_fallback": True,
    "split_digits": True,
    "allow_whitespace_only_pieces": True,
}
VARIANTS = {
    "default": {},
    "mistral": MISTRALS,
    "fallback": {
        "byte_fallback": True,
        "user_defined_symbols": ["[REF]", "\n", "▁▁"],
        "control_symbols": ["<c>"],
    },
    "folded": {"normalization_rule_name": "nmt_nfkc_cf", "add_dummy_prefix": False},
    "untrimmed": {"remove_extra_whitespaces": False},
    "identity": {"normalization_rule_name": "identity"},
    "across spaces": MISTRALS | {"split_by_whitespace": False},
}
MARKS = ["▁", "▁▁", " ▁", "[REF]", "[REFERENCE_DOC_1]", "<s>", "</s>", "<unk>", "<0x41>", "ｶﾞ", "  "]
AWKWARD = [
    *awkward_texts(400, MARKS),
    *MARKS,
    "[REF]<0x41>",
    *(f"a{' ' * n}{end}" for n in range(70) for end in ("", "b")),
]


@cache
def lines():
    text = "\n".join([*real_texts(), samples.code(40_000)])
    return [line for line in text.splitlines() if line and len(line.encode()) < 4000 and "<s>" not in line]


@cache
def trained_there(variant, size=1500, kind="bpe"):
    options = {
        "vocab_size": size,
        "model_type": kind,
        "minloglevel": 2,
        "num_threads": 1,
        **VARIANTS[variant],
    }
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines()), model_writer=(file := io.BytesIO()), **options
    )
    return sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())


@cache
def mistral(version):
    return bpe_nb.load(mistral_file(version))


def in_sentencepiece(tokenizer, folder):
    tokenizer.export(folder / "exported.model", "sentencepiece")
    return sentencepiece.SentencePieceProcessor(model_file=str(folder / "exported.model"))


def assert_streams(tokenizer, text, expected):
    cuts = sorted({0, len(text), *random.Random(0).sample(range(len(text)), min(len(text), 400))})
    parts = (text[start:end] for start, end in pairwise(cuts))
    assert list(tokenizer.encode_iterable(parts, ordinary=False)) == expected


def assert_same_as(theirs, ours):
    texts = real_texts() + AWKWARD
    expected = theirs.encode(texts)
    for engine in ("plain", "compiled"):
        tokenizer = bpe_nb.load(ours, engine=engine)
        assert_same_ids(texts, map(tokenizer.encode_ordinary, texts), expected)
    assert_same_ids(texts, tokenizer.encode_batch(texts, ordinary=True), expected)
    plain = [text for text in texts if "▁" not in text and "[" not in text]  # These take the quickest way.
    assert_same_ids(plain, tokenizer.encode_batch(plain, ordinary=True), theirs.encode(plain))
    assert list(map(tokenizer.decode, expected)) == list(map(theirs.decode, expected))
    for text in ("".join(AWKWARD[:300]), real_texts()[1]):
        assert_streams(tokenizer, text, tokenizer.encode(text, ordinary=False))


@pytest.mark.parametrize("version", ["v1", "v2", "v3", "v7"])
def test_mistrals_files(version):
    assert_same_as(
        sentencepiece.SentencePieceProcessor(model_file=str(mistral_file(version))), mistral(version)
    )


@pytest.mark.parametrize("variant", VARIANTS)
def test_files_from_its_trainer_load_save_and_export(variant, tmp_path):
    ours = bpe_nb.load(theirs := trained_there(variant))
    assert_same_as(theirs, ours)
    assert_same_ids(AWKWARD, in_sentencepiece(ours, tmp_path).encode(AWKWARD), theirs.encode(AWKWARD))
    ours.save(tmp_path / "model.json")
    assert bpe_nb.load(tmp_path / "model.json") == bpe_nb.load(tmp_path / "exported.model") == ours
    assert pickle.loads(pickle.dumps(ours)) == ours
    rng = random.Random(0)
    usable = [i for i in range(ours.vocab_size) if i not in ours.special_tokens.values()]
    for ids in (rng.choices([*usable[:300], *[ours.token_id(" ")] * 99], k=6) for _ in range(200)):
        decoder = ours.decoder()
        assert ours.decode(ids) == "".join(map(decoder.feed, ids)) + decoder.flush() == theirs.decode(ids)


@pytest.mark.parametrize("variant", VARIANTS)
def test_offsets_point_at_the_text_that_made_each_token(variant):
    ours = bpe_nb.load(trained_there(variant))
    for text in AWKWARD[:200]:
        spans = ours.offsets(text, ordinary=False)
        assert len(spans) == ours.count(text, ordinary=False) and all(
            0 <= start <= end <= len(text) for start, end in spans
        )
        assert [start for start, _ in spans] == sorted(start for start, _ in spans)
        assert "".join(ours.chunks(text, 40, ordinary=False)) == text
    text = "the  class 𓀀𓀁 is</s>the"
    for id_, (start, end) in zip(ours.encode(text, ordinary=False), ours.offsets(text, ordinary=False)):
        token = ours.token(id_)
        assert token.strip() in text[start:end].encode() or (token, text[start:end]) == (b"<unk>", "𓀀𓀁")


def test_other_models_are_refused_by_name():
    with pytest.raises(ValueError, match="Unigram model is not supported"):
        bpe_nb.load(trained_there("default", 1200, "unigram"))


@pytest.mark.parametrize("engine", ["plain", "compiled"])
def test_training_gives_sentencepieces_pieces_and_ids(engine):
    theirs = trained_there("mistral", 3000)
    ours = bpe_nb.train(lines(), 3000, alphabet="characters", engine=engine)
    assert ours == bpe_nb.load(theirs)


def test_every_way_in_trains_the_same_and_a_cut_equals_a_smaller_run(scratch, command):
    options, documents = {"alphabet": "characters", "special_tokens": ["<pad>"]}, lines()[:200]
    ours = bpe_nb.train(documents, 500, **options)
    assert ours.special_tokens == {"<unk>": 0, "<s>": 1, "</s>": 2, "<pad>": 3} and ours.token(4) == b"\0"
    Path("a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in reversed(documents)))
    bpe_nb.count_files("a.jsonl", **options).save("a.counts")
    command("train a.jsonl --alphabet characters --special <pad> --vocab-size 500 -o m.json")
    assert (
        ours
        == bpe_nb.train_files("a.counts", 500)
        == bpe_nb.train_counts(bpe_nb.load_counts("a.counts"), 500)
    )
    assert ours == bpe_nb.load("m.json") == bpe_nb.train(documents, 600, **options).truncated(500)
    for wrong, message in [({"pattern": "gpt2"}, "leave out"), ({"superwords_from": 400}, "over bytes")]:
        with pytest.raises(ValueError, match=message):
            bpe_nb.train(documents, 500, **options, **wrong)


@cache
def small():
    return bpe_nb.train([*lines()[:300], "é 猫 猫猫"], 700, alphabet="characters")


@given(
    st.lists(st.binary(max_size=4) | st.sampled_from([b" ", b"\n", b"</s>", b"the", "猫".encode()])).map(
        b"".join
    )
)
def test_any_bytes_come_back_on_both_engines_with_or_without_dropout(data):
    plain, compiled = (bpe_nb.load(small(), engine=engine) for engine in ("plain", "compiled"))
    for options in ({"ordinary": False}, {"ordinary": False, "dropout": 0.3, "seed": 1}):
        assert plain.encode(data, **options) == (ids := compiled.encode(data, **options))
        assert plain.decode_bytes(ids) == data.replace("▁".encode(), b" ")
    assert list(plain.encode_iterable((bytes([byte]) for byte in data), ordinary=False)) == plain.encode(
        data, ordinary=False
    )


def test_token_files_curves_and_pictures(scratch):
    tokenizer, documents = small(), [*real_texts()[:4], "", " a"]
    files = tokenizer.encode_files(
        Corpus.from_documents(documents), "tokens", shard_bytes=600, end_of_document="</s>"
    )
    assert [ids.tolist() for ids in files] == [[*tokenizer.encode(text), 2] for text in documents]
    tokenizer.decode_file("tokens", "back.txt")
    assert Path("back.txt").read_bytes().decode() == "".join(f"{text}</s>" for text in documents)
    curve = bpe_nb.compression_curve(tokenizer, documents)
    for size, n_tokens in list(zip(curve.vocab_sizes, curve.n_tokens))[::97]:
        assert n_tokens == sum(map(tokenizer.truncated(size).count, documents))
    assert display.tokens(tokenizer, "the 𓀀").text == r"␣the ␣ \xf0 \x93 \x80 \x80"
    assert display.replay(tokenizer, "the 𓀀").text.endswith(display.tokens(tokenizer, "the 𓀀").text)
    assert (
        display.tree(tokenizer, " the").text.startswith("␣the")
        and "SentencePiece" in display.summary(tokenizer).text
    )


@pytest.mark.parametrize("language, script", [("el", "Greek"), ("ml", "Malayalam")])
def test_mistral_extended_and_pruned_loads_in_sentencepiece(language, script, tmp_path):
    old, (training, held_out) = mistral("v3"), samples.hold_out(samples.parallel([language])[language])
    new = old.extended(training, old.vocab_size + 1000, scripts=script)
    texts = [held_out, *real_texts(), *AWKWARD]
    assert new.vocab.items() >= old.vocab.items() and new.count(held_out) < 0.5 * old.count(held_out)
    assert new.id_map(old) == {i: i for i in old.vocab}
    assert all(
        old.decode_bytes([3, *ids])[6:] == new.decode_bytes([3, i])[6:] for i, ids in new.old_ids(old).items()
    )
    assert new.encode(real_texts()[0]) == old.encode(real_texts()[0])
    for each in (new, new.pruned(training, 9000)):
        assert_same_ids(
            texts, map(each.encode_ordinary, texts), in_sentencepiece(each, tmp_path).encode(texts)
        )


@pytest.mark.parametrize("name", ["v1", "v3", "ours"])
def test_the_huggingface_export(name, tmp_path):
    ours, texts = small() if name == "ours" else mistral(name), real_texts() + AWKWARD
    ours.export(tmp_path, "huggingface")
    theirs = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    expected = [ours.encode(text, template=True, ordinary=False) for text in texts]
    assert_same_ids(texts, (each.ids for each in theirs.encode_batch(texts)), expected)
    assert theirs.decode(ours.encode(texts[4])) == texts[4]
    assert bpe_nb.load(tmp_path) == ours
    if name == "ours":
        copy = tmp_path / "new" / "tokenizer.json"
        copy.parent.mkdir()
        assert_same_ids(
            texts, tokenizers_1_ids(tmp_path / "tokenizer.json", texts, copy), [ids[1:] for ids in expected]
        )
        assert_same_ids(
            texts,
            map(partial(bpe_nb.load(copy).encode, ordinary=False), texts),
            [ids[1:] for ids in expected],
        )


def metaspace(scheme, split=False):
    return {
        "normalizer": None,
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split},
    }


REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
FORMS = {
    "prepend": {},
    **{scheme: metaspace(scheme) for scheme in ("always", "first", "never")},
    "split": metaspace("always", split=True),
    "digits": {"pre_tokenizer": {"type": "Digits", "individual_digits": True}},
    "gemma": {
        "normalizer": REPLACE,
        "pre_tokenizer": {
            "type": "Split",
            "pattern": {"String": " "},
            "behavior": "MergedWithPrevious",
            "invert": False,
        },
    },
}


@pytest.mark.parametrize(
    "model", [{}, {"byte_fallback": False}, {"byte_fallback": False, "fuse_unk": False}], ids=range(3)
)
@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_tokenizer_json(form, normalized, model, tmp_path):
    small().export(tmp_path, "huggingface")
    document = json.loads((tmp_path / "tokenizer.json").read_bytes()) | FORMS[form]
    document["model"] |= model
    document["added_tokens"][2]["normalized"] = normalized
    if form == "gemma":
        document["added_tokens"].append(
            document["added_tokens"][0] | {"content": "▁▁", "special": False, "id": small().token_id("  ")}
        )
    theirs, texts = (
        tokenizers.Tokenizer.from_str(json.dumps(document)),
        [real_texts()[1], *AWKWARD[:250], "".join(AWKWARD[:99])],
    )
    ours, expected = (
        bpe_nb.load(theirs),
        [each.ids for each in theirs.encode_batch(texts, add_special_tokens=False)],
    )
    for engine in ("plain", "compiled"):
        assert_same_ids(
            texts, map(partial(bpe_nb.load(ours, engine=engine).encode, ordinary=False), texts), expected
        )
    assert_streams(ours, texts[-1], expected[-1])
    assert (
        len(ours.offsets(texts[-1], ordinary=False)) == len(expected[-1])
        and pickle.loads(pickle.dumps(ours)) == ours
    )
    ours.export(tmp_path / "again", "huggingface")
    again = tokenizers.Tokenizer.from_file(str(tmp_path / "again" / "tokenizer.json"))
    assert_same_ids(
        texts, (each.ids for each in again.encode_batch(texts, add_special_tokens=False)), expected
    )


def test_what_a_format_cannot_hold_is_refused(tmp_path):
    for tokenizer, format, reason in [
        (small(), "tiktoken", "works on characters"),
        (small(), "gpt2", "works on characters"),
        (bpe_nb.load(trained_there("default")), "huggingface", 'only the format "sentencepiece"'),
        (Tokenizer({0: b"a"}, []), "sentencepiece", "byte-level"),
    ]:
        with pytest.raises(ValueError, match=reason):
            tokenizer.export(tmp_path / "out", format)
    assert list(tmp_path.iterdir()) == []


def tekken():
    entries = [
        {"rank": rank, "token_bytes": text} for rank, text in enumerate(["YQ==", "Yg==", "IA==", "YWI="])
    ]
    config = {
        "pattern": r"\w+|\W",
        "default_vocab_size": 6,
        "default_num_special_tokens": 2,
        "version": "v11",
    }
    return json.dumps(
        {"config": config, "vocab": entries, "special_tokens": [{"rank": 0, "token_str": "<s>"}]}
    ).encode()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["protobuf", "charsmap", "tekken", "version 2"])
def test_a_damaged_file_is_a_clear_error_or_a_working_tokenizer(kind, tmp_path):
    path, rng = tmp_path / "file", random.Random(0)
    tiny = bpe_nb.train("ab ab é", 265, alphabet="characters")
    tiny.save(path) if kind == "version 2" else tiny.export(path, "sentencepiece")
    whole = {"charsmap": trained_there("default").serialized_model_proto(), "tekken": tekken()}.get(
        kind, path.read_bytes()
    )
    for number in range(ROUNDS // (20 if kind == "charsmap" else 1)):
        at = rng.randrange(len(whole) if number % 2 else min(len(whole), 2200))
        new = rng.choice([b"", rng.randbytes(1), b"1", b"-1", b"\xff" * 11, b"null"])
        path.write_bytes(whole[:at] + (new + whole[at + 1 :] if number % 5 else b""))
        try:
            tokenizer = bpe_nb.load(path, engine="compiled")
            tokenizer.decode(tokenizer.encode("ab a"))
        except ValueError as error:
            assert "\n" not in str(error) and type(error).__name__ in ("ValueError", "MissingByte")
        else:
            assert number % 5 or at == len(whole) - 1, "a file that is cut short must not load"


def test_a_file_of_version_2_opens_whole():
    tokenizer = bpe_nb.load(DATA / "model-v2-characters.json")
    assert tokenizer == bpe_nb.train("low lower lowest é", 272, alphabet="characters")
    assert tokenizer.decode(tokenizer.encode("slow 猫")) == "slow 猫"


def beside(model, folder, **config):
    (folder / "tokenizer.model").write_bytes(model)
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return bpe_nb.load(folder, engine="plain")


def small_model(**options):
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines()[:400]),
        model_writer=file,
        vocab_size=600,
        model_type="bpe",
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
        **options,
    )
    return file.getvalue()


def test_a_token_added_beside_a_model_file_is_found_anywhere(tmp_path):
    listed = {"600": {"content": "<end>", "normalized": True}}
    ours = beside(small_model(), tmp_path, added_tokens_decoder=listed)
    assert ours.encode("hi<end>") == [*ours.encode("hi"), 600]
    assert ours.decode(ours.encode("hi <end>")) == "hi <end>"


def test_user_defined_spaces_that_the_config_lists_keep_their_ids(tmp_path):
    model = small_model(user_defined_symbols=["▁▁"], add_dummy_prefix=False)
    ours = beside(model, tmp_path, added_tokens_decoder={"3": {"content": "▁▁", "normalized": False}})
    assert ours.vocab_size == 600
    assert ours.encode("a  b") == sentencepiece.SentencePieceProcessor(model_proto=model).encode("a  b")


def test_a_user_defined_piece_has_a_role_only_once_it_is_special(tmp_path):
    plain = beside(model := small_model(user_defined_symbols=["[R]"]), tmp_path)
    with pytest.raises(ValueError, match="user-defined piece"):
        plain.export(tmp_path / "out", "huggingface", eos_token="[R]")
    for special in (bpe_nb.load(plain, special_tokens=["[R]"]), beside(model, tmp_path, eos_token="[R]")):
        special.export(tmp_path / "out", "huggingface", eos_token="[R]")
        back = bpe_nb.load(tmp_path / "out")
        theirs = tokenizers.Tokenizer.from_file(str(tmp_path / "out" / "tokenizer.json"))
        assert (
            special.encode("a[R]b", ordinary=False)
            == back.encode("a[R]b", ordinary=False)
            == theirs.encode("a[R]b").ids[1:]
        )
        assert 3 in back.encode("[R]", ordinary=False)
        assert 3 not in back.encode_ordinary("[R]")


@pytest.mark.parametrize("text", ["\n", "a", " the"])
def test_an_ordinary_piece_cannot_be_declared_special(text, tmp_path):
    with pytest.raises(ValueError, match="is an ordinary piece"):
        bpe_nb.load(beside(small_model(), tmp_path), special_tokens=[text])


def test_what_an_export_leaves_of_roles_and_template_is_named(tmp_path):
    ours = beside(small_model(), tmp_path, add_eos_token=True).extended(special_tokens=["<B>"])
    with pytest.raises(ValueError, match="adds '<s>', which is no longer the bos_token"):
        ours.export(tmp_path / "out", "huggingface", bos_token="<B>")
    with pytest.raises(ValueError, match="add_eos_token=False"):
        ours.export(tmp_path / "out.model", "sentencepiece")
    with pytest.raises(ValueError, match="pad_token=''"):
        ours.export(tmp_path / "out.model", "sentencepiece", add_eos_token=False, pad_token="<unk>")
    assert not list(tmp_path.glob("out*"))
    ours.export(tmp_path / "out.model", "sentencepiece", add_eos_token=False, pad_token="")
    assert (
        bpe_nb.load(tmp_path / "out.model").encode("a", template=True) == ours.encode("a", template=True)[:-1]
    )
    with pytest.raises(TypeError, match="flat sequence"):
        ours.decode([[1, 2]])


def test_legacy_false_puts_no_space_after_a_special_token(tmp_path):
    model = mistral_file("v1").read_bytes()
    ours = beside(model, tmp_path, tokenizer_class="LlamaTokenizer", legacy=False)
    assert ours.encode("tea</s>milk", ordinary=False) == [9510, 2, 22626, 28729]
    ours = beside(model, tmp_path, tokenizer_class="LlamaTokenizer", legacy=True)
    assert ours.encode("tea</s>milk", ordinary=False) == [9510, 2, 10992]


@pytest.mark.parametrize(
    "config, said",
    [
        ({"tokenizer_class": "PreTrainedTokenizerFast", "add_prefix_space": False}, "add_prefix_space"),
        ({"tokenizer_class": "LlamaTokenizer", "legacy": False}, '"legacy": false'),
    ],
)
def test_a_key_that_a_tokenizer_json_overrules_is_named(config, said, tmp_path):
    (trained := bpe_nb.train("tea milk", 270, alphabet="characters")).export(tmp_path, "huggingface")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    with pytest.warns(UserWarning, match=f"{said} in tokenizer_config.json is not used"):
        assert bpe_nb.load(tmp_path).encode("tea</s>milk", ordinary=False) == trained.encode(
            "tea</s>milk", ordinary=False
        )


def test_a_class_that_renumbers_pieces_is_refused_and_no_advice_leads_to_it(tmp_path):
    (tmp_path / "sentencepiece.bpe.model").write_bytes(small_model())
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "NllbTokenizer"}')
    for source in (tmp_path, tmp_path / "sentencepiece.bpe.model"):
        with pytest.raises(ValueError, match="'NllbTokenizer', which renumbers the pieces"):
            bpe_nb.load(source)
    moved = {"tokenizer_class": "NewTokenizer", "added_tokens_decoder": {"3": {"content": "<unk>"}}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(moved))
    with pytest.raises(ValueError, match="gives the piece '<unk>' the id 3"):
        bpe_nb.load(tmp_path)
    tokenizer = bpe_nb.load(sentencepiece.SentencePieceProcessor(model_proto=small_model()))
    tokenizer.export(tmp_path / "exported", "huggingface")
    document = json.loads((tmp_path / "exported" / "tokenizer.json").read_bytes())
    (tmp_path / "tokenizer.json").write_text(json.dumps(document | {"normalizer": {"type": "Precompiled"}}))
    with pytest.raises(ValueError, match=r"'Precompiled' is not supported in SentencePiece-style BPE$"):
        bpe_nb.load(tmp_path)


def test_a_model_file_is_not_replaced_under_a_config_that_adds_tokens(tmp_path):
    size = bpe_nb.load(sentencepiece.SentencePieceProcessor(model_proto=small_model())).vocab_size
    listed = {str(size): {"content": "<|im_end|>", "special": True}}
    whole = beside(small_model(), tmp_path, added_tokens_decoder=listed)
    with pytest.raises(ValueError, match="would not keep their ids"):
        whole.truncated(550).export(tmp_path / "tokenizer.model", "sentencepiece")
    assert bpe_nb.load(tmp_path) == whole


def test_an_export_is_refused_if_it_would_make_another_file_stale(tmp_path, recwarn):
    whole = beside(small_model(), tmp_path, tokenizer_class="LlamaTokenizer")
    whole.export(tmp_path, "huggingface")
    assert not recwarn
    pruned = whole.pruned(lines()[:50], 550)
    with pytest.raises(ValueError, match=r"would stay in tokenizer\.model"):
        pruned.export(tmp_path, "huggingface")
    with pytest.raises(ValueError, match=r"would stay in tokenizer\.json"):
        pruned.export(tmp_path / "tokenizer.model", "sentencepiece")
    assert bpe_nb.load(tmp_path).vocab == bpe_nb.load(tmp_path / "tokenizer.model").vocab == whole.vocab


def test_the_differences_that_the_guides_state(tmp_path):
    tokenizer = bpe_nb.train("a b", 263, alphabet="characters")
    assert tokenizer.decode(tokenizer.encode("a▁▂")) == "a ▂"
    appended = write_message([(1, write_message([(1, "猫a".encode()), (2, -9000.0)]))])
    with pytest.raises(ValueError, match="'猫', which is not a piece itself"):
        beside(small_model() + appended, tmp_path)
