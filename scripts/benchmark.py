"""Timing the library beside its peers.

make bench
make bench CORPORA="stdlib mine.txt"

This installs the peers in an environment of their own, fetches four corpora and six tokenizers, times every
job, and writes the figures that the speed chapter charts. It takes most of an hour, runs on Linux and macOS,
and wants a machine that is otherwise idle. It is no part of the tests: a timing cannot pass or fail.
"""

import json
import os
import platform
import random
import re
import shutil
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from importlib import metadata, util
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import click
import contestants
import materials

from bpe_nb._basics.threads import resolve_workers
from bpe_nb._basics.writing import atomic_write


# Each run is a new process, so that its peak memory is its own. It first does the job on a few megabytes of
# nonsense. That leaves every library's start-up out of the time, and puts nothing useful in any cache of
# words. Start-up is measured apart, below.
def run_here(job: str, who: str, corpus: Path, folder: Path, **options: Any) -> list[float]:
    "Do one job here. Returns its seconds, the calling thread's share of the CPU time, and its result."
    warnings.simplefilter("ignore")
    prepare = getattr(contestants, job)
    if who not in ("obvious", "plain") and job != "train_pieces":
        prepare(who, folder / "warm-up.txt", folder, **options)()
    elif who == "bpe_nb":
        contestants.train(who, folder / "warm-up.txt", folder)()
    work = prepare(who, corpus, folder, **options)
    start, all_threads, this_thread = time.perf_counter(), time.process_time(), time.thread_time()
    result = work()
    share = (time.thread_time() - this_thread) / (time.process_time() - all_threads)
    return [time.perf_counter() - start, share, result]


def _python(code: str, **variables: str) -> tuple[float, str]:
    "How long a process takes to run `code`, and what it prints."
    # From this folder, the process finds these scripts and the installed library, and not the checkout's.
    here, start = Path(__file__).resolve().parent, time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, cwd=here, env=os.environ | variables
    )
    if done.returncode:
        raise click.ClickException(f"a run failed: {done.stderr.decode().strip().splitlines()[-1:]}")
    return time.perf_counter() - start, done.stdout.decode()


# A *contest* is one job on one corpus. Its entrants take turns, so that a slow spell of the machine falls on
# them all, and each one's median counts. A whole script first runs once off the clock, so that what it keeps
# on disk counts, unless the contest is of first runs: then every run has an empty cache. A peer is left out
# if it is not installed, fails, or differs by over one part in 10,000 from the result of the first entrant
# with the same options.
class Contest(NamedTuple):
    name: str
    job: str
    corpus: Path
    entrants: dict[str, tuple[str, dict[str, Any]]]  # label -> who, options


def _run_once(contest: Contest, label: str, folder: Path) -> tuple[float, float, int, float]:
    "The seconds, the peak MiB, the result and the calling thread's share of one run."
    who, options = contest.entrants[label]
    arguments = f"{who!r}, Path({str(contest.corpus)!r}), Path({str(folder)!r}), **{options!r}"
    code = f"from benchmark import run_here; found = run_here({contest.job!r}, {arguments})"
    if contest.job == "script":
        code = f"from contestants import script; found = 0, 1, script({arguments})"
    if contest.job == "server":
        code = f"from contestants import server; longest, n = server({arguments}); found = longest, 1, n"
    with TemporaryDirectory() as empty:
        caches = ("XDG_CACHE_HOME", "NUMBA_CACHE_DIR") if contest.name.startswith("first") else ()
        code = f"from contestants import Path, peak_mib; {code}; print(*found, peak_mib())"
        whole, printed = _python(code, **dict.fromkeys(caches, empty))
    seconds, share, result, peak = printed.split()[-4:]
    return float(seconds) or whole, float(peak), int(result), float(share)


def run_contest(contest: Contest, folder: Path, n_runs: int) -> Iterator[dict[str, Any]]:
    runs: dict[str, list[tuple[float, float, int, float]]] = {
        label: []
        for label, (who, _) in contest.entrants.items()
        if who in ("obvious", "plain") or util.find_spec(who)
    }
    agreed: dict[str, int] = {}
    n_untimed = int(contest.job in ("script", "server", "shards", "shuffle"))
    for label in [*runs] * (n_untimed + n_runs):
        if label not in runs or sum(run[0] for run in runs[label]) > 10 * n_runs:
            continue
        if runs[label][n_untimed:] and runs[label][-1][0] > 3 * max(next(iter(runs.values()))[-1][0], 1):
            continue  # One run of a slow entrant tells enough.
        try:
            runs[label].append(run := _run_once(contest, label, folder))
            expected = agreed.setdefault(repr(contest.entrants[label][1]), run[2])
            if abs(run[2] - expected) > expected / 10_000:
                raise click.ClickException(f"its result is {run[2]:,}, not {expected:,}")
        except click.ClickException as error:
            if contest.entrants[label][0] == "bpe_nb":
                raise
            click.echo(f"{contest.name} on {contest.corpus.stem}: {label} is left out, since {error}")
            del runs[label]
    for label, rows in runs.items():
        seconds, peak, _, share = map(statistics.median, zip(*rows[n_untimed:]))
        figures = {"seconds": round(seconds, 4), "peak_mib": round(peak), "runs": len(rows) - n_untimed}
        figures["calling_share"] = round(share, 3)
        yield {
            "contest": contest.name,
            "corpus": contest.corpus.stem,
            "mb": sum(path.stat().st_size for path in [*contest.corpus.glob("*")] or [contest.corpus]) / 1e6,
            "who": label,
        } | figures


# Every corpus gets the two main contests, training and encoding. The smaller questions are asked of the first
# corpus only, and some of a sample of it. A contest sets either several libraries against each other, or our
# own against itself with one option varied. These three helpers cut the samples and list the entrants for
# each sort.
def _sample(corpus: Path, n_bytes: int, out: Path) -> Path:
    with open(corpus, "rb") as file:
        out.write_bytes(file.read(n_bytes).decode(errors="ignore").encode())
    return out


def _among(*names: str, **options: Any) -> dict[str, tuple[str, dict[str, Any]]]:
    return {name: (name, options) for name in names}


def _varying(option: str, *values: Any) -> dict[str, tuple[str, dict[str, Any]]]:
    return {str(value): ("bpe_nb", {option: value}) for value in values}


# The *ladder* is the one contest that the obvious loop finishes: a small sample and a small vocabulary, done
# by every trainer from the first in the book to the fastest peer. For classic BPE we first reduce all white
# space within a line to single spaces, because subword-nmt learns slightly wrong merges from words with
# tabs in them, and the two would then not be doing the same work.
ENCODERS = {
    ".json": ("bpe_nb", "gigatoken", "tokenizers", "fastokens", "snaptokens", "tokie"),
    ".tiktoken": ("bpe_nb", "gigatoken", "tiktoken"),
    ".model": ("bpe_nb", "gigatoken", "sentencepiece"),
}


def programme(corpora: list[Path], folder: Path) -> Iterator[Contest]:
    models, first = materials.fetch_models(folder), corpora[0]
    encoders = {name: _among(*ENCODERS[Path(file).suffix], model=file) for name, file in models.items()}
    for corpus in corpora:
        yield Contest("train GPT-2", "train", corpus, _among("bpe_nb", "gigatoken", "gigabpe", "rustbpe"))
        yield Contest("encode GPT-2", "encode", corpus, encoders["GPT-2"])
        for job in ("count", "encode"):
            yield Contest(f"{job} by workers", job, corpus, _varying("workers", 1, 2))
        part = _sample(corpus, 100_000_000, folder / f"{corpus.stem}.txt")
        yield Contest(
            "train nanochat", "train", part, _among("bpe_nb", "rustbpe", pattern=contestants.NANOCHAT)
        )
        for name in list(models)[1:]:
            yield Contest(f"encode {name}", "encode", part, encoders[name])
    for label, n_bytes in {"1 kB": 10**3, "1 MB": 10**6, "10 MB": 10**7}.items():
        part = _sample(first, n_bytes, folder / f"{label}.txt")
        for name in ("GPT-2", "o200k"):
            yield Contest(f"script {name}", "script", part, encoders[name])
    for name, label in {"GPT-2": "10 MB", "o200k": "1 kB"}.items():
        yield Contest(f"first {name}", "script", folder / f"{label}.txt", encoders[name])
    for name in ("GPT-2", "o200k"):
        yield Contest(f"server {name}", "server", folder / "10 MB.txt", encoders[name])
    for form in ("txt", "jsonl", "jsonl.gz", "parquet"):
        yield Contest(f"shards {form}", "shards", first, _among("bpe_nb", "gigatoken", form=form))
    entrants = _among("bpe_nb", "gigatoken", form="jsonl", model=models["o200k"])
    yield Contest("shards jsonl-o200k", "shards", first, entrants)
    small = _sample(first, 2_000_000, folder / f"start of {first.name}")
    ladder = _among("bpe_nb", "gigatoken", "rustbpe", "plain", "obvious", size=1000)
    yield Contest("ladder", "train", small, ladder)
    part = _sample(first, 20_000_000, folder / f"20 MB of {first.name}")
    yield Contest("train_pieces", "train_pieces", part, _among("bpe_nb", "sentencepiece"))
    callers = "bpe_nb", "gigatoken", "tokenizers", "snaptokens", "tiktoken"
    for call in ("encode_line", "encode_document", "encode_batch", "decode", "decode_line"):
        yield Contest(call, "calls", first, _among(*callers, call=call))
    padded = {"padding": True, "truncation": True, "max_length": 512}
    for name in ("GPT-2", "SmolLM2", "Mistral") if util.find_spec("transformers") else ():
        for label, options in {name: {}, f"{name}-padded": padded}.items():
            entrants = _among("bpe_nb", "transformers", model=models[name], **options)
            yield Contest(f"transformers {label}", "under_transformers", first, entrants)
    for label, size in (
        {"SmolLM2": 500, "SmolLM2-short": 100}.items() if util.find_spec("transformers") else ()
    ):
        yield Contest(f"chats {label}", "chats", first, _among("bpe_nb", "transformers", mean_size=size))
    largest = max(corpora, key=lambda corpus: corpus.stat().st_size)
    yield Contest("shuffle", "shuffle", largest, _varying("step", "encode", "shuffle", "unique"))
    if shutil.which("apt-get"):
        six = materials.six_languages(folder)
        yield Contest("train_mix", "train_mix", six, _varying("merges", "ordinary", "fair"))
    yield Contest("train by size", "train", first, _varying("size", 32_000, 256_000))
    spaced = folder / f"50 MB of {first.name}"
    lines = _sample(first, 50_000_000, spaced).read_text(encoding="utf-8").split("\n")
    spaced.write_bytes("".join(" ".join(line.split()) + "\n" for line in lines).encode())
    for job in ("learn_classic", "segment_classic"):
        yield Contest(job, job, spaced, _among("bpe_nb", "subword_nmt"))


# A figure means little without the machine and the versions behind it, so those are recorded with the times.
def machine() -> dict[str, Any]:
    listing = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    peers = sorted(
        {"gigabpe", "rustbpe", "subword_nmt", "transformers"}.union(*ENCODERS.values()) - {"bpe_nb"}
    )
    packages = ("bpe_nb", "numba", "numpy", *peers)
    versions = {name: metadata.version(name) for name in packages if util.find_spec(name)}
    processor = f"{model[1] if model else platform.processor()} ({platform.machine()})"
    return {
        "processor": processor,
        "cores": resolve_workers(None),
        "versions": {"Python": platform.python_version()} | versions,
    }


# The warm-up text is made of 500 invented words, one letter of them outside ASCII so that every kernel gets
# loaded. Figures are printed as they come, and the file is written only when all are in, so a run that is
# interrupted leaves the earlier results as they were. With `--only`, the file's other contests are kept.
@click.command()
@click.argument("corpora", nargs=-1)
@click.option(
    "--out", required=True, type=click.Path(dir_okay=False), help="Where to write the figures, as JSON."
)
@click.option("--runs", default=5, type=click.IntRange(1), show_default=True, help="Runs for each median.")
@click.option("--only", default="", help="Rerun only the contests whose name matches this regex.")
def benchmark(corpora: tuple[str, ...], out: str, runs: int, only: str) -> None:
    """Time bpe_nb and the installed peers on CORPORA.

    Each is prose, multilingual, code or stdlib (by default all four), or a UTF-8 file with <|endoftext|>
    between its documents.
    """
    files = [materials.corpus_file(name).resolve() for name in corpora or materials.BENCHMARKED]
    with TemporaryDirectory() as name, atomic_write(out) as file:
        folder, rng, rows = Path(name), random.Random(0), []
        words = ["".join(rng.choices("zqjxé", k=rng.randint(3, 9))) for _ in range(500)]
        lines = (
            " ".join(rng.choices(words, k=8)) + ("\n" if i % 50 else contestants.END) for i in range(70_000)
        )
        (folder / "warm-up.txt").write_bytes("".join(lines).encode())
        _python("from bpe_nb._engine.backends import prepare; prepare()")
        for contest in programme(files, folder):
            for row in run_contest(contest, folder, runs) if re.search(only, contest.name) else ():
                click.echo("{contest:29}{corpus:18}{who:12}{seconds:9.3f} s{peak_mib:7} MiB".format(**row))
                rows.append(row)
        if only and os.path.exists(out):
            rows += [
                row
                for row in json.loads(Path(out).read_bytes())["rows"]
                if not re.search(only, row["contest"])
            ]
        results = machine() | {"rows": rows}
        file.write(json.dumps(results, indent=1).encode() + b"\n")


if __name__ == "__main__":
    benchmark()
