"""Codes, against subword-nmt itself and against its published results."""

import io
import pickle
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from subword_nmt.apply_bpe import BPE
from subword_nmt.learn_bpe import learn_bpe

import bpe_nb
from bpe_nb._basics.running import Run
from bpe_nb._engine.plain import PlainSegmenter
from bpe_nb._engine.plain_merger import DropoutSampler
from bpe_nb._jobs.learning_classic import line_blocks
from bpe_nb._text.documents import Documents
from bpe_nb._text.ranges import BLOCK_BYTES
from bpe_nb.classic import Codes, learn_codes, load_codes

pytestmark = pytest.mark.filterwarnings("ignore:learned .* merges")
engines = pytest.mark.parametrize("engine", ["plain", "compiled"])

PIECES = [*"aaabbé🐈 \n\r\t\xa0\u2028\x00", "  ", "\r\n", "@@", "</w>", "ab" * 40]
awkward = st.lists(st.sampled_from(PIECES), max_size=40).map("".join)
CODES = Codes([("a", "b"), ("ab", "ab"), ("ab", "a</w>"), ("a", "b</w>")])


@st.composite
def hand_made(draw):
    """Codes of either version, which may repeat a merge, make a token twice, or be out of order."""
    version = draw(st.sampled_from(["0.1", "0.2"]))
    symbols = [*"abé\t</w>", "</w>"] + ["a</w>", "b</w>", "é</w>"] * (version == "0.2")
    merges = [("<", "/"), ("w", ">"), ("</", "w>")] * draw(st.booleans())
    for _ in range(draw(st.integers(1, 15))):
        merges.append(tuple(draw(st.sampled_from(["a", "b", *symbols[::-1]])) for _ in range(2)))
        symbols.append("".join(merges[-1]))
    return Codes(draw(st.just(merges) | st.permutations(merges)), version)


def their_segmenting(path, text):
    with open(path, encoding="utf-8", newline="") as file:
        segmenter = BPE(file)
    return "".join(map(segmenter.process_line, io.StringIO(text, newline="")))


@engines
@given(st.text("aabcZé🐈<   \n\r", max_size=150), st.integers(1, 30), st.integers(1, 3))
def test_learns_what_subword_nmt_learns(engine, tmp_path, text, n_merges, min_frequency):
    text, theirs = text + " ab", io.StringIO()
    learn_bpe(io.StringIO(text, newline=""), theirs, n_merges, min_frequency)
    learn_codes(text, n_merges, min_frequency=min_frequency, engine=engine).save(tmp_path / "codes")
    assert (tmp_path / "codes").read_bytes() == theirs.getvalue().encode()


@engines
@given(hand_made(), st.lists(awkward, min_size=5, max_size=5))
def test_segments_as_subword_nmt_does(engine, tmp_path, codes, texts):
    codes.save(tmp_path / "codes")
    loaded = load_codes(tmp_path / "codes", engine=engine)
    assert loaded == codes
    for text in texts:
        assert loaded.segment(text) == their_segmenting(tmp_path / "codes", text)


@engines
def test_the_published_results(engine, reference, tmp_path):
    learn_codes(bpe_nb.Corpus(reference / "corpus.en"), 1000, engine=engine).save(tmp_path / "codes")
    assert (tmp_path / "codes").read_bytes() == (reference / "bpe.ref").read_bytes()
    load_codes(reference / "bpe.ref", engine=engine).segment_file(reference / "corpus.en", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == (reference / "corpus.bpe.ref.en").read_bytes()


@given(hand_made(), awkward, st.sampled_from([0.1, 0.5, 1]))
def test_dropout_is_the_same_on_both_engines_and_loses_nothing(codes, text, p):
    plain, compiled = (Codes(codes.merges, codes.version, engine) for engine in ("plain", "compiled"))
    units = plain.segment(text, separator="|", dropout=p, seed=3)
    assert units == compiled.segment(text, separator="|", dropout=p, seed=3)
    assert units.replace("| ", "") == plain.segment(text, separator="|").replace("| ", "")


def blocks_of(parts, size=BLOCK_BYTES):
    "The blocks of one document that arrives in `parts`."
    documents = Documents.of_chunks(lambda: ((part, False) for part in parts))
    return (block.data for block in line_blocks(documents, Run(workers=1), size))


def bytewise(text):
    return (bytes([byte]) for byte in text.encode())


@given(awkward, st.integers(1, 9), st.sampled_from([0, 0.5]))
def test_where_blocks_end_changes_nothing(text, size, p):
    segmenter, sampler = PlainSegmenter(CODES._model), DropoutSampler(p, 1)
    parts = [segmenter.segment(block, b"@@ ", sampler) for block in blocks_of(bytewise(text), size)]
    assert b"".join(parts).decode() == CODES.segment(text, dropout=p, seed=1)


@given(awkward, st.integers(1, 9))
def test_the_output_does_not_depend_on_how_the_text_arrives(text, size):
    def segmented(parts):
        return b"".join(
            PlainSegmenter(CODES._model).segment(block, b"@@ ", None) for block in blocks_of(parts, size)
        )

    assert segmented(bytewise(text)) == segmented([text.encode()])


def test_one_endless_line_takes_flat_memory():
    tracemalloc.start()
    try:
        n_bytes = sum(map(len, blocks_of(b"abab aba " * 100_000 for _ in range(50))))
        assert (n_bytes, tracemalloc.get_traced_memory()[1] < 12_000_000) == (45_000_000, True)
    finally:
        tracemalloc.stop()


def test_an_endless_word_is_refused(monkeypatch):
    monkeypatch.setattr("bpe_nb._text.ranges.MAX_WORD_BYTES", 100)
    with pytest.raises(ValueError, match="inside one word"):
        list(blocks_of(iter(lambda: b"a" * 10, None), size=10))


def test_more_words_than_the_table_holds():
    rng = random.Random(0)
    block = " ".join(rng.randbytes(20).hex() for _ in range(250_000))
    merges = [("a", "b"), ("0", "0"), ("f", "f</w>")]
    units = Codes(merges, engine="compiled").segment(block)
    assert units.replace("@@ ", "") == block
    assert units.endswith(Codes(merges, engine="plain").segment(block[-41 * 500 :]))


@engines
def test_threads_and_pickles(engine):
    codes, texts = Codes(CODES.merges, engine=engine), [f"aba{n} abab ab" * n for n in range(200)]
    wanted = [codes.segment(text) for text in texts]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(pickle.loads(pickle.dumps(codes)).segment, texts)) == wanted


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", " \n\n"])
@pytest.mark.parametrize(("header", "version"), [([], "0.1"), (["#version: 0.2"], "0.2")])
def test_codes_as_people_save_them(tmp_path, encoding, line_end, header, version):
    (tmp_path / "codes").write_bytes(line_end.join([*header, "# é", "\t \t", "a \u2028"]).encode(encoding))
    assert load_codes(tmp_path / "codes") == Codes([("#", "é"), ("\t", "\t"), ("a", "\u2028")], version)


def test_a_failed_run_leaves_the_old_output(tmp_path):
    (tmp_path / "in.txt").write_bytes(b"abab\n" * 10 + b"\xff")
    (tmp_path / "out.txt").write_text("old")
    with pytest.raises(ValueError, match=r"in\.txt"):
        CODES.segment_file(tmp_path / "in.txt", tmp_path / "out.txt")
    assert (tmp_path / "out.txt").read_text() == "old"
