"""A builtin never crashes or leaks, and where none can run the results are the same."""

import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest
from processes import posix_only, python

with_the_lock = pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="a free-threaded Python has no builtins of ours"
)
with_failing_allocators = pytest.mark.skipif(not find_spec("_testcapi"), reason="needs CPython's _testcapi")


@pytest.mark.parametrize(
    "trial",
    [
        "odd_texts_get_the_plain_answer",
        "odd_ids_get_the_plain_answer",
        "a_text_keeps_no_copy_of_its_bytes",
        "threads_get_their_own_ids",
        "python_may_exit_during_a_call",
        pytest.param("a_child_goes_on_after_a_fork", marks=posix_only),
        pytest.param("interrupts_leave_nothing_half_done", marks=posix_only),
        pytest.param("usual_calls_are_not_declined", marks=with_the_lock),
        pytest.param("references_and_memory_stay_flat", marks=with_the_lock),
        pytest.param("only_a_long_text_lets_other_threads_run", marks=with_the_lock),
        pytest.param("a_call_may_begin_inside_another", marks=with_the_lock),
        pytest.param("a_builtin_outlives_its_tokenizer", marks=with_the_lock),
        pytest.param("running_out_of_memory_is_an_error", marks=[with_the_lock, with_failing_allocators]),
    ],
)
def test_in_development_mode(trial, tmp_path):
    "Python then checks every block of memory that is freed, and that its lock is held for each."
    command = [sys.executable, "-X", "dev", Path(__file__).with_name("at_the_boundary.py"), trial]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert (done.returncode, done.stdout) == (0, "passed\n"), done.stderr


def test_without_the_global_lock_the_general_route_runs():
    code = """
import sysconfig, bpe_nb
sysconfig.get_config_vars()["Py_GIL_DISABLED"] = 1
tokenizer = bpe_nb.Tokenizer({0: b"a", 1: b"aa"}, [(b"a", b"a")], engine="compiled")
for _ in range(2):
    results = tokenizer.encode("aaa"), tokenizer.count("aaa"), tokenizer.encode_batch(["a", "aa"])
    print(*results, tokenizer.decode([1, 0]))
print(tokenizer._encoder.at_once("aaa", None, False), tokenizer._decoder.at_once([1]))
"""
    assert python(code).stdout == "[1, 0] 2 [[0], [1]] aaa\n" * 2 + "None None\n"
