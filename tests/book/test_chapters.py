"""Each chapter runs alone, bears out its remarks, and takes every edit that it invites."""

import ast
import importlib.util
import json
import re
import sys
from pathlib import Path

import pytest
from chapters import CHAPTERS, answers, cells, run
from places import NBS
from published import rank_file, real_texts

import bpe_nb
from bpe_nb.stages import SmallTokenizer

POEM = "The tide came in at noon,\nthe tide went out by four.\nIt left a shell, a spoon,\nand nothing more.\n"
BROUGHT_BY_THE_EXTRA = {"bpe_nb", "regex", "matplotlib"}

# What the prose and the titles say of the built-in texts, which vary with the version of Python.
CLAIMS = {
    "00_bpe": ["merges[2] == (b'th', b'e')", "b'at sat ' in vocabulary(merges)"],
    "01_bytes": [
        "len(translations['hi'].encode()) > 2 * len(translations['en'].encode())",
        "curve[257] == 50 / 41",
        "n_characters > 100 * len(seen) and b'[UNK]' in tokens",
    ],
    "02_pretokenization": [
        "[row[2] / row[1] > 2 if row[0] == 'hi' else row[2] == row[1] for row in rows[1:4]] == [True] * 3",
        "list(ceilings.values()) == sorted(ceilings.values())",
        "(ends := [max(curve.values()) for curve in curves.values()])[0] > ends[1]",
    ],
    "03_counting": [
        "[b''.join(pair) for pair, _ in training_pairs.most_common(2)] == [b'  ', b'--']",
        "[pair_counts[b'a', b't'], pair_counts[b't', b'h'], pair_counts[b'e', b' ']] == [6, 4, 0]",
        "count_words(' the cat ate the rat') == count_words(' the rat ate the cat')",
        "1.5 < max(pair_list_curve(unseen).values()) < 2",
    ],
    "04_merging": [
        "train(backwards, 260) == [(b'a', b't'), (b't', b'h'), (b'th', b'e'), (b' ', b'the')]",
        "len(train(count_words('moon'), 1000)) == 3",
        "curve[756] > max(word_list[756], 2)",
    ],
    "05_encoding": [
        "tiny.encode('the cats') == [258, 32, 99, 256, 115]",  # the diagram in chapter 1
        "bpe_curve(held_out_words)[1000] > max(word_list_curve(commonest, held_out_words).values())",
        "bpe_curve(unseen)[1000] > 1.5",
    ],
    "06_real_tokenizers": [
        "not online or (n_apart == 0 and len(gpt2.encode(' strawberry')) == 1)",
        "not online or n_tokens['hi'] > 3 * n_tokens['en']",
        "not online or any(list(by_rank) != likeliest for by_rank, likeliest in rows[1:])",
        "spammed.encode(' ZorbleFan') == [glitch] and glitch not in spammed.encode(clean)",
    ],
    "07_classic": [
        "classic_curve[min(classic_curve)] > 1.5",
        "max(byte_curve.values()) > 0.95 * max(classic_curve.values())",
    ],
    "08_faster": ["0.9 * curve.ceiling < curve.ratios[-1] < curve.ceiling"],
    "09_language_model": [
        "min(by_size, key=lambda size: by_size[size]['bits per token']) == 256",
        "500 < min(by_size, key=lambda size: by_size[size]['bits per byte']) < sizes[-1]",
        "all(uncut[8000][key] > by_size[8000][key] for key in ['bytes per token', 'bits per byte'])",
        "rows[2][1] > 5 * rows[1][1]",
        "by_context[6]['bits per byte'] < 1.05 * by_size[2000]['bits per byte']",
    ],
    "10_compression": [
        "list(chosen.values())[:2] == [16_384, 65_536] and rare[65_536] < 2 and rare[131_072] < 5",
        "list(cheapest.values()) == sorted(set(cheapest.values()))",
        "extra_work['124M model'][131_072] > 50",
        "1.07 < (english := figures['by tokenizer']['English']['ours'])[32768] / english[16384] < 1.09",
        "1.01 < english[256_000] / english[131_072] < 1.03",
        "abs((code := figures['by tokenizer']['code'])['ours'][32_768] - code['cl100k'][100_261]) < 0.05",
        "(code := figures['by pattern']['code'])['cl100k']['curve'][8192] > code['gpt2']['ceiling']",
        "all(11_500 <= min(each['BPE'], key=each['BPE'].get) <= 64_000 for each in bits.values())",
        "[each['superwords'][size] > each['BPE'][size] for each, size in zip(bits.values(), best.values())]"
        " == [True, True, False, False]",
    ],
    "project": ["not finished"],
    "cs336": ["[b''.join(pair) for pair in handout] == b'st est ow low west ne'.split()"],
}


def edited(name, own_text):
    "The cells with every edit made that their comments invite."
    for source in cells(name):
        source = re.sub(r"^(\w+) = .*  # or (.*)$", r"\1 = \2", source, flags=re.MULTILINE)
        invited = re.compile(r"^(\w+) = .*  # try your own.*$", re.MULTILINE)
        yield invited.sub(lambda match: f"{match[1]} = {own_text!r}", source)


@pytest.mark.parametrize("name", CHAPTERS)
def test_a_chapter_runs_alone_with_its_answers_and_bears_out_its_remarks(name, scratch):
    names = run(cells(name))
    assert [claim for claim in CLAIMS[name] if not eval(claim, names)] == []
    assert all(answers(name))
    for answer in answers(name):
        run([answer], names)
    assert list(Path().iterdir()) == []


@pytest.mark.filterwarnings("ignore::UserWarning")  # A poem soon runs out of pairs, and the library says so.
@pytest.mark.parametrize("name", [*CHAPTERS, "guides/tokenizer", "guides/dropout", "guides/extending"])
def test_every_invited_edit_works_with_a_poem_and_offline(name, scratch, monkeypatch, capsys):
    def unreachable(source, **options):
        if isinstance(source, str) and not Path(source).exists():
            raise ConnectionError("no route")
        return load(source, **options)

    load = bpe_nb.load
    monkeypatch.setattr(bpe_nb, "load", unreachable)
    Path("my_file.txt").write_text(POEM, encoding="utf-8")
    sources = list(edited(name, POEM))
    assert sources != cells(name) and not re.search("# (or samples|try your)", "".join(sources))
    names = run(sources)
    assert ("we skip" in capsys.readouterr().out) == (name == "06_real_tokenizers")
    for own_text in ["", "x", "किताब 猫 🐈 snake_case"]:
        run([new for new, old in zip(edited(name, own_text), cells(name)) if "# try your own" in old], names)


@pytest.mark.parametrize("name", CHAPTERS)
def test_a_chapter_imports_only_public_names_that_the_extra_brings(name):
    tree = ast.parse("\n".join([*cells(name), *answers(name)]))
    imported = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            imported += [f"{getattr(node, 'module', '')}.{alias.name}".strip(".") for alias in node.names]
        assert not (isinstance(node, ast.Attribute) and node.attr.startswith("_") and node.attr != "__name__")
    assert [each for each in imported if "._" in each] == []
    outside = {each.split(".")[0] for each in imported} - sys.stdlib_module_names
    assert outside <= (set() if name == "00_bpe" else BROUGHT_BY_THE_EXTRA)
    assert all("#| fig-alt: " in cell for cell in cells(name) if re.search(r"plots\.(curves|panels)\(", cell))


@pytest.mark.parametrize("name", CHAPTERS)
def test_every_chart_was_shown(name):
    found = json.loads((NBS / f"{name}.ipynb").read_bytes())["cells"]
    for cell in filter(lambda cell: "#| fig-alt: " in "".join(cell["source"]), found):
        assert any("image/png" in output.get("data", {}) for output in cell["outputs"])


@pytest.mark.parametrize("name", CHAPTERS[1:])
def test_the_first_cell_says_what_to_install(name, monkeypatch):
    everything, needed = "".join(cells(name)), ["bpe_nb"]
    needed += ["django"] * ("samples.parallel" in everything) + ["huggingface_hub"] * (
        "bpe_nb.load" in everything
    )
    for missing in needed:
        monkeypatch.setattr(importlib.util, "find_spec", lambda package, missing=missing: package != missing)
        with pytest.raises(AssertionError, match=rf'{missing} is missing.*pip install ".\[notebooks\]"'):
            run(cells(name)[:1])


@pytest.mark.parametrize("name", ["00_bpe", "01_bytes", "03_counting", "04_merging"])
def test_another_sentence_breaks_no_cell(name):
    sources = [
        re.sub(r"(?m)^sentence = .*", 'sentence = "Xavier met Zoe at the Yard"', cell) for cell in cells(name)
    ]
    assert sources != cells(name)
    run(source.replace("samples.prose()", "samples.prose()[:5000]") for source in sources)


def test_the_answer_in_chapter_6_gives_the_ids_of_gpt_4():
    gpt4 = bpe_nb.load(rank_file("cl100k"))
    definitions = answers("06_real_tokenizers")[2].partition("\nassert ")[0]
    names = run([definitions], {"SmallTokenizer": SmallTokenizer})
    small = names["small_copy"](gpt4, names["GPT4_PATTERN"])
    for text in [*real_texts(), "IT'S 1234567  \n\n  x \n "]:
        assert small.encode_ordinary(text) == gpt4.encode_ordinary(text)


def test_chapter_0_is_about_thirty_lines():
    functions = [
        node for node in ast.parse("\n".join(cells("00_bpe"))).body if isinstance(node, ast.FunctionDef)
    ]
    assert sum(node.end_lineno - node.lineno + 1 for node in functions) <= 33


@pytest.mark.filterwarnings("error::UserWarning")
def test_the_readme_runs_without_a_warning(monkeypatch):
    monkeypatch.chdir(NBS)
    assert run(cells("index"))["tokenizer"].pattern == "o200k"
