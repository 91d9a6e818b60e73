"""An output and the files beside it change together, or not at all."""

import errno
import os
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest
from processes import posix_only, python
from small import TOKENIZER

from bpe_nb import Corpus
from bpe_nb._basics.writing import Outputs, is_stream

pytestmark = pytest.mark.usefixtures("scratch")
OLD, NEW = (
    Corpus.from_documents([f"{word} {n}" for n in range(size)]) for word, size in [("old", 40), ("new", 90)]
)
FOUR_FILES = {"layout": "megatron", "validation": 0.3}


def content(folder="."):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def alone(corpus, **options):
    "What the job leaves in an empty folder."
    Path("alone").mkdir()
    TOKENIZER.encode_file(corpus, "alone/ids.bin", **options)
    found = content("alone")
    for name in found:
        Path("alone", name).unlink()
    Path("alone").rmdir()
    return found


@pytest.mark.parametrize(
    "options", [{}, {"validation": 0.3}, {"layout": "megatron"}, {"layout": "llmc"}], ids=str
)
def test_no_companion_of_an_older_output_stays(options):
    TOKENIZER.encode_file(OLD, "ids.bin", **FOUR_FILES)
    assert len(content()) == 4
    TOKENIZER.encode_file(NEW, "ids.bin", **options)
    assert content() == alone(NEW, **options)


def test_files_that_only_have_such_names_stay():
    Path("ids.validation.txt").write_text("Some prose.")
    Path("ids.idx").write_text("Another program's index.")
    for _ in range(2):
        TOKENIZER.encode_file(OLD, "ids.txt")
        TOKENIZER.encode_file(OLD, "ids.bin")
    assert sorted(content()) == ["ids.bin", "ids.idx", "ids.txt", "ids.validation.txt"]


def test_companions_whose_output_is_gone_are_not_left_beside_a_new_one():
    TOKENIZER.encode_file(OLD, "ids.bin", **FOUR_FILES)
    Path("ids.bin").unlink()
    with pytest.raises(ValueError, match="would pass for the validation side"):
        TOKENIZER.encode_file(NEW, "ids.bin")
    Path("ids.validation.bin").unlink()
    TOKENIZER.encode_file(NEW, "ids.bin")
    assert content() == alone(NEW)


@pytest.mark.parametrize("call", ["fsync", "replace"])
@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")], ids=repr)
def test_a_fault_at_any_step_leaves_all_the_old_files(call, error, monkeypatch):
    TOKENIZER.encode_file(OLD, "ids.bin", **FOUR_FILES)
    before, real = content(), getattr(os, call)
    for n_steps in count():
        steps = count()

        def failing(*arguments, n_steps=n_steps, steps=steps):
            if next(steps) == n_steps:
                raise error
            return real(*arguments)

        monkeypatch.setattr(os, call, failing)
        try:
            TOKENIZER.encode_file(NEW, "ids.bin", **FOUR_FILES)
        except (KeyboardInterrupt, OSError) as caught:
            assert sorted(os.listdir()) == sorted(before) and content() == before
            assert isinstance(caught, KeyboardInterrupt) or caught.filename in before
        else:
            break
    monkeypatch.setattr(os, call, real)
    assert n_steps >= 4 and content() == alone(NEW, **FOUR_FILES)


@posix_only
def test_the_error_names_the_file_that_did_not_fit():
    TOKENIZER.save("m.json")
    TOKENIZER.encode_file(OLD, "ids.bin", layout="megatron")
    before = content()
    code = """
import bpe_nb, resource, signal
tokenizer = bpe_nb.load("m.json", engine="plain")
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
try:
    tokenizer.encode_file(bpe_nb.Corpus.from_documents(["a"] * 1000), "ids.bin", layout="megatron")
except OSError as error:
    print(error.filename)
"""
    assert python(code, PYTHONDONTWRITEBYTECODE=1).stdout == "ids.idx\n" and content() == before


def test_two_jobs_at_once_leave_the_files_of_one():
    either = [alone(corpus, **FOUR_FILES) for corpus in (OLD, NEW)]
    with ThreadPoolExecutor(2) as pool:
        for _ in range(20):
            list(pool.map(lambda corpus: TOKENIZER.encode_file(corpus, "ids.bin", **FOUR_FILES), (OLD, NEW)))
            assert content() in either


@posix_only
def test_private_files_stay_private_and_whole_while_jobs_replace_each_others():
    paths = [Path(name) for name in "abcd"]
    for path in paths:
        path.touch(0o600)

    def job(data):
        with Outputs() as outputs:
            for path in paths:
                outputs.open(path).write(data)
            assert not outputs.direct
            outputs.commit(durable=False)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(job, [b"%d" % number for number in range(400)]))
    assert {path.stat().st_mode & 0o777 for path in paths} == {0o600}
    assert len({path.read_bytes() for path in paths}) == 1


def test_a_file_that_another_job_moves_aside_is_not_taken_for_a_device(monkeypatch):
    def look_and_lose(path):
        status = real_stat(path)
        os.unlink(path)
        return status

    real_stat = os.stat
    Path("ids.bin").touch()
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", look_and_lose)
        assert not is_stream("ids.bin")
