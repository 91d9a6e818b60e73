"""Memory, open files and work follow the size of the job. Work is counted in steps, never timed."""

import sys

import numpy as np
import pytest
from pipelines import with_steps
from processes import linux_only, python

import bpe_nb
from bpe_nb import Tokenizer, samples
from bpe_nb._basics import pools

RESIDENT = """
import re, threading, bpe_nb
from bpe_nb import samples

def resident_mib():
    return int(re.search(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024

text = samples.prose()
model = bpe_nb.train(text[:20_000], 500, engine="plain")
bpe_nb.load(model, engine="compiled").encode("ready")
before = resident_mib()
"""


@linux_only
@pytest.mark.parametrize("n_bytes", [100, 600_000])
@pytest.mark.long
def test_two_hundred_small_tokenizers(n_bytes):
    code = f"""
import os; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
tokenizers = [bpe_nb.load(model, engine="compiled") for _ in range(200)]
assert len({{each.count((text * 9)[:{n_bytes}]) for each in tokenizers}}) == 1
print(resident_mib() - before)
"""
    # With this setting, glibc gives each large array fresh pages, which count only once they are written.
    assert int(python(RESIDENT + code, MALLOC_MMAP_THRESHOLD_="131072").stdout) < 300
    # Left to itself it may reuse old pages, so the idle workspaces can count in full, up to their cap.
    cap = 2 * pools.IDLE_BYTES_PER_CORE >> 20 if n_bytes > 100 else 0
    assert int(python(RESIDENT + code).stdout) < 300 + cap


@linux_only
def test_threads_that_each_encode_once_leave_little_behind():
    code = """
import os; os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
from bpe_nb._engine.encoder import Workspace
tokenizer, together = bpe_nb.load(model, engine="compiled"), threading.Barrier(64)
tokenizer.count(text)

def encode(*arguments, real=Workspace.encode):  # All 64 hold a workspace at the same moment.
    n_ids = real(*arguments)
    together.wait()
    return n_ids

Workspace.encode = encode
data = bytearray((text * 9)[:500_000].encode())  # which no builtin takes
threads = [threading.Thread(target=tokenizer.count, args=[data]) for _ in range(64)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print(resident_mib() - before)
"""
    assert int(python(RESIDENT + code).stdout) < 400


@linux_only
def test_eight_workers_encode_in_a_small_address_space(scratch):
    tokenizer = bpe_nb.train(samples.prose(), 500, engine="compiled")
    tokenizer.save("model.json")
    with open("a.txt", "w", encoding="utf-8") as file:
        file.write(samples.prose() * (30_000_000 // len(samples.prose())))
    n_ids = tokenizer.encode_file("a.txt", "expected.bin")
    code = """
import resource; resource.setrlimit(resource.RLIMIT_AS, (2_560_000 * 1024,) * 2)
from bpe_nb._cli.main import main
raise SystemExit(main("encode model.json a.txt -o ids.bin --workers 8".split()))
"""
    python(code, OPENBLAS_NUM_THREADS=2)
    assert len(np.fromfile("ids.bin", "<u2")) == n_ids


@pytest.mark.parametrize("options", [{}, {"alphabet": "characters"}, {"pattern": None}])
def test_a_growing_workspace_gives_the_plain_ids_at_every_size(options):
    plain = bpe_nb.train(samples.prose()[:20_000], 500, engine="plain", **options)
    compiled = bpe_nb.load(plain, engine="compiled")
    for size in (1021, 1022, 1023, 1024, 1025, 8191, 8192, 33_000, 10):
        for text in (samples.prose()[:size], "e" * size, "a b" + "the" * (size // 3), "</s>a" * (size // 5)):
            assert compiled.encode(text, ordinary=False) == plain.encode(text, ordinary=False), (
                size,
                text[:9],
            )
        fresh, word = bpe_nb.load(plain, engine="compiled"), "and " + "the" * size
        assert fresh.encode(word, dropout=0.3, seed=1) == plain.encode(word, dropout=0.3, seed=1)


def n_steps(work):
    "The number of lines of Python that `work` runs."
    steps = 0

    def trace(frame, event, _):
        nonlocal steps
        steps += 1
        return trace

    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(None)
    return steps


@pytest.mark.parametrize("rule", ["late", "lstrip", "rstrip", "single_word"])
def test_a_stream_costs_the_same_with_any_number_of_added_tokens(rule):
    def steps_with(n_tokens):
        names = [f"<t{number:05}>" for number in range(n_tokens)]
        model = bpe_nb.train("", 256 + n_tokens, special_tokens=names)._model
        tokenizer = Tokenizer._of(with_steps(model, **{rule: names}), "plain")
        lines = samples.prose()[:2000].splitlines(keepends=True)
        assert list(tokenizer.encode_iterable(lines)) == tokenizer.encode("".join(lines))
        return n_steps(lambda: list(tokenizer.encode_iterable(lines)))

    assert steps_with(1000) < 1.5 * steps_with(10)
