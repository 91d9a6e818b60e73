"""Counting and encoding on worker processes give the bytes of a local run, even if a worker is killed."""

import gzip
import json
import logging
import os
import random
import signal
import sys
import threading
import time
import warnings
from collections import Counter
from pathlib import Path

import pytest
from cutting import cut_small
from distributed import Client, LocalCluster, get_worker

import bpe_nb
from bpe_nb import Corpus, count_files
from bpe_nb._cli.main import main
from bpe_nb._jobs import cluster, counting, shards

rng = random.Random(0)
WORDS = ["".join(rng.choices("abcdé", k=rng.randint(1, 7))) for _ in range(500)]
DOCUMENTS = [" ".join(rng.choices(WORDS, k=rng.randint(0, 200))) + "<s>" for _ in range(160)]
COUNTING = {"special_tokens": ["<s>"], "engine": "plain"}
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}


@pytest.fixture(scope="module")
def client():
    with LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as local, Client(local) as client:
        yield client


@pytest.fixture(scope="module")
def tokenizer():
    return bpe_nb.train(DOCUMENTS, 300, **COUNTING)


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch, client):
    "Eight compressed files, and batches small enough that each job has many."
    client.wait_for_workers(2, timeout=60)
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    for i in range(8):
        rows = "".join(json.dumps({"text": text}) + "\n" for text in DOCUMENTS[20 * i : 20 * i + 20])
        Path(f"data/{i}.jsonl.gz").write_bytes(gzip.compress(rows.encode()))
    cut_small(monkeypatch, 5000, read_bytes=5000)
    monkeypatch.setattr(cluster._batches, "__defaults__", (10_000,))


def content(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def watch_tasks(monkeypatch, module, kill):
    "Record which functions `module` sends to workers. With `kill`, one worker dies just after doing a task."
    names, token = set(), Path("one kill").absolute()
    if kill:
        token.touch()

    def spy(client, function, shared, items):
        def fatal(shared, item):
            result = function(shared, item)
            try:
                token.unlink()
            except FileNotFoundError:
                return result
            os.kill(os.getpid(), signal.SIGKILL)

        names.add(function.__name__)
        return real(client, fatal, shared, items)

    real = cluster.cluster_map
    for each in (module, cluster):
        monkeypatch.setattr(each, "cluster_map", spy)
    return names, token


def blind(monkeypatch, client):
    "Make it seem that the workers have none of our files."
    monkeypatch.setattr(client, "run", lambda function, paths, **_: {"worker": [None] * len(paths)})


posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")


@posix_only
@pytest.mark.parametrize("task", ["_count_part", "_on_batch"])
def test_counts_are_those_of_a_local_run(client, monkeypatch, task):
    names, token = watch_tasks(monkeypatch, counting, kill=task == "_count_part")
    if task == "_on_batch":
        blind(monkeypatch, client)
    count_files("data", client=client, **COUNTING).save("there")
    count_files("data", **COUNTING).save("here")
    assert Path("there").read_bytes() == Path("here").read_bytes()
    assert names == {task} and not token.exists()


@posix_only
@pytest.mark.parametrize("task", ["_write_on_worker", "_on_batch"])
def test_shards_are_those_of_a_local_run(client, tokenizer, monkeypatch, task):
    names, token = watch_tasks(monkeypatch, shards, kill=True)
    if task == "_on_batch":
        blind(monkeypatch, client)
    options = {"shard_bytes": 8000, "end_of_document": "<s>", "suffix": ".npy"}
    assert len(tokenizer.encode_files("data", "there", client=client, **options)) == len(DOCUMENTS)
    tokenizer.encode_files("data", "here", **options)
    assert content("there") == content("here")
    assert names == {task} and not token.exists()


@pytest.mark.filterwarnings("ignore:dropped")
@pytest.mark.parametrize("options", [{"max_words": 200}, {"sample_bytes": 20_000, "seed": 3}])
def test_training_with_a_cap_or_a_sample(client, options):
    here = bpe_nb.train_files("data", 300, **COUNTING, **options)
    for corpus in ("data", Corpus.from_documents(iter(DOCUMENTS))):
        assert bpe_nb.train_files(corpus, 300, client=client, **COUNTING, **options).merges == here.merges


def test_bad_rows_on_workers_are_named_or_counted(client, tokenizer):
    for name in ("data/3a.jsonl", "data/8.jsonl"):
        Path(name).write_text('{"text": "a"}\n{"body": "b"}\n')
    for job in (
        lambda **options: count_files("data", client=client, **COUNTING, **options),
        lambda **options: tokenizer.encode_files(
            "data", "tokens", client=client, shard_bytes=8000, **options
        ),
    ):
        with pytest.raises(ValueError, match=r"3a\.jsonl, line 2: no field 'text'"):
            job()
        with pytest.warns(UserWarning, match="skipped 2 bad rows"):
            job(skip_bad_rows=True)


def test_only_a_few_tasks_are_out_at_once(client):
    pulled = []
    results = cluster.cluster_map(client, pow, 2, (pulled.append(n) or n for n in range(1000)))
    assert (next(results), len(pulled)) == (1, 5)
    results.close()


def test_the_command_line_takes_an_address(client):
    for where, options in [("here", []), ("there", ["--scheduler", client.scheduler.address])]:
        assert main(["train", "data", "--vocab-size", "280", "-o", f"{where}.json", *options]) == 0
        assert main(["encode", f"{where}.json", "data", "-o", where, "--shard-bytes", "8kB", *options]) == 0
    assert content("there") == content("here")


def test_an_adaptive_cluster_is_woken(monkeypatch):
    monkeypatch.setattr(cluster, "WAIT_SECONDS", 3)
    with LocalCluster(n_workers=0, processes=False, protocol="tcp", **LOOPBACK) as idle:
        idle.adapt(minimum=0, maximum=1, interval="50ms", wait_count=100)
        there = count_files("data", client=idle.scheduler_address, **COUNTING)
    assert there == count_files("data", **COUNTING)


@pytest.mark.parametrize("n_at_first", [0, 1])
def test_a_job_without_workers_says_so_and_goes_on_when_one_comes(monkeypatch, n_at_first):
    monkeypatch.setattr(cluster, "WAIT_SECONDS", 0.2)
    with LocalCluster(n_workers=n_at_first, processes=False, protocol="tcp", **LOOPBACK) as local:

        def documents():
            if not said:
                local.scale(0)
                while local.scheduler.workers:
                    time.sleep(0.01)
            yield from DOCUMENTS

        said, rescue = [], threading.Timer(20, local.scale, [1])
        rescue.start()
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = lambda message, *_: (
                "waiting for a worker" in str(message) and (said.append(message), local.scale(1))
            )
            counts = count_files(
                Corpus.from_documents(documents()), client=local.scheduler_address, **COUNTING
            )
        rescue.cancel()
    assert said and counts == count_files("data", **COUNTING)


def test_workers_are_of_no_use_on_a_cluster(client):
    with pytest.warns(UserWarning, match="`workers` has no effect"):
        count_files("data", client=client, workers=2, **COUNTING)


def test_each_worker_gets_an_even_share():
    def address(shared, item):
        time.sleep(0.02)
        return get_worker().address

    with Client(
        n_workers=8, threads_per_worker=1, processes=False, protocol="tcp", set_as_default=False, **LOOPBACK
    ) as many:
        shares = Counter(cluster.cluster_map(many, address, bytes(2_000_000), range(64)))
    assert len(shares) == 8 and min(shares.values()) >= 4


def test_a_closed_client_is_named(client, tokenizer):
    closed = Client(client.scheduler.address, set_as_default=False)
    closed.close()
    with pytest.raises(ValueError, match="client has been closed"):
        count_files("data", client=closed)
    with pytest.raises(ValueError, match="client has been closed"):
        tokenizer.encode_files("data", "tokens", client=closed)
    assert not Path("tokens").exists()


def test_a_cluster_that_cannot_work_is_an_error(monkeypatch):
    with pytest.raises(TypeError, match="Dask Client or a scheduler's address, not int"):
        count_files("data", client=8786)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[dask\]"'):
        count_files("data", client=object())
