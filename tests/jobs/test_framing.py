"""Which ids mark the documents of a token file, and who may decode them."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from published import hub_file, quick_or_long

import bpe_nb
from bpe_nb import Corpus, Tokenizer

END = "<|endoftext|>"
ROWS = ["first doc", "second doc"]


def trained(*special, **settings):
    model = bpe_nb.train(ROWS, 260 + len(special), special_tokens=special)._model
    return Tokenizer._of(replace(model, settings=settings))


def written(tokenizer, source="rows.jsonl", **options):
    tokenizer.encode_file(source, "ids.bin", **options)
    return tokenizer.decode(np.fromfile("ids.bin", "<u2"))


@pytest.fixture(autouse=True)
def files(scratch):
    Path("rows.jsonl").write_text("".join(json.dumps({"text": row}) + "\n" for row in ROWS))
    for number, row in enumerate(ROWS):
        Path(f"{number}.txt").write_text(row)


@pytest.mark.parametrize(
    "tokenizer, end",
    [
        (trained("<a>", END, "</s>", eos_token="</s>"), "</s>"),
        (trained("<a>", END), END),
        (trained("<only>"), "<only>"),
    ],
)
def test_each_document_ends_with_the_end_token(tokenizer, end):
    for source in ("rows.jsonl", "*.txt", {"a": "0.txt", "b": "1.txt"}, Corpus.from_documents(ROWS)):
        assert written(tokenizer, source) == f"first doc{end}second doc{end}"
    assert written(tokenizer, "0.txt", separator=" ") == f"first{end}doc{end}"
    assert written(tokenizer, end_of_document=None) == "first docsecond doc"
    assert [tokenizer.decode(ids) for ids in tokenizer.encode_files("rows.jsonl", "tokens")] == [
        row + end for row in ROWS
    ]


def test_one_plain_file_is_one_text():
    assert written(trained(END), "0.txt") == written(trained(), "0.txt") == "first doc"
    assert written(trained(END), "0.txt", end_of_document=END) == "first doc" + END


def test_a_sentencepiece_style_model_gets_its_documents_back():
    pieces = bpe_nb.train(ROWS, 275, alphabet="characters")
    assert written(pieces) == "first doc</s>second doc</s>"


def test_an_end_token_that_only_the_class_knows():
    assert written(bpe_nb.load(hub_file("FacebookAI/roberta-base"))) == "first doc</s>second doc</s>"


@pytest.mark.parametrize("tokenizer", [trained(), trained("<a>", "<b>")])
def test_with_no_end_token_an_output_needs_an_index(tokenizer):
    for out, layout in [("ids.bin", None), ("ids.npy", None), ("ids.bin", "llmc")]:
        with pytest.raises(ValueError, match=r"run into each other.*end_of_document=None"):
            tokenizer.encode_file("rows.jsonl", out, layout=layout)
    with pytest.raises(ValueError, match="run into each other"):
        tokenizer.encode_files("rows.jsonl", "ids.folder", layout="llmc")
    assert not list(Path().glob("ids.*"))
    n_ids = sum(map(tokenizer.count, ROWS))
    assert tokenizer.encode_file("rows.jsonl", "ids.txt") == n_ids
    assert tokenizer.encode_file("rows.jsonl", "ids.bin", layout="megatron") == n_ids
    assert [tokenizer.decode(ids) for ids in tokenizer.encode_files("rows.jsonl", "tokens")] == ROWS


def test_a_document_that_starts_with_the_end_token_does_not_end_with_it_too():
    tokenizer = trained("<s>", END)
    assert written(tokenizer, start_of_document=END) == f"{END}first doc{END}second doc"
    assert written(tokenizer, start_of_document="<s>") == f"<s>first doc{END}<s>second doc{END}"
    assert written(tokenizer, start_of_document=END, end_of_document=END).count(END) == 4


@pytest.mark.parametrize("option", ["start_of_document", "end_of_document"])
def test_a_mark_must_be_a_special_token(option):
    for mark in (257, 10, 99_999, " doc"):
        with pytest.raises(ValueError, match="is not a special token"):
            written(trained(END), **{option: mark})


def test_the_command_ends_documents_as_the_function_does(command):
    trained(END).save("m.json")
    for flag, text in [("", f"first doc{END}second doc{END}"), ("--no-end-of-document", "".join(ROWS))]:
        command(f"encode m.json rows.jsonl -o ids.bin {flag}")
        assert command("decode m.json ids.bin")[0] == text.encode()
    assert (
        "either"
        in command("encode m.json rows.jsonl --no-end-of-document --end-of-document 260", status=2)[1]
    )
    trained().save("bare.json")
    assert "--no-end-of-document" in command("encode bare.json rows.jsonl -o ids.bin", status=1)[1]


def test_shards_are_decoded_only_with_their_own_vocabulary():
    tokenizer = trained(END)
    tokenizer.encode_files("rows.jsonl", "tokens")
    same_tokens = Tokenizer(tokenizer.vocab, tokenizer.merges, [END], pattern="cl100k")
    for other in (same_tokens, trained(END, eos_token=END), tokenizer.extended("new words", 263)):
        other.decode_file("tokens", "back.txt", skip_special=True)
        assert Path("back.txt").read_text() == "".join(ROWS)
    for other in (bpe_nb.train("another text", 261, special_tokens=[END]), tokenizer.truncated(260)):
        with pytest.raises(ValueError, match="encoded with another model"):
            other.decode_file("tokens", "never.txt")
    assert not Path("never.txt").exists()


# What version 0.1 recorded in a manifest for each of these tokenizers.
FINGERPRINTS = {
    "openai-community/gpt2": "c0031d94b3dfe1b93ecdd57cd967b8e6a45450e9dbe87b3b55c05fb42d3b6bfb",
    "FacebookAI/roberta-base": "74d3b8b79d01f231cd4a0095d069c42132006a9bc8767acd38e9aa114843e868",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "89fae6a3fc0a9c2d195301c83a2f20ea126f6c18a9d0d716053cc04fe1d78b04",
    "EleutherAI/pythia-70m": "2374ce2c6d9a938529114dcce70cd2d3f61e8fb59537ce3f644beaad27383f4b",
    "openai/whisper-tiny": "3c91bf8f37d354bdf31a940a0b62cb8fcd4585e7fa567dcb1a95c073a81b52bd",
    "answerdotai/ModernBERT-base": "72a467c7fb400aaf58ef177c8ff8012ad4413961dcb84ea125252a0ac8e4392d",
}


@pytest.mark.parametrize("name", quick_or_long(FINGERPRINTS))
def test_shards_of_version_0_1_are_decoded_with_their_published_model(name):
    tokenizer = bpe_nb.load(hub_file(name))
    tokenizer.encode_files("0.txt", "tokens")
    manifest = json.loads(Path("tokens/manifest.json").read_bytes())
    del manifest["max_id"], manifest["vocabulary"]
    Path("tokens/manifest.json").write_text(json.dumps(manifest | {"model": FINGERPRINTS[name]}))
    assert tokenizer.decode_file("tokens", "back.txt") == len("first doc")
    with pytest.raises(ValueError, match="encoded with another model"):
        trained(END).decode_file("tokens", "back.txt")


def test_a_run_that_version_0_1_left_unfinished_is_refused():
    tokenizer = trained(END)
    with Path("rows.jsonl").open("a") as file:
        file.write('{"text": "third doc"}\n' * 9 + "{")
    with pytest.raises(ValueError, match="line 12"):
        tokenizer.encode_files("rows.jsonl", "tokens", shard_bytes=9)
    for path in Path("tokens/.unfinished").glob("*.json"):
        receipt = json.loads(path.read_bytes())
        del receipt["receipt"]
        path.write_text(json.dumps(receipt))
    with pytest.raises(ValueError, match=r"another release.*delete this one"):
        tokenizer.encode_files("rows.jsonl", "tokens", shard_bytes=9, skip_bad_rows=True)
