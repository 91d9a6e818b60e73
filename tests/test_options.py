"""Every option of every public function and command reaches the code that it is for.

The options are found in the signatures and the commands, so a new one fails here until it has a case.
"""

import inspect
import json
import random
import shutil
import warnings
from itertools import count
from operator import attrgetter
from pathlib import Path
from typing import get_args, get_type_hints

import click
import matplotlib.pyplot as plt
import numpy as np
import pytest
from chats import TOOLS, chat_tokenizer, said
from pipelines import with_steps

import bpe_nb
from bpe_nb import Corpus, Tokenizer, classic, display, plots
from bpe_nb._cli.main import cli
from bpe_nb._text.documents import Documents

WORDS = ["low", "lower", "lowest", "newer", "newest", "wide", "widest", "é", "1234", "<p>", "x.y", "\n"]
TEXT = " ".join(random.Random(0).choices(WORDS, k=150)) + " zq jk"
OTHER = " ".join(random.Random(1).choices(["abba", "cab", "cd", "dab"], k=99)) + " uv wx"
T = bpe_nb.train(TEXT, 280, pattern="gpt2", special_tokens=["<s>"], engine="plain")
FRAMED = Tokenizer._of(with_steps(T._model, template=(("<s>",), ())))
CLASSIC, CODES, CURVE = (
    classic.train(TEXT, 9),
    classic.learn_codes(TEXT, 9),
    bpe_nb.compression_curve(T, TEXT),
)
CHAT = [said("user", "low"), said("assistant", "lower")]
NEW = (f"new{i}" for i in count())


@pytest.fixture(autouse=True)
def files(scratch, monkeypatch):
    monkeypatch.setattr("bpe_nb._vocabulary.superwords.SAMPLE_BYTES", 300)
    rows = "".join(json.dumps({"text": TEXT, "body": OTHER}) + "\n" for _ in range(2))
    Path("data").mkdir()
    for name, data in {
        "a.txt": TEXT.encode(),
        "b.txt": OTHER.encode(),
        "marked.txt": b"low<s>",
        "crlf.txt": TEXT.replace(" ", "\r\n\r\n").encode(),
        "latin.txt": TEXT.encode("latin-1"),
        "rows.jsonl": rows.encode(),
        "chats.jsonl": json.dumps({"messages": CHAT, "text": "low"}).encode(),
        "bad.jsonl": rows.encode() + b"{",
        "data/a.txt": TEXT.encode(),
        "data/b.md": OTHER.encode(),
        "ids.txt": b"1 2",
        "new_id.txt": b"280",
        "special_id.txt": b"279",
        "merged_id.txt": b"274",
        "wide.bin": b"h\0\0\0i\0\0\0",
    }.items():
        Path(name).write_bytes(data)
    for name, model in {"m.json": T, "framed.json": FRAMED, "classic.json": CLASSIC, "codes": CODES}.items():
        model.save(name)
    chat_tokenizer().save("chat.json")
    T.truncated(260).save("small.json")
    T.export("ranks", "tiktoken")
    T.export("outer", "huggingface")
    Path("outer/inner").mkdir()
    T.renamed({"<s>": "<t>"}).pruned(OTHER, 275).save("outer/inner/m.json")
    Tokenizer({i: token for i, token in T.vocab.items() if token != b"q"}, T.merges, ["<s>"]).save(
        "lacking.json"
    )
    yield
    plt.close("all")


SIZES = range(256, 40_000)
LEVELLING = bpe_nb.CompressionCurve(SIZES, [size**0.1 for size in SIZES], [], [], 1, 9)


class Case:
    "A value for an option, and what it needs beside it to have something to work on."

    def __init__(self, value, **needs):
        self.value, self.needs = value, needs


CASES = {
    "format": Case("text", source="rows.jsonl"),
    "field": Case("body", source="rows.jsonl"),
    "encoding": Case("latin-1", source="latin.txt"),
    "errors": Case("replace", source="latin.txt"),
    "normalize_newlines": Case(True, source="crlf.txt"),
    "separator": Case("we"),
    "skip_bad_rows": Case(True, source="bad.jsonl"),
    "sample_bytes": Case(500),
    "exclude": Case("*.md", source="data"),
    "seed": Case(3, sample_bytes=500),
    "special_tokens": Case(["<pad>"]),
    "pattern": Case(r"\w+"),
    "tie_break": Case("lowest_id"),
    "min_frequency": Case(25),
    "max_token_bytes": Case(2),
    "target_ratio": Case(1.1),
    "superwords_from": Case(262),
    "max_words": Case(3),
    "dropout": Case(0.5),
    "template": Case(True, model="framed.json"),
    "ordinary": Case(False, source="marked.txt"),
    "numpy": Case(True),
    "dtype": Case("uint32"),
    "end_of_document": Case("<s>"),
    "no_end_of_document": Case(True, source="rows.jsonl"),
    "start_of_document": Case("<s>"),
    "validation": Case(0.5, separator=" "),
    "skip_special": Case(True),
    "skip_unknown": Case(True, source="new_id.txt"),
    "layout": Case("llmc"),
    "accelerated": Case(True),
    "add_bos_token": Case(True, bos_token="<s>"),
    "add_eos_token": Case(True, eos_token="<s>"),
    "weights": Case({"a": 1, "b": 9}, source={"a": "a.txt", "b": "b.txt"}),
    "fair_on": Case({"a": "so low", "b": OTHER}, source={"a": "a.txt", "b": "b.txt"}),
    "shard_bytes": Case(200),
    "suffix": Case(".npy"),
    "unit": Case("byte"),
    "parallel": Case({"en": TEXT, "xx": OTHER}),
    "alpha": Case(1.5),
    "end_of_word": Case("#"),
    "version": Case("0.1"),
    "limit": Case(2),
    "n_rows": Case(2),
    "title": Case("Mine"),
    "ceilings": Case(True),
    "landmarks": Case({"bytes": (256, 1)}),
    "width": Case(64),
    "training": Case(bpe_nb.compression_curve(T, OTHER)),
    "text": Case("low"),
    "ids": Case(True),
    "alphabet": Case("characters"),
    "character_coverage": Case(0.9, alphabet="characters"),
    "subfolder": Case("inner", model="outer"),
    "missing_bytes": Case("drop", model="lacking.json"),
    "keep": Case([278]),
    "drop": Case([256]),
    "layers": Case(1),
    "context": Case(1000),
    "ylabel": Case("mine"),
    "scripts": Case("Greek"),
    **dict.fromkeys(["bos_token", "eos_token", "pad_token", "unk_token"], Case("<s>")),
    "chat_template": Case("a.txt"),
    "model_max_length": Case(9),
    "figsize": Case((3.3, 2.4)),
    "chat": Case(True, source="chats.jsonl", model="chat.json"),
    "add_generation_prompt": Case(True),
    "tools": Case(TOOLS),
    "unique": Case(True),
}
SEEDING_DROPOUT = {"seed": Case(3, dropout=0.5)}
RANKS = {"pattern": Case(r"\w+", model="ranks")}
NEVER_CHANGE_THE_RESULT = {"engine": ("plain", "fast"), "workers": (2, 0), "client": (None, 8786)}


def load(model):
    return bpe_nb.load(model or "m.json")


def written(write, suffix=".bin"):
    write(out := next(NEW) + suffix)
    return (
        {p.relative_to(out): p.read_bytes() for p in Path(out).rglob("*.*")}
        if Path(out).is_dir()
        else Path(out).read_bytes()
    )


def texts(source, alone=TEXT, form=str):
    return form(alone) if isinstance(source, str) else {"a": form(TEXT), "b": form(OTHER)}


def marked(source):
    return "<s>a" if source == "marked.txt" else TEXT


def an_id(source):
    "The id of the special token, or else the first that is not in the vocabulary."
    return [280 if source == "new_id.txt" else 279]


def counted(text):
    return dict(bpe_nb.count_files(Corpus.from_documents(text)))


def drawn(ax):
    frame = ax.figure.axes[0]
    panels = [ax] if frame.axison else frame.child_axes
    ax = panels[0]
    lines = [np.asarray(line.get_xydata()).tolist() for panel in panels for line in panel.lines]
    return (
        ax.get_title("left"),
        ax.get_ylabel(),
        ax.figure.get_suptitle(),
        tuple(ax.figure.get_size_inches()),
        lines,
        [t.get_text() for t in ax.texts],
        [c.get_xlabel() for c in ax.child_axes],
    )


def shards():
    "A folder whose documents repeat."
    return T.encode_files("a.txt", "tokens", separator=" ")


PAGE_ALONE = {"tokenizer": Case(None)}

# Each public callable that has options: how to call it, and the cases that differ from the usual ones.
FUNCTIONS = {
    "train": (lambda s, m, **o: bpe_nb.train(texts(s), 290, **o), {"seed": Case(3, superwords_from=262)}),
    "train_files": (lambda s, m, **o: bpe_nb.train_files(s, 290, **o), {}),
    "train_counts": (lambda s, m, **o: bpe_nb.train_counts(texts(s, form=counted), 280, **o), {}),
    "count_files": (lambda s, m, **o: bpe_nb.count_files(s, **o), {}),
    "load": (lambda s, m, **o: bpe_nb.load(m or "m.json", **o), RANKS),
    "Corpus": (lambda s, m, **o: list(Corpus(s, **o)), {}),
    "Corpus.from_documents": (lambda s, m, **o: list(Corpus.from_documents(TEXT + "\r", **o)), {}),
    "Tokenizer": (lambda s, m, **o: Tokenizer(T.vocab, T.merges, **o), {}),
    "Tokenizer.encode": (lambda s, m, **o: load(m).encode(marked(s), **o), SEEDING_DROPOUT),
    "Tokenizer.encode_ordinary": (lambda s, m, **o: load(m).encode_ordinary(TEXT, **o), SEEDING_DROPOUT),
    "Tokenizer.encode_batch": (lambda s, m, **o: repr(load(m).encode_batch([marked(s)], **o)), {}),
    "Tokenizer.encode_file": (lambda s, m, **o: written(lambda out: load(m).encode_file(s, out, **o)), {}),
    "Tokenizer.encode_files": (lambda s, m, **o: written(lambda out: load(m).encode_files(s, out, **o)), {}),
    "Tokenizer.encode_chat": (lambda s, m, **o: chat_tokenizer().encode_chat(CHAT, **o), {}),
    "TokenFiles.shuffled": (
        lambda s, m, **o: written(lambda out: shards().shuffled(out, **o), suffix=""),
        {"seed": Case(3)},
    ),
    "Tokenizer.decode_file": (
        lambda s, m, **o: written(lambda out: T.decode_file("ids.bin" if s == "a.txt" else s, out, **o)),
        {},
    ),
    "Tokenizer.to_transformers": (lambda s, m, **o: type(T.to_transformers(**o)), {}),
    "Tokenizer.export": (lambda s, m, **o: written(lambda out: T.export(out, "huggingface", **o)), {}),
    "Tokenizer.count": (lambda s, m, **o: load(m).count(marked(s), **o), {}),
    "Tokenizer.encode_iterable": (lambda s, m, **o: list(T.encode_iterable(marked(s), **o)), {}),
    "Tokenizer.cut": (lambda s, m, **o: T.cut("<s>a", 1, **o), {"keep": Case("end")}),
    "Tokenizer.chunks": (lambda s, m, **o: T.chunks("<s>a", 1, **o), {}),
    "Tokenizer.decode": (lambda s, m, **o: T.decode(an_id(s), **o), {}),
    "Tokenizer.decode_bytes": (lambda s, m, **o: T.decode_bytes(an_id(s), **o), {}),
    "Tokenizer.decoder": (lambda s, m, **o: T.decoder(**o).feed(an_id(s)), {}),
    "StreamDecoder": (lambda s, m, **o: bpe_nb.StreamDecoder(T, **o).feed(an_id(s)), {}),
    "Tokenizer.offsets": (lambda s, m, **o: T.offsets(marked(s), **o), {}),
    "Tokenizer.pruned": (
        lambda s, m, **o: T.pruned(**{"texts": TEXT, "vocab_size": 270} | o),
        {"texts": Case("widest 1234 x.y"), "vocab_size": Case(265)},
    ),
    "Tokenizer.extended": (
        lambda s, m, **o: T.extended(**{"texts": texts(s, OTHER), "vocab_size": 292} | o),
        {"texts": Case(TEXT), "vocab_size": Case(285)},
    ),
    "compression_curve": (lambda s, m, **o: bpe_nb.compression_curve(T, TEXT, **o), {}),
    "compare": (lambda s, m, **o: bpe_nb.compare({"a": T}, TEXT, **o), {}),
    "classic.train": (lambda s, m, **o: classic.train(TEXT, 30, **o), {}),
    "classic.learn_codes": (lambda s, m, **o: classic.learn_codes(TEXT, 20, **o), {}),
    "classic.load": (lambda s, m, **o: classic.load("classic.json", **o), {}),
    "classic.load_codes": (lambda s, m, **o: classic.load_codes("codes", **o), {}),
    "classic.Codes": (lambda s, m, **o: classic.Codes(CODES.merges, **o), {}),
    "classic.Codes.segment": (lambda s, m, **o: CODES.segment(TEXT, **o), SEEDING_DROPOUT),
    "classic.Codes.segment_file": (
        lambda s, m, **o: written(lambda out: CODES.segment_file(s, out, **o)),
        {},
    ),
    "classic.ClassicModel.encode": (lambda s, m, **o: CLASSIC.encode(TEXT, **o), SEEDING_DROPOUT),
    "classic.ClassicModel.tokenize": (lambda s, m, **o: CLASSIC.tokenize(TEXT, **o), SEEDING_DROPOUT),
    "display.tokens": (lambda s, m, **o: display.tokens(T, **{"text": TEXT} | o), {}),
    "display.side_by_side": (lambda s, m, **o: display.side_by_side([T], TEXT, **o), {}),
    "display.replay": (lambda s, m, **o: display.replay(T, "lowest newest", **o), {}),
    "display.playground": (lambda s, m, **o: repr(display.playground(**{"tokenizer": T} | o)), PAGE_ALONE),
    "plots.curves": (lambda s, m, **o: drawn(plots.curves(CURVE, **o)), {}),
    "plots.panels": (lambda s, m, **o: drawn(plots.panels({"a": {"b": CURVE}}, **o)[0]), {}),
    "audit": (lambda s, m, **o: bpe_nb.audit(T, TEXT, **o), {}),
    "CompressionCurve.cheapest_size": (lambda s, m, **o: LEVELLING.cheapest_size(**o), {}),
    "plots.costs": (lambda s, m, **o: drawn(plots.costs(CURVE, **o)), {}),
    "plots.landmarks": (lambda s, m, **o: plots.landmarks(TEXT, OTHER, **o), {}),
}


def options_of(function):
    parameters = inspect.signature(function).parameters.values()
    named = [each.name for each in parameters if each.default is not each.empty and each.name[0] != "_"]
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        (gathered,) = get_args(get_type_hints(function)["reading"])
        named += gathered.__annotations__
    return named


def public_options():
    for module in (bpe_nb, classic, display, plots):
        for name in sorted(module.__all__):
            thing, path = getattr(module, name), f"{module.__name__}.{name}".removeprefix("bpe_nb.")
            members = [each for each in dir(thing) if each[0] != "_"] if inspect.isclass(thing) else []
            for label, found in [
                (path, thing),
                *((f"{path}.{each}", getattr(thing, each)) for each in members),
            ]:
                if callable(found) and (getattr(found, "__module__", None) or "").startswith("bpe_nb"):
                    yield from ((label, option) for option in options_of(found))


def outcome(call, source="a.txt", model=None, **options):
    "The result or the error, and the warnings."
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call(source, model, **options)
        except (ValueError, TypeError) as error:
            result = Refusal(error)
    return result, {str(each.message) for each in caught}


class Refusal(str):
    pass


@pytest.mark.parametrize("name, option", list(public_options()))
def test_an_option_of_a_function(name, option, capsys):
    call, own = FUNCTIONS[name]
    T.encode_file("a.txt", "ids.bin", end_of_document="<s>")
    plain, usual = outcome(call)
    assert not isinstance(plain, Refusal)
    if option in NEVER_CHANGE_THE_RESULT:
        good, bad = NEVER_CHANGE_THE_RESULT[option]
        assert outcome(call, **{option: good}) == (plain, usual)
        refusal = outcome(call, **{option: bad})[0]
        assert isinstance(refusal, Refusal) and option in refusal
    elif option == "progress":
        assert outcome(call, progress=True) == (plain, usual) and capsys.readouterr().err
    elif option == "figure":
        call(None, None, figure=(figure := plt.figure()))
        assert len(figure.axes[0].lines) == 1
    elif option == "ax":
        call(None, None, ax=(ax := plt.subplots(figsize=(7.5, 4.2))[1]))
        assert drawn(ax) == plain
    else:
        case = own.get(option) or CASES[option]
        result, _ = outcome(call, **case.needs, **{option: case.value})
        assert result != outcome(call, **case.needs)[0]
        assert not isinstance(result, Refusal) or name in ("train_counts", "Tokenizer.decode_file")


@pytest.mark.parametrize(
    "name", ["train", "train_files", "train_counts", "count_files", "Tokenizer", "Tokenizer.extended"]
)
def test_passing_the_default_that_a_signature_shows_changes_nothing(name):
    call, _ = FUNCTIONS[name]
    parameters = inspect.signature(attrgetter(name)(bpe_nb)).parameters.values()
    shown = {each.name: eval(repr(each.default)) for each in parameters if each.kind is each.KEYWORD_ONLY}
    bpe_nb.count_files("a.txt", alphabet="characters").save("a.counts")
    for source in ("a.txt", "a.counts"):
        assert outcome(call, source, **shown) == outcome(call, source)


@pytest.mark.parametrize(
    "option, call",
    [
        ("shard_bytes", lambda: bpe_nb.TokenFiles("tokens").shuffled("out.bin", shard_bytes=9)),
        ("dtype", lambda: T.encode_file("a.txt", "ids.txt", dtype="uint32")),
        ("dtype", lambda: T.decode_file("ids.npy", "out", dtype="uint32")),
        ("dtype", lambda: T.decode_file("tokens", "out", dtype="uint32")),
    ],
)
def test_an_option_that_another_choice_makes_idle(option, call):
    T.encode_file("a.txt", "ids.npy")
    T.encode_files("a.txt", "tokens")
    with pytest.warns(UserWarning, match=f"`{option}` has no effect"):
        call()


LINES = {
    "train": "train {source} --vocab-size 290 -o out/m",
    "count": "count {source} -o out/c",
    "encode": "encode {model} {source}",
    "decode": "decode {model} {source}",
    "shuffle": "shuffle tokens -o out/mixed",
    "tokens": "tokens {model} {source}",
    "convert": "convert {model} -o out/m",
    "inspect": "inspect {model} {source} --limit 99",
    "curve": "curve {source} --vocab-size 280 --csv out/c.csv -o out/c.svg",
    "compare": "compare {source} -m {model}",
    "extend": "extend {model} {source} --vocab-size 280 -o out/m",
    "prune": "prune {model} {source} --vocab-size 264 -o out/m",
    "truncate": "truncate {model} --vocab-size 270 -o out/m",
    "compile": "compile {model}",
    "playground": "playground -o out/p.html",
    "classic train": "classic train {source} -s 30 -o out/m",
    "classic learn": "classic learn {source} -s 20",
    "classic encode": "classic encode classic.json {source}",
    "classic segment": "classic segment codes {source}",
    "classic decode": "classic decode classic.json {source}",
}
FLAGS = {
    "--special": Case("x.y"),
    **{f"{name} --special": Case("x.y", no_ordinary=True) for name in ("encode", "tokens")},
    "curve --weights": Case(
        "a=1,b=9", source="a=a.txt b=b.txt", held_out="a=data/a.txt' --held-out 'b=data/b.md"
    ),
    "curve --sample-bytes": Case(500, held_out="b.txt"),
    "curve --seed": Case(3, sample_bytes=500, held_out="b.txt"),
    "decode --special": Case("x.y", source="new_id.txt"),
    "--pattern": Case(r"\w+", model="ranks"),
    "--vocab-size": Case(266),
    "--weights": Case("a=1,b=9", source="a=a.txt b=b.txt"),
    "--fair-on": Case("a=ids.txt' --fair-on 'b=b.txt", source="a=a.txt b=b.txt"),
    "--validation": Case(0.5, separator=" ", output="out/tokens"),
    "--skip-special": Case(True, source="special_id.txt"),
    "--per-file": Case(True),
    "encode --ordinary": Case(True, source="marked.txt"),
    "--rename": Case("<s>' '<t>"),
    "decode --subfolder": Case("inner", model="outer", source="merged_id.txt"),
    "--keep": Case(T.decode([278])),
    "--drop": Case(256),
    "--save-model": Case("out/saved.json"),
    "--scripts": Case("Greek"),
    **{f"--{name}-token": Case("<s>", format="huggingface") for name in ("bos", "eos", "pad", "unk")},
    "--add-bos-token": Case(True, format="huggingface", bos_token="<s>"),
    "--add-eos-token": Case(True, format="huggingface", eos_token="<s>"),
    "--layout": Case("megatron", output="out/ids.bin"),
    "--chat-template": Case("a.txt", format="huggingface"),
    "--model-max-length": Case(9, format="huggingface"),
    "--output": Case("out/other.txt"),
    "--model": Case("small.json"),
    "--merges": Case(2),
    "--joiner": Case("##"),
    "--id": Case(260),
    "--against": Case("small.json"),
    "--held-out": Case("b.txt"),
    "--parallel": Case("en=b.txt"),
    "--landmarks": Case(True),
    "--dtype": Case("uint32", output="out/ids.bin"),
    "--shard-bytes": Case(200, output="out/tokens"),
    "--suffix": Case(".npy", output="out/tokens"),
    **dict.fromkeys(["--csv", "--id-map", "--old-ids"], Case("out/table")),
    **dict.fromkeys(["--tree", "--replay", "--color", "--costs", "--tokens"], Case(True)),
    "decode --dtype": Case("uint32", source="wide.bin"),
    "convert --format": Case("tiktoken"),
    "curve --output": Case("out/other.svg"),
    "curve --pattern": CASES["pattern"],
    "train --pattern": CASES["pattern"],
    "count --pattern": CASES["pattern"],
    "inspect --text": Case("low", source=""),
    "extend --vocab-size": Case(283),
    "encode --chat": Case(True, source="chats.jsonl", model="chat.json", output="out/ids.bin"),
    "shuffle --seed": Case(3),
}


def flags_of(group, prefix=""):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        if isinstance(command, click.Group):
            yield from flags_of(command, f"{name} ")
        else:
            options = (each for each in command.params if isinstance(each, click.Option))
            yield from ((prefix + name, max(option.opts, key=len)) for option in options)


@pytest.mark.parametrize("name, flag", list(flags_of(cli)))
def test_a_flag_of_a_command(command, monkeypatch, name, flag):
    text_read = []
    if name == "prune" or (name.startswith("classic") and flag == "--normalize-newlines"):
        # These results are too coarse to show every change in the text, so we look at that.
        real = Documents.of
        monkeypatch.setattr(
            Documents, "of", lambda texts: real(texts).watched(lambda block: text_read.append(block.data))
        )
    if name == "shuffle":
        shards()
    if name == "compile":  # It writes only to the cache, so we look at which tokenizers it prepares.
        monkeypatch.setattr("bpe_nb._engine.backends.prepare", lambda: None)
        monkeypatch.setattr("bpe_nb._engine.backends.is_on_disk", lambda job: True)
        monkeypatch.setattr(Tokenizer, "encode", lambda tokenizer, _: text_read.append(tokenizer))

    def run(source="ids.txt" if "decode" in name else "a.txt", model=None, **options):
        shutil.rmtree("out", ignore_errors=True)
        Path("out").mkdir()
        text_read.clear()
        line = LINES[name].format(
            source=source, model=model or ("small.json" if name == "extend" else "m.json")
        )
        for each, value in options.items():
            line += f" --{each.strip('_').replace('_', '-')}" + f" '{value}'" * (value is not True)
        out, err = command(line, status=None)
        made = {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
        return Refusal(err) if "error:" in err else (out, made, [*text_read]), err

    option, (plain, usual) = flag[2:].replace("-", "_") + "_" * (flag == "--model"), run()
    assert not isinstance(plain, Refusal), plain
    if option in ("engine", "workers"):
        good, bad = NEVER_CHANGE_THE_RESULT[option]
        assert run(**{option: good}) == (plain, usual) and flag in run(**{option: bad})[0]
    elif option == "progress":
        result, said = run(progress=True)
        assert result == plain and said != usual
    elif (name, flag) == ("decode", "--missing-bytes"):  # It is taken along with the other ways to load.
        assert f"{flag} has no effect" in run(missing_bytes="drop")[1]
    elif option == "scheduler":  # The cluster's own tests give it an address.
        assert isinstance(run(scheduler="no://where", output="out/tokens")[0], Refusal)
    elif (name, flag) == ("tokens", "--ordinary"):  # That is its default.
        assert run("marked.txt", ordinary=True) == run("marked.txt") != run("marked.txt", no_ordinary=True)
    else:
        case = FLAGS.get(f"{name} {flag}") or FLAGS.get(flag) or CASES[option]
        result, said = run(**case.needs, **{option: case.value})
        assert result != (run(**case.needs)[0] if case.needs else plain)
        assert f"{flag} has no effect" not in said
        assert not isinstance(result, Refusal) or (name, flag) == ("classic segment", "--separator"), result


@pytest.mark.parametrize(
    "line, flag",
    [
        ("inspect m.json --text low --limit 3", "--limit"),
        ("inspect m.json --text low --encoding latin-1", "--encoding"),
        ("extend m.json --special '<pad>' -o x --field body", "--field"),
    ],
)
def test_a_flag_that_another_choice_makes_idle(command, line, flag):
    assert f"warning: {flag} has no effect" in command(line)[1]
