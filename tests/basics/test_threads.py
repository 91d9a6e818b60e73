"""The ordered map: its order, its memory, its errors, and what it leaves behind."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from processes import linux_only, posix_only
from small import TOKENIZER

import bpe_nb
from bpe_nb._basics import threads
from bpe_nb._basics.threads import Background, Lane, ordered_map


@given(st.lists(st.integers(0, 9) | st.lists(st.integers(0, 9), max_size=30), max_size=30), st.integers(1, 8))
def test_results_come_in_the_order_of_the_items(items, workers):
    def slow(number):
        time.sleep(0.001 * (number == 9))
        return -number

    given_items = (Lane(iter(item)) if isinstance(item, list) else item for item in items)
    expected = [-number for item in items for number in (item if isinstance(item, list) else [item])]
    assert list(ordered_map(slow, given_items, workers)) == expected


def test_later_lanes_stop_when_their_results_fill_the_room(monkeypatch):
    monkeypatch.setattr(threads, "_AHEAD_BYTES", 1_000_000)
    later = count()

    def first():
        for _ in range(30):
            time.sleep(0.005)
            yield 0

    results = ordered_map(lambda _: bytes(500_000), [Lane(first()), Lane(later)], workers=2)
    assert len(list(islice(results, 29))) == 29
    results.close()
    assert 2 <= next(later) <= 8


def test_an_error_comes_after_the_results_before_it():
    def failing():
        yield from "12"
        raise OSError("the disk is gone")

    for items in (failing(), [Lane(failing()), "x"]):
        results = ordered_map(int, items, workers=3)
        assert [next(results), next(results)] == [1, 2]
        with pytest.raises(OSError, match="the disk is gone"):
            next(results)


def test_the_error_of_a_background_task_is_raised():
    with pytest.raises(ZeroDivisionError), Background() as background:
        background.do(lambda: 1 / 0)


@linux_only
@pytest.mark.parametrize("out", ["ids.bin", "tokens"])
def test_a_failed_job_lets_go_of_its_files_threads_and_ids_at_once(out, scratch, monkeypatch):
    rows = b'{"text": "%s"}\n' % (b"low lower " * 100) * 1500
    for name in "abc":
        Path(f"{name}.jsonl").write_bytes(rows + b"{\n" + rows)
    tokenizer = bpe_nb.load(TOKENIZER, engine="compiled")
    job = tokenizer.encode_file if out == "ids.bin" else tokenizer.encode_files
    made = []

    def encode(framing, block, real=bpe_nb._jobs.framing.Framing.encode):
        sides = real(framing, block)
        made.append(weakref.ref(sides[0][0]))
        return sides

    def held():
        try:
            job("*.jsonl", out, workers=2)
        except ValueError as error:
            assert "a.jsonl, line 1501" in str(error)
        for thread in [each for each in threading.enumerate() if each.name.startswith("bpe_nb")]:
            thread.join(timeout=30)
            assert not thread.is_alive()
        return len(os.listdir("/proc/self/fd"))

    monkeypatch.setattr("bpe_nb._jobs.framing.Framing.encode", encode)
    held()
    gc.collect()
    gc.disable()
    try:
        assert len(os.listdir("/proc/self/fd")) == held() == held()
        assert made and not any(isinstance(ids(), np.ndarray) for ids in made)
    finally:
        gc.enable()


@posix_only
@pytest.mark.parametrize("out", ["ids.bin", "tokens"])
def test_ctrl_c_stops_a_job_that_waits_on_a_silent_pipe(out, small_files):
    code = f"""
import signal
from bpe_nb._cli.main import main
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell turns it off for jobs in the background.
raise SystemExit(main("encode m.json -o {out}".split()))
"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as job:
        job.stdin.write(b"low lower " * 600_000)
        job.stdin.flush()
        time.sleep(0.5)  # Python misses a signal that comes between two reads of a buffered file.
        job.send_signal(signal.SIGINT)
        assert job.wait(timeout=20) == 130
    assert not Path("ids.bin").exists() and not Path("tokens/manifest.json").exists()
    assert not [*Path().rglob("*.partial")]
