"""Named sources, weights and fair merges, against what they are defined to equal."""

import csv
import json
import pickle
from decimal import Decimal
from fractions import Fraction
from itertools import islice
from pathlib import Path
from statistics import mean

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

import bpe_nb
from bpe_nb import Corpus, samples, stages
from bpe_nb._jobs.mixing import factors_for

pytestmark = pytest.mark.filterwarnings("ignore:.*ran out of pairs")
ENGINES = ("plain", "compiled")
TEXTS = {"en": "the cat sat on the mat<s>and the rat", "de": "die Katze saß auf der Matte", "ru": "кот и кит"}
PARALLEL = {"en": "the cat", "de": "die Katze", "ru": "кот"}
text = st.text("abcé ", min_size=1, max_size=40)
names = st.sampled_from("wxyz")


def counted(text, **options):
    return bpe_nb.count_files(Corpus.from_documents(text), **options)


@pytest.fixture
def files(scratch):
    for name in TEXTS:
        Path(f"{name}.txt").write_text(TEXTS[name], "utf-8")
        Path(f"dev.{name}").write_text(PARALLEL[name], "utf-16")
    counted(TEXTS["de"]).save("de.counts")


@pytest.mark.parametrize("options", [{}, {"alphabet": "characters"}, {"superwords_from": 270}])
def test_without_weights_it_is_training_on_them_all(options):
    expected = bpe_nb.train(TEXTS.values(), 295, **options)
    assert bpe_nb.train(TEXTS, 295, **options) == expected
    assert bpe_nb.train(dict(reversed(TEXTS.items())), 295, **options) == expected


@pytest.mark.parametrize("mix", [{}, {"weights": {"en": 1, "de": 2, "ru": 5}}, {"fair_on": PARALLEL}])
def test_every_kind_of_source_and_every_road(files, mix):
    expected = bpe_nb.train(TEXTS, 275, **mix)
    kinds = {"en": iter([TEXTS["en"]]), "de": Path("de.counts"), "ru": counted(TEXTS["ru"])}
    assert bpe_nb.train(kinds, 275, **mix) == expected
    assert (
        bpe_nb.train_files({"en": ["en.txt"], "de": "de.counts", "ru": Corpus("ru.txt")}, 275, **mix)
        == expected
    )
    assert (
        bpe_nb.train_counts({name: dict(counted(text)) for name, text in TEXTS.items()}, 275, **mix)
        == expected
    )
    assert expected.truncated(256).extended(TEXTS, 275, **mix) == expected
    saved = {name: counted(text) for name, text in TEXTS.items()}
    assert (
        expected.truncated(256).extended(saved, 276, special_tokens=["<p>"], **mix).merges == expected.merges
    )


def test_the_command_mixes_as_the_function_does(files, command):
    line = "en=en.txt de=de.counts ru=ru.txt --vocab-size 275 -o m.json"
    bpe_nb.train("a", 256).save("bytes.json")
    for flags, mix in {
        "": {},
        "--weights en=0.1,de=.2 --weights ru=0.7": {"weights": {"en": 1, "de": 2, "ru": 7}},
        "--fair-on en=dev.en --fair-on de=dev.de --fair-on ru=dev.ru": {"fair_on": PARALLEL},
    }.items():
        for start in ("train", "extend bytes.json"):
            command(f"{start} {line} {flags}")
            assert bpe_nb.load("m.json") == bpe_nb.train(TEXTS, 275, **mix)
    assert (
        "is an input"
        in command("train en=en.txt --fair-on en=dev.en --vocab-size 270 -o dev.en", status=1)[1]
    )
    assert "--weights ... names 'fr'" in command(f"train {line} --weights fr=1", status=1)[1]
    assert "from 0 up" in command("train en=en.txt --weights en=-1 --vocab-size 270 -o m", status=1)[1]


def test_a_path_with_an_equals_sign_is_still_a_path(files, command):
    Path("lang=en").mkdir()
    Path("en.txt").rename("lang=en/a.txt")
    for path in ("lang=en", "lang=en/a.txt", "'lang=en/**/*.txt'", "en=lang=en"):
        command(f"train {path} --vocab-size 262 -o m.json")
        assert bpe_nb.load("m.json") == bpe_nb.train(TEXTS["en"], 262)


@given(st.dictionaries(names, st.tuples(text, st.integers(0, 4)), min_size=1), st.sampled_from(ENGINES))
def test_a_weight_is_the_same_as_repeating_the_text(sources, engine):
    sources["all"] = ("ab", 1)
    weights = {name: times * len(text.encode()) for name, (text, times) in sources.items()}
    found = bpe_nb.train(
        {name: text for name, (text, _) in sources.items()}, 280, weights=weights, engine=engine
    )
    assert found == bpe_nb.train([text for text, times in sources.values() for _ in range(times)], 280)


@given(st.lists(st.tuples(st.integers(1, 1000), st.integers(1, 10**12)), min_size=1, max_size=8))
def test_the_shares_hold_at_any_size_and_never_overflow(sources):
    weights, sizes = zip(*sources)
    shares = [Fraction(weight, sum(weights)) for weight in weights]
    scaled = [factor * size for factor, size in zip(factors_for(shares, sizes), sizes)]
    assert sum(scaled) < 2**61
    assert [n / sum(scaled) for n in scaled] == pytest.approx(shares, abs=4e-6)


def test_weights_may_be_numbers_of_any_kind():
    texts = {name: f"{name}x " * n for name, n in zip("abcdef", [10007, 10009, 10037, 10039, 10061, 10067])}
    weights = [7, 11, 13, 17, 19, 23]
    forms = weights, np.array(weights), np.array(weights, np.float32) / 4, map(Fraction, weights)
    assert len({bpe_nb.train(texts, 262, weights=dict(zip(texts, form))) for form in forms}) == 1


def test_counts_that_may_have_left_a_special_token_in_are_refused():
    tokenizer = bpe_nb.train("ab", 257, special_tokens=["<s>"])
    assert bpe_nb.compression_curve(tokenizer, counted("as is")) == bpe_nb.compression_curve(
        tokenizer, "as is"
    )
    with pytest.raises(ValueError, match="counted without the special token '<s>'"):
        bpe_nb.compression_curve(tokenizer, counted("as<s>is"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "options", [{"field": "body", "skip_bad_rows": True}, {"format": "jsonl", "field": "body"}]
)
def test_parallel_text_may_be_plain_or_rows_beside_a_corpus_of_rows(files, options):
    for name, text in [*TEXTS.items(), ("dev.ru", PARALLEL["ru"])]:
        Path(name).write_text(json.dumps({"body": text}))
    found = bpe_nb.train_files({n: n for n in TEXTS}, 262, fair_on={n: f"dev.{n}" for n in TEXTS}, **options)
    assert found == bpe_nb.train(TEXTS, 262, fair_on=PARALLEL)


def test_what_may_be_a_slip_draws_a_message(files, command):
    with pytest.raises(FileNotFoundError, match="dev_en"):
        bpe_nb.train_files({"en": "en.txt"}, 260, fair_on={"en": "dev_en"})
    bpe_nb.train_files({"en": counted(TEXTS["en"])}, 260).save("m.json")
    with pytest.raises(ValueError, match="a sample can be drawn only from text"):
        bpe_nb.train_files({"en": counted(TEXTS["en"])}, 260, sample_bytes=9)
    Path("empty.txt").touch()
    assert "passing over 1 empty file" in command("compare *.txt --per-file -m m.json")[1]
    assert "warning" not in command("curve en=en.txt -m m.json --held-out dev.en")[1]


def test_a_broken_link_is_not_an_empty_file(files, command):
    bpe_nb.train(TEXTS["en"], 260).save("m.json")
    Path("gone.txt").symlink_to("nowhere")
    message = command("compare *.txt --per-file -m m.json", status=1)[1]
    assert "gone.txt" in message and "empty" not in message


def test_stopping_rules_are_for_a_mix_of_the_sources_own_size():
    texts, weights = (
        {"a": "xy " * 7, "b": "pq " * 4 + "."},
        {"a": 1, "b": 1},
    )  # 21 and 13 bytes become 17 each
    assert (b"x", b"y") in bpe_nb.train(texts, 270, weights=weights, min_frequency=6).merges
    assert bpe_nb.train(texts, 270, weights=weights, min_frequency=7).merges == []
    found = bpe_nb.train(texts, 270, weights=weights, target_ratio=1.5)
    assert found == bpe_nb.train([texts["a"]] * 13 + [texts["b"]] * 21, 270, target_ratio=1.5)


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"weights": {"en": 1, "de": -1}}, "the weight of 'de' must be a number from 0 up"),
        ({"weights": {"en": 1, "de": float("nan")}}, "the weight of 'de'"),
        ({"weights": {"en": 1, "de": "0.5"}}, "the weight of 'de'"),
        ({"weights": {"en": 1, "de": 1, "fr": 1}}, "names 'fr', which is no source"),
        ({"weights": {"en": 1}}, "nothing for 'de'"),
        ({"weights": {"en": 0, "de": 0}}, "every weight is 0"),
        ({"weights": [0.5, 0.5]}, "must be a mapping"),
        ({"fair_on": {"en": "a"}}, "nothing for 'de'"),
        ({"fair_on": "a"}, "an entry for each name"),
        ({"fair_on": {"en": "a", "de": ""}}, "the source 'de': empty"),
        ({"fair_on": {"en": "a", "de": "b"}, "superwords_from": 260}, "superwords are learned from text"),
    ],
)
def test_a_mistake_is_named_before_any_text_is_read(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        bpe_nb.train({name: (1 / 0 for _ in "x") for name in ("en", "de")}, 270, **options)


def test_other_mistakes(files):
    for call, cause in [
        (lambda: bpe_nb.train("text", 270, weights={"en": 1}), "needs named sources"),
        (lambda: bpe_nb.train({"low": 5}, 270), "use train_counts"),
        (lambda: bpe_nb.train({}, 270), "names no source"),
        (lambda: bpe_nb.train({"a": "x", "b": []}, 270, weights={"a": 1, "b": 1}), "'b': empty"),
        (
            lambda: bpe_nb.train({"a": counted("x"), "b": counted("x", pattern=None)}, 270),
            "'b': .* the pattern",
        ),
        (lambda: bpe_nb.train_files({"en": "en.txt"}, 270, fair_on={"en": "my data/dev.fr"}), "No such file"),
        (
            lambda: bpe_nb.train("a", 256, pattern="gpt2").extended(counted("ab"), 257),
            "with the pattern 'o200k'",
        ),
    ]:
        with pytest.raises((ValueError, TypeError, OSError), match=cause):
            call()


def test_an_option_serves_the_sources_that_have_a_use_for_it(files):
    Path("rows.jsonl").write_text('{"body": "low"}')
    for mix in ({}, {"weights": {"a": 1, "b": 1}}):
        found = bpe_nb.train_files(
            {"a": "en.txt", "b": "rows.jsonl"}, 258, field="body", separator="@", **mix
        )
        assert found == bpe_nb.train({"a": TEXTS["en"], "b": "low"}, 258, **mix)


def obvious_fair_merges(sources, least):
    "Everything is counted afresh at each step."
    words = {
        name: [stages.spelled_out(stages.count_words(text)) for text in pair]
        for name, pair in sources.items()
    }
    while able := [
        n for n in sorted(words) if max(stages.count_pairs(words[n][0]).values(), default=0) >= least
    ]:
        worst = max(able, key=lambda name: sum(len(word) * n for word, n in words[name][1].items()))
        pairs = stages.count_pairs(words[worst][0])
        yield (best := max(pairs, key=lambda pair: (pairs[pair], pair)))
        words = {name: [stages.merge_everywhere(each, best) for each in pair] for name, pair in words.items()}


def apart(sources):
    return ({name: pair[side] for name, pair in sources.items()} for side in (0, 1))


@given(st.dictionaries(names, st.tuples(text, text), min_size=1), st.integers(1, 2), st.integers(0, 5))
def test_fair_merges_are_those_of_the_definition(sources, least, n_first):
    (texts, parallel), expected = apart(sources), list(obvious_fair_merges(sources, least))
    for engine in ENGINES:
        found = bpe_nb.train(texts, 400, fair_on=parallel, min_frequency=least, engine=engine)
        assert found.merges == expected
        start = found.truncated(min(256 + n_first, found.vocab_size))
        assert start.extended(texts, 400, fair_on=parallel, min_frequency=least).merges == expected


@given(
    st.dictionaries(names, st.tuples(text, text), min_size=2),
    st.sampled_from(
        [{"tie_break": "lowest_id"}, {"max_token_bytes": 3}, {"alphabet": "characters"}, {"pattern": None}]
    ),
)
def test_the_engines_agree_on_fair_merges_under_any_option(sources, options):
    texts, parallel = apart(sources)
    assert len({bpe_nb.train(texts, 400, fair_on=parallel, engine=each, **options) for each in ENGINES}) == 1


@pytest.mark.parametrize("engine", ENGINES)
def test_a_fair_run_stops_at_the_ratio_of_all_its_sources(engine):
    found = bpe_nb.train(TEXTS, 400, fair_on=PARALLEL, target_ratio=1.6, engine=engine)
    ratios = bpe_nb.compression_curve(found, TEXTS.values()).ratios
    assert ratios[-2] < 1.6 <= ratios[-1]


def test_a_language_that_runs_out_drops_out_with_a_warning():
    with pytest.warns(UserWarning) as heard:
        found = bpe_nb.train({"en": TEXTS["en"], "xx": "qz"}, 262, fair_on={"en": "a", "xx": "qz qz qz"})
    assert [str(each.message) for each in heard] == [
        "'xx' ran out of pairs at 257 tokens, and dropped out of the fair merges"
    ]
    assert found.merges[0] == (b"q", b"z") and found.vocab_size == 262


def test_the_default_pattern_lets_fair_merges_help_hindi():
    texts = {name: text[:9000] for name, text in samples.parallel(["hi"]).items()}
    default, gpt2 = (bpe_nb.train(texts, 600, fair_on=texts, **each) for each in ({}, {"pattern": "gpt2"}))
    assert default.count(texts["hi"]) < 0.8 * gpt2.count(texts["hi"])


def test_fair_merges_on_six_real_languages(tmp_path):
    texts, parallel, held_out = {}, {}, {}
    for name, text in samples.parallel(["de", "ru", "el", "ar", "ja"]).items():
        rest, held_out[name] = samples.hold_out(text)
        texts[name], parallel[name] = samples.hold_out(rest)
    n_others = sum(len(texts[name].encode()) for name in islice(texts, 1, None))
    texts["en"] = (texts["en"] + samples.prose() + samples.code(4_000_000))[: 9 * n_others]
    usual, fair = (bpe_nb.train(texts, 6000, fair_on=on, engine="compiled") for on in (None, parallel))
    assert fair.merges[:900] == bpe_nb.train(texts, 1156, fair_on=parallel, engine="plain").merges

    def gini(tokenizer, texts):
        sizes = [*map(tokenizer.count, texts.values())]
        return mean(abs(a - b) for a in sizes for b in sizes) / (2 * mean(sizes))

    assert gini(fair, parallel) < 0.1 * gini(usual, parallel)
    assert gini(fair, held_out) < 0.5 * gini(usual, held_out)  # Some 70 messages are a noisy sample.
    fair.export(tmp_path, "huggingface")
    theirs, sample = (
        tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")),
        "".join(held_out.values()),
    )
    assert theirs.encode(sample).ids == fair.to_tiktoken().encode(sample) == fair.encode(sample)


def rows_of(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_each_source_is_measured_as_it_would_be_alone(files):
    both = {"a": bpe_nb.train(TEXTS, 270), "b": bpe_nb.train(TEXTS["ru"], 262, special_tokens=["<s>"])}
    found = pickle.loads(pickle.dumps(bpe_nb.compare(both, TEXTS)))
    assert found == bpe_nb.compare(both, TEXTS.values())
    assert found.sources == {name: bpe_nb.compare(both, text) for name, text in TEXTS.items()}
    assert "bytes per token, ru" in repr(found)
    curves = {name: bpe_nb.compression_curve(both["b"], text) for name, text in TEXTS.items()}
    saved = TEXTS | {"de": Corpus("de.counts"), "ru": counted(TEXTS["ru"])}
    assert bpe_nb.compression_curve(both["b"], TEXTS) == bpe_nb.compression_curve(both["b"], saved) == curves
    assert bpe_nb.compare(both, saved)["a"].n_tokens == found["a"].n_tokens


@pytest.mark.parametrize(
    "given, labels",
    [("en=en.txt ru=ru.txt", ["en", "ru"]), ("en.txt ru.txt --per-file", ["en.txt", "ru.txt"])],
)
def test_the_commands_measure_each_source(files, command, given, labels):
    (tokenizer := bpe_nb.train(TEXTS, 270)).save("m.json")
    expected = {label: str(tokenizer.count(TEXTS[label[:2]])) for label in labels}
    assert f"tokens, {labels[1]}".encode() in command(f"compare {given} -m m.json --csv a.csv")[0]
    assert {row["source"]: row["n_tokens"] for row in rows_of("a.csv")} == expected
    command(f"curve {given} -m m.json --csv b.csv -o b.svg")
    assert {row["curve"]: row["n_tokens"] for row in rows_of("b.csv")} == expected


def test_a_curve_that_trains_holds_out_a_tenth_of_each_source(scratch, command):
    for name, text in samples.parallel(["ru"]).items():
        Path(name).write_text(text[:9000], "utf-8")
    command(
        "curve a=en b=ru --vocab-size 300 --pattern gpt2 --pattern o200k --landmarks --csv c.csv -o c.svg"
    )
    last = {row["curve"]: float(row["bytes_per_token"]) for row in rows_of("c.csv")}
    assert list(last) == [f"{source}, {each} pattern" for each in ("gpt2", "o200k") for source in "ab"]
    assert 1 < last["a, gpt2 pattern"] < last["b, gpt2 pattern"]


@pytest.mark.parametrize("half", [Decimal("0.5"), Fraction(1, 2), np.float32(0.5)])
def test_numbers_of_any_type_are_taken_or_refused_by_name(half, tmp_path):
    sources = {"a": "low lower lowest " * 9, "b": "new newer"}
    model = bpe_nb.train(sources, 262)
    corpus = bpe_nb.Corpus.from_documents([f"page {number}" for number in range(20)])
    calls = {
        "weight": lambda n: bpe_nb.train(sources, 262, weights={"a": n, "b": 0.25}),
        "target_ratio": lambda n: bpe_nb.train(sources, 270, target_ratio=3 * n),
        "coverage": lambda n: bpe_nb.train(sources, 264, alphabet="characters", character_coverage=n),
        "dropout": lambda n: model.encode("lower", dropout=n, seed=1),
        "validation": lambda n: model.encode_file(
            corpus, tmp_path / "a.bin", end_of_document=None, validation=n
        ),
        "alpha": lambda n: bpe_nb.compare({"m": model}, "lower", alpha=n)["m"],
        "ratio": lambda n: bpe_nb.compression_curve(model, sources["a"]).size_for(3 * n),
    }
    for name, call in calls.items():
        assert call(half) == call(0.5), name
        for wrong in (10**400, 10**5000, Decimal("NaN"), Decimal("1e400")):
            with pytest.raises(ValueError, match=name):
                call(wrong)
