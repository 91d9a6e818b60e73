"""`bpe-nb curve` on a mix, the cheapest size, and the study behind chapter 10."""

import csv
import json
import re
from itertools import combinations
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from chapters import cells, run
from hypothesis import given
from hypothesis import strategies as st

import bpe_nb
from bpe_nb import Corpus, plots, samples, study
from bpe_nb._study.ngrams import total_bits

TEXTS = {
    "prose": samples.prose()[:40_000],
    "code": samples.code(60_000),
    "ru": samples.parallel(["ru"])["ru"][:9000],
}
TOKENIZER = bpe_nb.train(TEXTS, 1200)


@pytest.fixture(autouse=True)
def files(scratch):
    for name, text in TEXTS.items():
        Path(f"{name}.txt").write_bytes(text.encode())


def rows_of(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def decision_in(out):
    "The table of costs and the verdict, without the words that name the text."
    return re.sub(r" \(the \w+ mix\)", "", out.decode()[out.decode().index("Gains and costs") :])


@pytest.mark.parametrize("layers, width", [(1, 32), (2, 64), (12, 768)])
def test_the_cheapest_size_follows_the_formula(layers, width):
    curve = bpe_nb.compression_curve(TOKENIZER, samples.prose()[40_000:50_000])
    work = {n: (12 * layers * width**2 + n * width) / curve.ratio_at(n) for n in curve.vocab_sizes}
    assert curve.cheapest_size(layers=layers, width=width) == min(work, key=work.get)
    for wrong in ({"layers": 0}, {"width": 1.5}):
        with pytest.raises((ValueError, TypeError), match=next(iter(wrong))):
            curve.cheapest_size(**wrong)


def test_no_figure_depends_on_the_order_or_the_names_of_the_sources(command):
    lines = [
        "prose.txt code.txt ru.txt",
        "ru.txt prose.txt code.txt",
        "a=prose.txt b=code.txt c=ru.txt",
        "z=ru.txt y=code.txt x=prose.txt",
        "one=ru.txt one=prose.txt two=code.txt",
    ]
    found = set()
    for line in lines:
        out, _ = command(f"curve {line} --vocab-size 1000 --layers 1 --width 32 --save-model m.json -o c.svg")
        found.add((decision_in(out), Path("m.json").read_bytes()))
    assert len(found) == 1


def test_the_figures_of_a_weighted_mix(command):
    held_out = {"prose": samples.prose()[40_000:44_000], "code": samples.code(70_000)[60_000:]}
    for name, text in held_out.items():
        Path(f"held-{name}").write_bytes(text.encode())
    sources = "prose=prose.txt code=code.txt --held-out code=held-code --held-out prose=held-prose"
    options = "--weights prose=0.75,code=0.25 --vocab-size 1000 --layers 1 --width 32 --costs"
    out = command(f"curve {sources} {options} --save-model m.json --csv c.csv -o c.svg")[0].decode()

    training = {name: TEXTS[name] for name in held_out}
    expected = bpe_nb.train(training, 1000, weights={"prose": 3, "code": 1})
    assert bpe_nb.load("m.json") == expected
    prose, code = (np.array(bpe_nb.compression_curve(expected, text).ratios) for text in held_out.values())
    mixed = 1 / (0.75 / prose + 0.25 / code)
    in_the_file = [
        float(row["bytes_per_token"]) for row in rows_of("c.csv") if row["curve"] == "weighted mix"
    ]
    assert in_the_file == pytest.approx(mixed)

    n_rare = bpe_nb.compression_curve(expected, training.values()).n_rare[-1]
    assert re.search(rf"^1,000 +{mixed[-1]:.3f} +\S+ +{n_rare / 1000:.1%} ", out, re.MULTILINE)
    sizes = np.arange(256, 1001)
    work = (12 * 32**2 + sizes * 32) / mixed
    near = sizes[work <= 1.02 * work.min()]
    assert f": {sizes[work.argmin()]:,}; within 2% from {near[0]:,} to {near[-1]:,}" in out
    assert "does not predict loss" in out


def test_six_sources_and_six_tokenizers_stay_readable(command, monkeypatch):
    folder = Path("experiments", "a_folder_with_a_very_long_name_indeed" * 2)
    folder.mkdir(parents=True)
    line = "curve --vocab-size 900 --costs --ceilings --landmarks --target-ratio 2"
    for number in range(6):
        (path := folder / f"source_{number}_{'long' * 9}.txt").write_text(
            samples.prose()[9000 * number :][:9000], "utf-8"
        )
        line += f" {path}"
    for number in range(4):
        (folder / f"run{number}").mkdir()
        TOKENIZER.truncated(600 + 100 * number).save(path := folder / f"run{number}" / "model.json")
        line += f" -m {path}"
    figures = []
    monkeypatch.setattr("bpe_nb._cli.curve_report.save_figure", lambda figure, _: figures.append(figure))
    out = command(f"{line} -m '$named$={path}' --per-file")[0].decode()
    assert max(map(len, out.splitlines())) <= 100 and "experiments" not in out

    (figure,) = figures
    figure.draw_without_rendering()
    panels, (legend,) = figure.subfigs[0].axes, figure.subfigs[0].legends
    assert [text.get_text() for text in legend.get_texts()] == [
        "ours",
        "run0",
        "run1",
        "run2",
        "run3",
        "$named$",
    ]
    assert len(panels) == 7 and all("held-out" in ax.get_title("left") for ax in panels)
    (colours,) = {tuple(line.get_color() for line in ax.lines[:6]) for ax in panels}
    assert len(set(colours)) == 6
    boxes = [legend.get_window_extent(), *(ax.get_tightbbox() for ax in panels)]
    assert not any(a.padded(-1).overlaps(b) for a, b in combinations(boxes, 2))
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)


@pytest.mark.parametrize(
    "line, cause",
    [
        ("a=prose.txt b=code.txt --weights a=1 --vocab-size 300", "nothing for 'b'"),
        ("prose.txt -m x=m.json -m x=other.json", "two tokenizers are named 'x'"),
        ("prose.txt -m m.json --save-model new.json", "add --vocab-size"),
        ("prose.txt -m x=m.json --vocab-size 300 --save-model m.json", "m.json is an input"),
        ("prose.txt --vocab-size 300 --save-model prose.txt", "prose.txt is an input"),
        ("prose.txt --vocab-size 300 --layers 0", "--layers"),
    ],
)
def test_a_mistake_is_named_before_any_work(command, line, cause):
    TOKENIZER.save("m.json")
    assert cause in command(f"curve {line}", status=None)[1]
    assert not Path("curve.png").exists() and bpe_nb.load("m.json") == TOKENIZER


@pytest.fixture(scope="module")
def chapter_9():
    wanted = ("from collections", "def context_at", "DISCOUNT =", "def total_bits")
    sources = [source for source in cells("09_language_model") if source.startswith(wanted)]
    return run([source.split("\n\n\nprint")[0] for source in sources])


@given(*[st.lists(st.sampled_from([0, 1, 2, 2**21 - 1]), max_size=30)] * 2)
def test_the_studys_model_is_chapter_9s(chapter_9, training, held_out):
    expected = chapter_9["total_bits"](chapter_9["NGramModel"](training, 5), held_out)
    assert total_bits(np.array(training, np.uint32), np.array(held_out, np.uint32), 5) == pytest.approx(
        expected
    )


def test_the_study_holds_out_whole_documents_whatever_their_order():
    paragraphs = TEXTS["prose"].split("\n\n")[:120]
    forwards, backwards = (
        study.measure({"a": Corpus.from_documents(order)}, {"b": TOKENIZER}, vocab_size=450)
        for order in (paragraphs, paragraphs[::-1] * 2)
    )
    assert forwards == backwards and list(forwards["by tokenizer"]["a"]) == ["ours", "b"]
    sizes = forwards["texts"]["a"]
    assert sizes["training bytes"] + sizes["held-out bytes"] == len("".join(paragraphs).encode())


def test_the_stored_study_is_at_real_scale_and_small():
    figures = study.stored()
    for name in ("manuals", "code", "multilingual"):
        assert figures["texts"][name]["training bytes"] + figures["texts"][name]["held-out bytes"] > 50e6
        assert list(figures["by tokenizer"][name]) == ["ours", "GPT-2", "cl100k", "o200k", "Llama 3"]
    assert max(figures["mix"]["held-out text"]) == 256_000 and len(json.dumps(figures)) < 100_000
    assert len(plots.panels(figures["by tokenizer"])) == len(figures["texts"])
    plt.close("all")
