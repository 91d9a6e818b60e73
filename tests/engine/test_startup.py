"""What a new process imports, compiles and keeps, and what that means for the rest of the process."""

import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from places import ROOT
from processes import DECODE, linux_only, posix_only, python

import bpe_nb
from bpe_nb._engine.backends import Switch, prepare
from bpe_nb._engine.kernel_names import KERNELS_OF_JOB, is_on_disk
from bpe_nb._engine.kernels import load8, store8
from bpe_nb._engine.merger import _enter
from bpe_nb._engine.plain import Plain
from bpe_nb._text.documents import WORTH_COMPILING


def test_a_small_job_loads_nothing_heavy(tmp_path):
    code = """
import sys, bpe_nb
from bpe_nb import samples
tokenizer = bpe_nb.train(samples.prose(), 400)
tokenizer.save("model.json")
tokenizer.decode(bpe_nb.load("model.json").encode(samples.prose()))
for line in samples.prose().splitlines():
    tokenizer.encode(line)
print(sorted({"numba", "matplotlib", "nbdev", "fastcore", "tqdm"} & set(sys.modules)))
"""
    done = python(code, tmp_path, NUMBA_CACHE_DIR=tmp_path)
    assert (done.stdout, done.stderr) == ("[]\n", "")


def test_a_compile_is_announced_kept_and_never_stale(tmp_path):
    shutil.copytree(Path(bpe_nb.__file__).parent, tmp_path / "bpe_nb")
    first, second = (python(DECODE, tmp_path, NUMBA_CACHE_DIR=tmp_path / "cache") for _ in range(2))
    assert (first.stdout, first.stderr.count("compiling")) == ("abab\n", 1)
    assert (second.stdout, second.stderr) == ("abab\n", "")
    python(
        DECODE + "import sys; assert 'numba' not in sys.modules", tmp_path, NUMBA_CACHE_DIR=tmp_path / "cache"
    )

    helpers = tmp_path / "bpe_nb" / "_engine" / "kernels.py"  # not the file of the kernel that is kept
    helpers.write_text(
        helpers.read_text("utf-8").replace("_store8(array, at, value)", "_store8(array, at, value ^ 1)"),
        "utf-8",
    )
    assert python(DECODE, tmp_path, NUMBA_CACHE_DIR=tmp_path / "cache").stdout == "c`c`\n"


def test_bounds_checking_reaches_the_intrinsics():
    store = numba.njit(lambda array, at: store8(array, at, load8(b"12345678", 0)))
    ids = np.zeros(4, np.int32)
    store(ids, 2)
    assert ids[2:].tobytes() == b"12345678"
    for at in (3, -1):
        with pytest.raises(IndexError):
            store(ids, at)


def test_bounds_checking_reaches_linked_code():
    with pytest.raises(IndexError):
        _enter(np.full(1, -1)[:0], np.zeros((1, 4), np.int64))


def test_the_engine_runs_with_nowhere_to_keep_it(tmp_path):
    (tmp_path / "file").touch()
    done = python(DECODE, tmp_path, NUMBA_CACHE_DIR=tmp_path / "file" / "cache")
    assert done.stdout == "abab\n"
    assert "set NUMBA_CACHE_DIR" in done.stderr


def test_the_hash_seed_changes_no_saved_byte(tmp_path):
    code = """
import os, bpe_nb
from bpe_nb import samples
tokenizer = bpe_nb.train(set(samples.prose()[:9000].split()), 900, special_tokens={"<a>", "<b>", "<c>"})
tokenizer.save(os.environ["PYTHONHASHSEED"])
"""
    for seed in (1, 2):
        python(code, tmp_path, PYTHONHASHSEED=seed)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: data.replace(b"H", b"I")]
)
@pytest.mark.long
def test_a_damaged_kernel_is_compiled_again(tmp_path, damage):
    python(DECODE, NUMBA_CACHE_DIR=tmp_path)
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        path.write_bytes(damage(path.read_bytes()))
    mended, after = (python(DECODE, NUMBA_CACHE_DIR=tmp_path) for _ in range(2))
    assert (mended.stdout, mended.stderr.count("compiling")) == ("abab\n", 1)
    assert (after.stdout, after.stderr) == ("abab\n", "")


@posix_only
def test_a_kernel_that_cannot_be_saved_still_runs(tmp_path):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))"
    assert python(full + DECODE, NUMBA_CACHE_DIR=tmp_path, PYTHONDONTWRITEBYTECODE=1).stdout == "abab\n"
    assert not list(filter(Path.is_file, tmp_path.rglob("*")))


@pytest.mark.long
def test_two_first_compiles_of_one_kernel_do_not_mix(tmp_path):
    code = """
import os, sys, time, numpy as np
from pathlib import Path
from bpe_nb._engine.merger import _enter

def replace(*paths, real=os.replace):  # Both processes reach each step of saving before either takes it.
    steps.append(len(steps))
    Path(f"{kind} {steps[-1]}").touch()
    while len(list(Path().glob(f"* {steps[-1]}"))) < 2:
        time.sleep(0.01)
    time.sleep(0.3 * ((kind == "int32") ^ (steps[-1] % 2)))
    real(*paths)

kind, steps, os.replace = os.environ["KIND"], [], replace
_enter(table := np.full(1, -1), np.array([[0, 0, 7, 0]], kind))
print(table)
"""

    def run(kind):
        return python(code, tmp_path, NUMBA_CACHE_DIR=tmp_path / "cache", KIND=kind)

    with ThreadPoolExecutor(2) as pool:
        assert [done.stdout for done in pool.map(run, ["int32", "int64"])] == ["[7]\n"] * 2
    assert [(done.stdout, done.stderr) for done in map(run, ["int32", "int64"])] == [("[7]\n", "")] * 2


def test_other_code_in_the_process_sees_no_change(tmp_path):
    code = """
import csv, logging, multiprocessing, os, random, signal, sys, threading, warnings
import matplotlib, numba, numpy as np
from numba.core import event
from numba.experimental import jitclass

def state():
    return (
        csv.field_size_limit(), logging.root.manager.disable, list(logging.root.handlers), dict(os.environ),
        multiprocessing.get_start_method(allow_none=True), random.getstate(), str(np.random.get_state()),
        np.geterr(), signal.getsignal(signal.SIGTERM), sys.unraisablehook, sys.getrecursionlimit(),
        threading.active_count(), list(warnings.filters), numba.config.CACHE_DIR, os.getcwd(),
        matplotlib.rcParams["font.family"], [each for found in event._registered.values() for each in found],
    )

numba.njit(lambda: 1)()  # Numba's own first use sets things up
logging.disable(logging.DEBUG)
before = state()
import bpe_nb
from bpe_nb._cli.main import main
open("a.csv", "w").write("id,text\\n1," + "low lower " * 300_000)
tokenizer = bpe_nb.train_files("a.csv", 260, engine="compiled", progress=True, workers=2)
tokenizer.decode(tokenizer.encode("low " * 1_000_000))
main(["count", "a.csv", "-o", "a.counts"])
assert state() == before, [pair for pair in zip(before, state()) if pair[0] != pair[1]]

@jitclass([("n", numba.int64)])
class Box:
    def __init__(self, n):
        self.n = n

exec("def double(n): return 2 * n", names := {})
print(Box(3).n, numba.njit(names["double"])(4))
"""
    assert python(code, tmp_path).stdout == "3 8\n"


@posix_only
@pytest.mark.parametrize("moment", ["import", "compile", "property"])
def test_a_fork_while_another_thread_starts_the_engine(tmp_path, moment):
    code = """
import os, signal, sys, threading, time, bpe_nb

moment, reached = os.environ["MOMENT"], threading.Event()
places = {"import": ("<module>", "kernels.py"), "compile": ("machine_code", ""), "property": ("ranks", "")}
name, file = places[moment]

def pause(frame, event, _):
    if not reached.is_set() and frame.f_code.co_name == name and frame.f_code.co_filename.endswith(file):
        reached.set()
        time.sleep(0.5)

engine = "plain" if moment == "property" else "compiled"
tokenizer = bpe_nb.Tokenizer({0: b"a", 1: b"aa"}, [(b"a", b"a")], engine=engine)
threading.setprofile(pause)
threading.Thread(target=tokenizer.encode, args=["aaa"]).start()
assert reached.wait(60)
if os.fork() == 0:
    signal.alarm(120 if moment != "property" else 10)
    os.write(1, str(tokenizer.encode("aaa")).encode())
    os._exit(0)
os.wait()
"""
    done = python(code, tmp_path, MOMENT=moment)
    assert done.stdout == "[1, 0]" and "Exception" not in done.stderr


@posix_only
@pytest.mark.parametrize("call", ["count(word)", "encode_batch([word, word], workers=2)"])
@pytest.mark.long
def test_an_interrupt_does_not_wait_for_one_enormous_word(call):
    code = f"""
import atexit, os, signal, threading, numpy as np, bpe_nb
from bpe_nb._engine import encoder, merger

signal.signal(signal.SIGINT, signal.default_int_handler)
word = np.random.default_rng(0).integers(97, 101, 30_000_000, np.uint8).tobytes()
tokenizer = bpe_nb.train(word[:50_000], 1000, engine="compiled")
tokenizer.encode("abc")

def new_scratch(n_symbols, real=encoder.new_scratch):
    scratch = real(n_symbols)
    if n_symbols > len(word):
        scratch.tree[1] = 0
        started.append(scratch)
        if len(started) == 1:
            threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
    return scratch

started, encoder.new_scratch = [], new_scratch
atexit.register(lambda: print("merged it all" if started[0].tree[1] >= merger.NO_ENTRY else "left"))
try:
    tokenizer.{call}
except KeyboardInterrupt:
    print("stopped")
"""
    assert python(code).stdout == "stopped\nleft\n"


@posix_only
def test_an_interrupt_that_a_callback_swallows_still_stops_a_command(command, monkeypatch):
    class Interrupted:
        def __del__(self):
            raise KeyboardInterrupt

    def load(*_, **__):
        Interrupted()
        for _ in range(500):
            time.sleep(0.01)
        raise ValueError("the interrupt was lost")

    monkeypatch.setattr(sys.modules[bpe_nb.load.__module__], "load", load)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert "interrupted" in command("inspect model.json", status=130)[1]
    finally:
        signal.signal(signal.SIGINT, before)


@pytest.mark.long
def test_the_notebooks_that_choose_an_engine_pass_once_it_is_in_use():
    nbs = ROOT / "nbs"
    paths = [path for path in nbs.glob("internals/*/*.ipynb") if "backend_for" in path.read_text("utf-8")]
    assert paths
    subprocess.run([sys.executable, nbs / "_build.py", "--test-warm", *paths], check=True)


def test_after_compile_no_job_needs_numba(command, scratch):
    assert "ready in" in command("compile")[1]
    assert [job for job in KERNELS_OF_JOB if not is_on_disk(job)] == []
    code = """
import sys, bpe_nb
text = "low lower wïdest 12 <s>" * 500
open("a.txt", "w", encoding="utf-8").write(text)
for options in ({"pattern": [r"\\d", "o200k"], "special_tokens": ["<s>"]}, {"alphabet": "characters"}):
    tokenizer = bpe_nb.train_files("a.txt", 280, engine="compiled", **options)
    tokenizer.decode(tokenizer.pruned(text, tokenizer.vocab_size - 1).encode_ordinary(text, dropout=0.1))
bpe_nb.Tokenizer({0: b"a", 99_999: b"b"}, [], engine="compiled").encode("ab")
bpe_nb.classic.learn_codes(text, 3, engine="compiled").segment(text)
bpe_nb.classic.train(text, 3, engine="compiled").encode(text)
print("numba" in sys.modules)
"""
    assert python(code).stdout == "False\n"


def test_small_calls_compile_once_they_add_up_to_a_large_job(tmp_path):
    code = """
import bpe_nb
tokenizer = bpe_nb.Tokenizer({0: b"a", 1: b"b"}, [])
for _ in range(100):
    assert tokenizer.decode([0, 1] * 20_000) == "ab" * 20_000
switch = tokenizer._decoder.switch
switch.chooser.join()
tokenizer.decode([0])
switch.chooser.join()
print(type(switch.final).__name__)
"""
    done = python(code, NUMBA_CACHE_DIR=tmp_path)
    assert (done.stdout, done.stderr.count("\n")) == ("CompiledDecoder\n", 1)
    assert "compiling the kernels" in done.stderr


def test_small_calls_go_on_while_another_thread_starts_the_engine():
    can_start = threading.Event()

    def make(backend):
        assert backend is Plain or can_start.wait(600)
        return backend

    switch = Switch("auto", "decode", make)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(switch.after, [100_000] * 40)) == {Plain}
    can_start.set()
    switch.chooser.join()
    switch.after(1)
    switch.chooser.join()
    assert switch.after(1).__name__ == "Compiled"


def test_an_error_in_starting_the_engine_reaches_the_caller(capfd):
    def make(backend):
        if backend is not Plain:
            raise MemoryError
        return backend

    switch = Switch("auto", "decode", make)
    switch.n_bytes = switch.work = WORTH_COMPILING
    assert switch.after(1) is Plain
    switch.chooser.join()
    with pytest.raises(MemoryError):
        switch.after(1)
    assert capfd.readouterr().err == ""


def test_small_calls_hear_of_an_obstacle_at_their_own_line():
    code = """
import bpe_nb
tokenizer = bpe_nb.Tokenizer({0: b"a"}, [])
for _ in range(40):
    tokenizer.decode([0] * 100_000)
"""
    warnings = python(code, NUMBA_DISABLE_JIT=1).stderr
    assert (
        warnings.startswith("<string>:5: UserWarning: NUMBA_DISABLE_JIT") and warnings.count("Warning") == 1
    )


@posix_only
def test_a_fork_while_llvm_is_locked():
    code = """
import os, signal, threading, time, bpe_nb, llvmlite.binding as llvm

def check_slowly():
    with llvm.ffi.lib._lock:
        is_locked.set()
        time.sleep(0.5)

real, llvm.check_jit_execution, is_locked = llvm.check_jit_execution, check_slowly, threading.Event()
tokenizer = bpe_nb.Tokenizer({0: b"a"}, [], engine="compiled")
threading.Thread(target=bpe_nb._engine.backends.why_not_compiled).start()
is_locked.wait()
llvm.check_jit_execution = real
if os.fork() == 0:
    signal.alarm(120)
    os.write(1, tokenizer.decode_bytes([0]))
    os._exit(0)
os.wait()
"""
    assert python(code).stdout == "a"


def test_calls_from_a_second_thread_start_the_engine():
    prepare(["encode"])
    code = """
import threading, bpe_nb
tokenizer = bpe_nb.Tokenizer({0: b"a", 1: b"aa"}, [(b"a", b"a")])
switch = tokenizer._encoder.switch
tokenizer.encode("aaa")
assert switch.chooser is None
second = threading.Thread(target=tokenizer.encode, args=["aaa"])
second.start()
second.join()
switch.chooser.join()
print(type(switch.final).__name__, tokenizer.encode("aaa"))
"""
    assert python(code).stdout == "CompiledEncoder [1, 0]\n"


def test_a_job_of_many_blocks_does_not_list_the_cache_for_each(monkeypatch):
    tokenizer = bpe_nb.train("low lower lowest", 260, engine="compiled")
    monkeypatch.setattr("bpe_nb._jobs.tally.TALLY_BYTES", 20)
    listings = []
    monkeypatch.setattr("bpe_nb._engine.kernel_names.built_in_names", lambda: listings.append(1) or ())
    bpe_nb.compression_curve(tokenizer, ["low lower"] * 50)
    bpe_nb.train("low lower lowest", 260, engine="compiled")
    assert listings == []


def test_machine_code_does_not_depend_on_the_processor_that_compiled_it(tmp_path):
    "On an Arm server with SVE, code that was optimized for the host cannot be emitted at all."
    code = """
import hashlib, numpy as np
from bpe_nb._engine.kernels import helper
from bpe_nb._engine.linking import _entry_to, jit, object_code

@helper
def total(values):
    n = 0
    for value in values:
        n += value
    return n

entry = _entry_to(jit(lambda values: total(values)), (np.zeros(9, np.int32),))
print(hashlib.sha256(object_code(entry)).hexdigest())
"""
    on_host = python(code, NUMBA_BOUNDSCHECK=0)
    on_generic = python(code, NUMBA_BOUNDSCHECK=0, NUMBA_CPU_NAME="generic")
    assert on_host.stdout == on_generic.stdout


@linux_only
@pytest.mark.parametrize("before", ["", "bpe_nb.train('ab', 257, engine='compiled')"])
def test_a_process_that_may_not_make_machine_code_runs_the_plain_engine(before):
    code = f"""
import ctypes, bpe_nb
{before}
PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
if ctypes.CDLL(None).prctl(PR_SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0) == 0:
    tokenizer = bpe_nb.train(text := "low lower " * 20_000, 260, engine="compiled")
    print(tokenizer.decode(tokenizer.encode(text)) == text)
"""
    done = python(code)
    if not done.stdout:
        pytest.skip("this system has no PR_SET_MDWE")
    assert done.stdout == "True\n" and "the plain engine runs" in done.stderr
