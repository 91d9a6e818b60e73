"""The cache on disk owns only its own entries, trusts no one else's, and is never stale."""

import ast
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from processes import DECODE, posix_only, python

import bpe_nb
from bpe_nb._basics import cache
from bpe_nb._engine import kernel_names
from bpe_nb._text import automaton

NAMES = {letter: f"{cache.digest(letter)}.example" for letter in "abcde"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    "An empty cache, which this process now uses."
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    assert not cache.why_not_kept()
    return cache.cache_folder()


def test_the_cache_keeps_to_its_cap_and_drops_what_was_read_longest_ago(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 1000)
    for age, letter in enumerate("abcd"):
        cache.keep(NAMES[letter], bytes(200))
        os.utime(folder / NAMES[letter], (age, age))
    cache.recall(NAMES["a"])
    cache.keep(NAMES["e"], bytes(200))
    assert set(os.listdir(folder)) == {NAMES[letter] for letter in "acde"}


def test_tables_do_not_push_out_a_kernel(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 1000)
    kernel = f"{kernel_names.kernel_prefix('_count')}.{cache.digest('types')}.kernel"
    cache.keep(kernel, bytes(200))
    os.utime(folder / kernel, (0, 0))
    for name in NAMES.values():
        cache.keep(name, bytes(200))
    assert kernel in cache.entries()
    assert len(cache.entries()) == 4


def test_no_other_file_is_removed_whatever_its_name(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 1000)
    theirs = [".git/HEAD", "runs/train.bin", "notes.txt", f"{'0' * 32}.model", f"{'1' * 32}.kernel/inner"]
    for name in theirs:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(bytes(900))
        os.utime(folder / name, (0, 0))
    for name in NAMES.values():
        cache.keep(name, bytes(200))
    assert [name for name in theirs if not (folder / name).exists()] == []
    assert sum(cache.recall(name) is not None for name in NAMES.values()) == 4


@posix_only
def test_a_link_in_an_entrys_place_is_neither_read_nor_written_through(folder, tmp_path):
    cache.keep(NAMES["a"], b"first")
    (folder / NAMES["a"]).rename(elsewhere := tmp_path / "elsewhere")
    (folder / NAMES["a"]).symlink_to(elsewhere)
    assert cache.recall(NAMES["a"]) is None
    cache.keep(NAMES["a"], b"second")
    assert cache.recall(NAMES["a"]) == b"second" and elsewhere.read_bytes().endswith(b"first")


@posix_only
@pytest.mark.parametrize("what", ["entry", "folder"])
@pytest.mark.parametrize("fault", ["group may write", "anyone may write", "another owner"])
def test_what_another_user_could_have_written_is_not_read(folder, what, fault):
    cache.keep(NAMES["a"], b"code")
    path = folder if what == "folder" else folder / NAMES["a"]
    if fault != "another owner":
        path.chmod(path.stat().st_mode | (0o020 if fault == "group may write" else 0o002))
    elif os.geteuid() == 0:
        os.chown(path, 12345, -1)
    else:
        pytest.skip("only root can give a file away")
    assert (cache.recall(NAMES["a"]), cache.entries()) == (None, {})
    cache.keep(NAMES["a"], b"mine")
    assert cache.recall(NAMES["a"]) == (b"mine" if what == "entry" else None)
    assert ("other users can write" in str(cache.why_not_kept())) == (what == "folder")


@posix_only
def test_an_entry_is_private_under_any_umask(folder):
    before = os.umask(0)
    try:
        cache.keep(NAMES["a"], b"code")
    finally:
        os.umask(before)
    assert cache.recall(NAMES["a"]) == b"code"


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_opening_an_entry_runs_no_code(folder, tmp_path):
    def tables():
        return cache.prepared("example", 1, lambda: {"ids": np.arange(3)}, bool)

    tables()
    (name,) = cache.entries()
    np.save(tmp_path / "objects.npy", np.array([MakesAFolder(tmp_path / "ran")]))
    in_an_array = b'[{}, ["ids"]]\n' + (tmp_path / "objects.npy").read_bytes()
    for content in (pickle.dumps(MakesAFolder(tmp_path / "ran")), in_an_array):
        cache.keep(name, content)
        assert tables()["ids"].tolist() == [0, 1, 2]
    assert not (tmp_path / "ran").exists()


def test_a_failure_to_build_an_automaton_is_not_kept(folder, monkeypatch):
    def too_deep(*_):
        raise RecursionError("too deep")

    automaton.automaton_of.cache_clear()
    with monkeypatch.context() as patch:
        patch.setattr(automaton, "_built", too_deep)
        assert automaton.automaton_of("a+|b") == "too deep"
    automaton.automaton_of.cache_clear()  # as in a later process
    assert isinstance(automaton.automaton_of("a+|b"), automaton.Automaton)


def test_whatever_a_kernel_takes_from_another_layer_is_in_its_key():
    taken = set()
    for path in Path(kernel_names.__file__).parent.glob("*.py"):
        tree = ast.parse(path.read_text("utf-8")).body
        kernels = [
            node
            for node in tree
            if {"kernel", "helper"} & {*map(ast.unparse, getattr(node, "decorator_list", []))}
        ]
        constants = [node for node in tree if isinstance(node, ast.Assign) and kernels]
        used = {
            name.id for node in kernels + constants for name in ast.walk(node) if isinstance(name, ast.Name)
        }
        imports = [node for node in tree if isinstance(node, ast.ImportFrom)]
        outside = [
            node
            for node in imports
            if node.level > 1 or node.module.startswith(("bpe_nb._b", "bpe_nb._t", "bpe_nb._m"))
        ]
        taken |= used & {alias.name for node in outside for alias in node.names}
    assert "ID_BITS" in taken and taken <= kernel_names._FROM_BENEATH.keys()


def test_an_edit_of_a_constant_or_another_compiler_changes_the_key(tmp_path):
    def key(**variables):
        code = "from bpe_nb._engine.kernel_names import kernel_prefix; print(kernel_prefix('x'))"
        return python(code, tmp_path, PYTHONDONTWRITEBYTECODE=1, **variables).stdout

    shutil.copytree(Path(bpe_nb.__file__).parent, tmp_path / "bpe_nb")
    keys = [key(), key(NUMBA_OPT=0)]
    assert key(NUMBA_NUM_THREADS=1) == keys[0]
    limits = tmp_path / "bpe_nb" / "_basics" / "limits.py"
    limits.write_bytes(limits.read_bytes().replace(b"must be a whole number", b"is no whole number"))
    assert key() == keys[0]
    limits.write_bytes(limits.read_bytes().replace(b"RANK_BITS = 21, 22", b"RANK_BITS = 20, 22"))
    keys.append(key())
    (tmp_path / "numba").mkdir()
    for name in ("__init__.py", "_version.py"):
        (tmp_path / "numba" / name).write_text("version = 'another'")
    keys.append(key())
    assert len(set(keys)) == 4


@pytest.mark.parametrize("setup", ["", "import numba; numba.config.DISABLE_JIT = 1"])
def test_with_the_jit_disabled_the_plain_engine_runs_and_nothing_is_kept(tmp_path, setup):
    code = setup + DECODE + "print(bpe_nb.train('ab ' * 1_100_000, 258).encode('ab ab'))"
    done = python(code, NUMBA_CACHE_DIR=tmp_path, NUMBA_DISABLE_JIT=int(not setup))
    assert done.stdout == "abab\n[256, 257]\n" and "NUMBA_DISABLE_JIT is set" in done.stderr
    assert list(tmp_path.rglob("*.kernel")) == []


def test_compile_says_why_it_cannot(folder, command, monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    assert "NUMBA_DISABLE_JIT is set" in command("compile", status=1)[1]


@pytest.mark.parametrize("broken", ["object_code", "link"])
def test_numba_takes_over_where_linking_fails_and_the_failure_is_not_kept(tmp_path, broken):
    failing = python(
        f"from bpe_nb._engine import linking; linking.{broken} = None" + DECODE, NUMBA_CACHE_DIR=tmp_path
    )
    assert failing.stdout == "abab\n" and "linking failed" in failing.stderr
    assert list(tmp_path.glob("bpe_nb/*")) == []


@pytest.mark.skipif(sys.platform != "linux", reason="other systems may refuse so large a map")
def test_linking_beside_a_large_memory_map():
    code = """
import mmap, numpy as np, bpe_nb
small = [mmap.mmap(-1, 20_000) for _ in range(1000)]
large = np.empty(8 << 30, "u1")  # never touched
tokenizer = bpe_nb.train("low lower lowest", 260, engine="compiled")
print(tokenizer.decode(tokenizer.encode("slow " * 500))[:9])
"""
    assert python(code).stdout == "slow slow\n"
