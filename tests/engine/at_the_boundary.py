"""Trials of the builtins. `test_boundary.py` runs each in a process of its own, where a crash is a failure.

python -X dev at_the_boundary.py TRIAL
"""

import gc
import os
import random
import signal
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import IntEnum

import numpy as np

import bpe_nb
from bpe_nb import Tokenizer, samples
from bpe_nb._engine.boundary import lister

PROSE = samples.prose()[:20_000] + "naïve кошка 猫 🐈\n" * 50
TRAINED = bpe_nb.train(PROSE[-6000:], 500, pattern="gpt2", engine="plain")
# Some ids are among the shared integers, some are beyond them, and there is a gap between.
VOCAB = {id_ + 70_000 * (id_ % 3 == 0): token for id_, token in TRAINED.vocab.items()}
PLAIN, COMPILED = (Tokenizer(VOCAB, TRAINED.merges, ["<s>"], engine=each) for each in ("plain", "compiled"))
TEXTS = [PROSE[-size - 7 * k :][:size] for k, size in enumerate([0, 1, 40, 999, 1000, 5000] * 5)]
EXPECTED = [PLAIN.encode(text) for text in TEXTS]


def outcome(function, *arguments, **options):
    try:
        return function(*arguments, **options)
    except (TypeError, ValueError) as error:
        return type(error), str(error)


def round_trips():
    for text, ids in zip(TEXTS, EXPECTED):
        assert COMPILED.encode(text) == ids
        assert COMPILED.count(text) == len(ids)
        assert COMPILED.decode(ids) == text
    assert COMPILED.encode_batch(TEXTS) == EXPECTED


def the_builtins():
    "The five, as a workspace and a decoder hold them."
    round_trips()
    for _ in range(2):  # The first call may enlarge the workspace, which then needs new builtins.
        COMPILED.encode(PROSE)
        COMPILED.count(PROSE)
    to_list, to_count = COMPILED._encoder.switch.final.idle[-1].builtins
    decoder = COMPILED._decoder.switch.final
    return to_list[None], to_count[False], decoder.list_to_text, decoder.list_to_bytes, lister(4)


def usual_calls_are_not_declined():
    encode, count, to_text, to_bytes, as_list = the_builtins()
    text, ids = TEXTS[3], EXPECTED[3]
    assert encode(text) == encode(text.encode()) == as_list(np.array(ids, np.uint32).tobytes()) == ids
    assert (count(text), to_text(ids), to_bytes(ids)) == (len(ids), text, text.encode())
    assert COMPILED._encoder.at_once(text, None, False) == ids
    assert COMPILED._decoder.at_once(ids) == text


class Shouting(str):
    def encode(self, *_):
        return self.upper().encode()


class Backwards(list):
    def __iter__(self):
        return reversed(self)


class Emptying:
    "An id that empties the list that it is in."

    def __init__(self, ids):
        self.ids = ids

    def __index__(self):
        self.ids.clear()
        return 97


def odd_texts_get_the_plain_answer():
    round_trips()
    wrong_types = [None, 7, 1.5, ["a"], {"a": 1}, str, np.array([97])]
    subclasses = [Shouting("ab"), np.str_("ab"), np.bytes_(b"ab"), bytearray(b"ab"), memoryview(b"ab")]
    broken = ["\ud83d", "a\udc80b", "\ud83d\ude00", "é" * 2000 + "\udfff", b"\xff\xe2\x82", "a\0b", "a<s>"]
    for text in [*wrong_types, *subclasses, *broken]:
        for ordinary in (None, False, True):
            expected = outcome(PLAIN.encode, text, ordinary=ordinary)
            assert outcome(COMPILED.encode, text, ordinary=ordinary) == expected, text
        assert outcome(COMPILED.count, text) == outcome(PLAIN.count, text), text
    round_trips()


def odd_ids_get_the_plain_answer():
    round_trips()
    out_of_range = [-1, -(2**63), 3, max(COMPILED.vocab) + 1, 2**32 + 97, 2**63 - 1, 2**64 + 97]
    others = [None, "a", 97.0, [97], True, np.uint16(97), IntEnum("Id", {"a": 97}).a, 200]
    lists = [[98, item, 98] for item in [*out_of_range, *others]]
    for ids in [*lists, [], Backwards([97, 98]), (97, 98), None, 97, "ab", b"ab", {97: 1}]:
        assert outcome(COMPILED.decode, ids) == outcome(PLAIN.decode, ids), ids
        assert outcome(COMPILED.decode_bytes, ids) == outcome(PLAIN.decode_bytes, ids), ids
    ids = [98] * 1000
    ids[1] = Emptying(ids)
    assert COMPILED.decode(ids).startswith("ba")


def a_text_keeps_no_copy_of_its_bytes():
    round_trips()
    text = "кошка " * 100 + str(os.getpid())
    size = sys.getsizeof(text)
    assert COMPILED.encode(text) == PLAIN.encode(text)
    assert sys.getsizeof(text) == size


def references_and_memory_stay_flat():
    COMPILED.encode(PROSE * 25)  # The cache now has its full size, so the workspace stays as it is.
    encode, count, to_text, to_bytes, as_list = the_builtins()
    text, ids = "the 猫 of", PLAIN.encode("the 猫 of")
    data = np.array(ids, np.uint32).tobytes()
    odd_texts = [text.encode(), "\ud83d", "a<s>", Shouting("a"), 1.5, "a" * 10**6]
    odd_ids = [[], [*ids, 3], [*ids, "a"], [2**70], [-1], (97,)]
    calls = [(function, each) for function in (encode, count) for each in [text, *odd_texts]]
    calls += [(function, each) for function in (to_text, to_bytes) for each in [ids, *odd_ids]]
    calls += [(as_list, data), (as_list, text)]
    assert 0 < sum(function(each) is None for function, each in calls) < len(calls)
    watched = [None, str, bytes, list, float, Shouting, text, ids, data, *odd_texts, *odd_ids, *encode(text)]

    def after(n_calls):
        for _ in range(n_calls // len(calls)):
            for function, each in calls:
                function(each)
        for _ in range(n_calls // 1000):
            outcome(COMPILED.encode, "a<s>")
            outcome(COMPILED.decode, odd_ids[1])
        gc.collect()
        return np.array([sys.getallocatedblocks(), *map(sys.getrefcount, watched)])

    before = after(10_000)
    growth = after(1_000_000) - before
    assert abs(growth).max() < 500, growth  # Even the rarest call was made a thousand times.


def running_out_of_memory_is_an_error():
    from _testcapi import remove_mem_hooks, set_nomemory

    encode, _, to_text, _, _ = the_builtins()
    text, ids = TEXTS[2], EXPECTED[2]
    for function, given, expected in [(encode, text, ids), (to_text, ids, text)]:
        found = []
        for n_allowed in range(40):
            result = MemoryError
            set_nomemory(n_allowed, n_allowed + 1)
            try:
                result = function(given)
            except MemoryError:
                pass
            finally:
                remove_mem_hooks()
            assert result in (expected, None, MemoryError)
            found.append(result)
        assert MemoryError in found and expected in found


def only_a_long_text_lets_other_threads_run():
    COMPILED.encode(PROSE * 20)
    encode, *_ = the_builtins()
    text, is_due, has_run = PROSE * 15, threading.Event(), []
    sys.setswitchinterval(1000)  # The other thread now runs only if we give up the lock.
    threading.Thread(target=lambda: has_run.append(is_due.wait())).start()
    is_due.set()
    assert all(encode("a line") for _ in range(10_000)) and not has_run
    assert any(encode(text) and has_run for _ in range(1000))


def threads_get_their_own_ids():
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(8) as pool:
        for done in [pool.submit(round_trips) for _ in range(60)]:
            done.result()


def a_call_may_begin_inside_another():
    "Making a list can start the garbage collector, and that can run any code."
    round_trips()
    inner = []
    gc.callbacks.append(lambda *_: inner.append(COMPILED.decode(COMPILED.encode("inner")) == "inner"))
    gc.set_threshold(1)
    kept = [COMPILED.encode(text) for text in TEXTS * 20]
    gc.callbacks.clear()
    assert kept == EXPECTED * 20 and inner and all(inner)


def a_builtin_outlives_its_tokenizer():
    global COMPILED
    encode, _, to_text, _, _ = the_builtins()
    del COMPILED
    gc.collect()
    litter = [np.full(size, -1) for size in range(0, 100_000, 1000)]
    assert litter and to_text(encode(TEXTS[3])) == TEXTS[3]


def keep_threads_busy():
    def work():
        while True:
            COMPILED.encode(PROSE)

    round_trips()
    for _ in range(4):
        threading.Thread(target=work, daemon=True).start()


def python_may_exit_during_a_call():
    keep_threads_busy()
    round_trips()


def a_child_goes_on_after_a_fork():
    warnings.filterwarnings("ignore", "This process .* is multi-threaded")
    keep_threads_busy()
    for _ in range(5):
        if os.fork() == 0:
            try:
                signal.alarm(60)
                round_trips()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.wait()[1] == 0


def interrupts_leave_nothing_half_done():
    round_trips()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    sys.unraisablehook = lambda _: None  # An interrupt is lost if it lands in a finalizer.
    rng = random.Random(0)
    for _ in range(300):
        with suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 3e-3))
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                for text, ids in zip(TEXTS, EXPECTED):
                    assert COMPILED.encode(text) == ids and COMPILED.decode(ids) == text
    round_trips()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print("passed")
