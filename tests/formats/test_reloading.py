"""A model that comes from the cache is the one that its files and options give."""

import json
import pickle

import pytest

import bpe_nb
from bpe_nb import samples
from bpe_nb._basics import cache
from bpe_nb._formats import reloading

TEXT = samples.prose()[:6000]
RECALLED = []


@pytest.fixture(autouse=True)
def keeping_every_model(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(reloading, "WORTH_KEEPING", 0)

    def recall(tables, real=reloading._model_of):
        RECALLED.append(real(tables))
        return RECALLED[-1]

    monkeypatch.setattr(reloading, "_model_of", recall)


@pytest.fixture
def folder(tmp_path):
    bpe_nb.train(TEXT, 500, special_tokens=["<s>"]).export(tmp_path / "model", "huggingface", eos_token="<s>")
    return tmp_path / "model"


def is_from_the_cache(tokenizer):
    return any(tokenizer._model is model for model in RECALLED)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"alphabet": "characters"},
        {"pattern": None},
        {"pattern": [r"\d", "o200k"]},
        {"superwords_from": 400},
    ],
)
def test_a_second_load_is_the_same_tokenizer(options, tmp_path):
    (trained := bpe_nb.train(TEXT, 500, **options)).save(tmp_path / "model.json")
    first, second = (bpe_nb.load(tmp_path / "model.json") for _ in range(2))
    assert (is_from_the_cache(first), is_from_the_cache(second)) == (False, True)
    assert second.encode(TEXT) == trained.encode(TEXT)
    assert second == trained
    assert pickle.dumps(second) == pickle.dumps(trained)
    assert list(second._model.ordinary.items()) == list(first._model.ordinary.items())


def test_options_and_the_files_beside_it_are_part_of_the_key(folder):
    assert bpe_nb.load(folder).special_tokens == {"<s>": 499}
    assert bpe_nb.load(folder, special_tokens=["<a>"]).special_tokens == {"<s>": 499, "<a>": 500}
    assert bpe_nb.load(folder, special_tokens={"<a>": 501}).special_tokens == {"<s>": 499, "<a>": 501}
    (folder / "added_tokens.json").write_text('{"<b>": 500}')
    assert bpe_nb.load(folder).token_id("<b>") == 500
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates" / "tools.jinja").write_text("x")
    assert bpe_nb.load(folder)._model.settings["chat_template"] == [{"name": "tools", "template": "x"}]


def test_warnings_are_given_again(folder):
    (folder / "tokenizer_config.json").write_text(json.dumps({"add_bos_token": True}))
    for cached in (False, True):
        with pytest.warns(UserWarning, match="add_bos_token") as heard:
            assert is_from_the_cache(bpe_nb.load(folder)) == cached
        assert [warning.filename for warning in heard] == [__file__]


@pytest.mark.parametrize("damage", ["cut", "flipped", "an id out of range"])
def test_a_damaged_entry_is_made_again(folder, damage):
    first = bpe_nb.load(folder)
    (path,) = cache.cache_folder().glob("*.model")
    if damage == "an id out of range":
        tables = cache.tables_in(cache.recall(path.name))
        cache.keep(path.name, cache.tables_as_bytes(tables | {"merge_ids": tables["merge_ids"] + 400}))
    else:
        data = path.read_bytes()
        path.write_bytes(data[:-9] if damage == "cut" else data.replace(b" the", b" teh"))
    again, last = bpe_nb.load(folder), bpe_nb.load(folder)
    assert (is_from_the_cache(again), is_from_the_cache(last)) == (False, True)
    assert again == last == first
