"""Pickles made by an earlier release open whole.

`data/pickles_1` was written by commit 1973064, with `python test_pickles.py data/pickles_1`. Each object is
pickled twice, new and after use, since using one fills caches that some pickles take along. `data/pickles_3`
holds the classes that came with the third release.
"""

import inspect
import io
import os
import pickle
import sys
from pathlib import Path

import pytest
from places import DATA

import bpe_nb
from bpe_nb import classic, display, plots

TEXT = "low lower<s>newest wïdest low lower, the end"
SPELLABLE = "ab ab<s> e\u0301 11aa"  # by the loaded vocabulary, which lacks most bytes


def decoder(tokenizer):
    (stream := tokenizer.decoder()).feed(tokenizer.encode("é")[:1])
    return stream


def made():
    "An object of every public class that can be pickled. Paths are relative to `DATA`."
    tokenizer = bpe_nb.train(TEXT, 266, pattern="gpt2", special_tokens=["<s>"])
    return {
        "Tokenizer": tokenizer,
        "Tokenizer-superwords": bpe_nb.train(TEXT, 270, pattern="gpt2", superwords_from=262, engine="plain"),
        "Tokenizer-loaded": bpe_nb.load("model-v1-every-field.json"),
        "Corpus": bpe_nb.Corpus("pickles_1/rows.jsonl", field="body", normalize_newlines=True),
        "Corpus-documents": bpe_nb.Corpus.from_documents([TEXT], separator=" ", sample_bytes=20, seed=1),
        "WordCounts": bpe_nb.count_files(
            bpe_nb.Corpus.from_documents(TEXT), pattern="gpt2", special_tokens=["<s>"]
        ),
        "TokenFiles": bpe_nb.TokenFiles("shards_version_1_bin"),
        "CompressionCurve": bpe_nb.compression_curve(tokenizer, TEXT),
        "Comparison": bpe_nb.compare({"a": tokenizer}, TEXT, parallel={"en": TEXT}),
        "StreamDecoder": decoder(tokenizer),
        "Model": classic.train(TEXT, 6),
        "Codes": classic.learn_codes(TEXT, 3),
        "Picture": display.tokens(tokenizer, "low"),
        "Audit": bpe_nb.audit(tokenizer, TEXT),
        "EncodedChat": bpe_nb.EncodedChat([1, 2], [False, True]),
        "SourceSize": bpe_nb.SourceSize(1, 2),
        "TokenUse": bpe_nb.audit(tokenizer, TEXT).rows[256],
    }


USES = {
    "Tokenizer": lambda it: (
        it,
        it.merges,
        it.encode(SPELLABLE, ordinary=False),
        it.encode("ab ab", dropout=0.5, seed=1),
        it.decode([1]),
    ),
    "Corpus": lambda it: (list(it), it.size, dict(bpe_nb.count_files(it))),
    "WordCounts": lambda it: (it, dict(it + it), it.n_bytes, bpe_nb.train_counts(it, 260)),
    "TokenFiles": lambda it: [ids.tolist() for ids in it],
    "CompressionCurve": lambda it: (it, it.ratio_at(260)),
    "Comparison": lambda it: (it, repr(it)),
    "StreamDecoder": lambda it: (it.feed(0xA9), it.feed(0xC3)),
    "Model": lambda it: (it, it.tokenize(TEXT), it.vocab),
    "Codes": lambda it: (it, it.segment(TEXT)),
    "Picture": lambda it: (it.text, "low" in (it + it).html),
    "Audit": lambda it: (it, repr(it)),
    **dict.fromkeys(["TokenUse", "EncodedChat", "SourceSize"], lambda it: it),
}


def use(name, thing):
    return USES[name.partition("-")[0]](thing)


@pytest.mark.parametrize("path", sorted(DATA.glob("pickles_*/*.pickle")), ids=lambda path: path.stem)
def test_a_released_pickle_opens_and_can_be_pickled_again(path, monkeypatch):
    monkeypatch.chdir(DATA)
    for thing in map(pickle.loads, pickle.loads(path.read_bytes())):
        again, fresh = pickle.loads(pickle.dumps(thing)), made()[path.stem]
        assert type(thing) is type(fresh)
        assert use(path.stem, thing) == use(path.stem, again) == use(path.stem, fresh)


def test_every_public_class_is_pickled_here(monkeypatch):
    monkeypatch.chdir(DATA)
    modules = (bpe_nb, classic, display, plots)
    public = [getattr(each, name) for each in modules for name in each.__all__]
    assert set(filter(inspect.isclass, public)) <= {
        *map(type, made().values()),
        type(made()["Comparison"]["a"]),
    }


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        if module.startswith("bpe_nb"):
            assert "._" not in module and name in sys.modules[module].__all__, (module, name)
        assert name != "getattr"
        return super().find_class(module, name)


@pytest.mark.parametrize("name", USES)
def test_a_new_pickle_names_only_what_is_public(name, monkeypatch):
    monkeypatch.chdir(DATA)
    use(name, thing := made()[name])
    again = PublicOnly(io.BytesIO(pickle.dumps(thing))).load()
    assert type(again) is type(thing) and use(name, again) == use(name, thing)


@pytest.mark.parametrize("name", ["vocab", "merges", "special_tokens"])
def test_a_pickled_attribute_names_nothing_private(name):
    value = getattr(bpe_nb.train(TEXT, 260, special_tokens=["<s>"]), name)
    assert PublicOnly(io.BytesIO(pickle.dumps(value))).load() == value


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    os.chdir(DATA)
    objects = made()
    objects["TokenFiles"].folder = Path("shards_version_1_bin")
    for name in ("Corpus", "Corpus-documents", "Picture", "StreamDecoder"):  # No promise covers these.
        del objects[name]
    for name, thing in objects.items():
        new = pickle.dumps(thing)
        use(name, thing)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps([new, pickle.dumps(thing)]))
