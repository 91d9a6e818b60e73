"""Timing the library beside its peers.

make bench CORPORA="prose.txt code.txt"

This installs the peers in an environment of their own, times every job on your files, and writes the
figures that the speed chapter charts. Without files it uses the source of Python's standard library. It
downloads GPT-2's vocabulary, runs on Linux and macOS, and wants a machine that is otherwise idle. It is no
part of the tests: a timing cannot pass or fail.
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
import sysconfig
import time
import warnings
from collections.abc import Iterator
from importlib import import_module, metadata, util
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import click
import contestants

from bpe_nb._basics.running import resolve_workers
from bpe_nb._basics.writing import atomic_write


# Each run is a new process, so that its peak memory is its own. It first does the job on a few megabytes of
# nonsense. That leaves every library's start-up out of the time, and puts nothing useful in any cache of
# words. Start-up is measured apart, below.
def run_here(job: str, who: str, corpus: str, folder: str, options: dict[str, Any]) -> None:
    "Do one job in this process, and print its seconds, peak MiB and result."
    import resource

    warnings.simplefilter("ignore")
    prepare = getattr(contestants, job)
    if who not in ("obvious", "plain"):
        prepare(who, Path(folder, "warm-up.txt"), Path(folder), **options)()
    work = prepare(who, Path(corpus), Path(folder), **options)
    start = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)
    print(json.dumps([seconds, peak, result]))


HERE = {"PYTHONPATH": str(Path(__file__).resolve().parent)}


def _python(code: str, **variables: str) -> str:
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | HERE | variables
    )
    if done.returncode:
        raise click.ClickException(f"a run failed:\n{done.stderr}")
    return done.stdout


# A *contest* is one job on one corpus. Its entrants take turns, so that a slow spell of the machine falls on
# them all, and each one's median counts. A peer that is not installed is left out. Entrants with the same
# options must agree on the result.
class Contest(NamedTuple):
    name: str
    job: str
    corpus: Path
    entrants: dict[str, tuple[str, dict[str, Any]]]  # label -> who, options


def run_contest(contest: Contest, folder: Path, n_runs: int) -> Iterator[dict[str, Any]]:
    present = [
        label
        for label, (who, _) in contest.entrants.items()
        if who in ("obvious", "plain") or util.find_spec(who)
    ]
    runs: dict[str, list[list[float]]] = {label: [] for label in present}
    for label in present * n_runs:
        if sum(seconds for seconds, _, _ in runs[label]) < 60:  # one run of a slow entrant tells enough
            who, options = contest.entrants[label]
            arguments = contest.job, who, str(contest.corpus), str(folder), options
            printed = _python(f"from benchmark import run_here; run_here{arguments!r}")
            runs[label].append(json.loads(printed.splitlines()[-1]))
    agreed: dict[str, float] = {}
    for label, rows in runs.items():
        seconds, peak, result = map(statistics.median, zip(*rows))
        if agreed.setdefault(repr(contest.entrants[label][1]), result) != result:
            raise click.ClickException(
                f"in {contest.name!r} on {contest.corpus.name}, {label} disagrees with the others"
            )
        figures = {"seconds": round(seconds, 4), "peak_mib": round(peak), "runs": len(rows)}
        yield {
            "contest": contest.name,
            "corpus": contest.corpus.stem,
            "mb": contest.corpus.stat().st_size / 1e6,
            "who": label,
        } | figures


# Every corpus gets the two main contests, training and encoding. The smaller questions are asked of the first
# corpus only, and some of a sample of it. A contest sets either several libraries against each other, or our
# own against itself with one option varied. These three helpers cut the samples and list the entrants for
# each sort.
def _sample(corpus: Path, n_characters: int, out: Path) -> Path:
    with open(corpus, encoding="utf-8", newline="") as file:
        out.write_bytes(file.read(n_characters).encode())
    return out


def _among(*names: str, **options: Any) -> dict[str, tuple[str, dict[str, Any]]]:
    return {name: (name, options) for name in names}


def _varying(option: str, *values: Any) -> dict[str, tuple[str, dict[str, Any]]]:
    return {str(value): ("bpe_nb", {option: value}) for value in values}


# The *ladder* is the one contest that the obvious loop finishes: a small sample and a small vocabulary, done
# by every trainer from the first in the book to the fastest peer. For classic BPE we first reduce all white
# space within a line to single spaces, because subword-nmt learns slightly wrong merges from words with
# tabs in them, and the two would then not be doing the same work.
def programme(corpora: list[Path], folder: Path) -> Iterator[Contest]:
    for corpus in corpora:
        yield Contest("train", "train", corpus, _among("bpe_nb", "gigatoken", "rustbpe"))
        yield Contest("encode", "encode", corpus, _among("bpe_nb", "gigatoken", "tokenizers", "tiktoken"))
    first = corpora[0]
    small = _sample(first, 2_000_000, folder / f"start of {first.name}")
    yield Contest(
        "ladder", "train", small, _among("obvious", "plain", "rustbpe", "gigatoken", "bpe_nb", size=1000)
    )
    for job in ("count", "encode"):
        yield Contest(
            f"{job} by pattern", job, first, _varying("pattern", "gpt2", "cl100k", "o200k", "llama3", "qwen")
        )
        for corpus in corpora:
            yield Contest(f"{job} by workers", job, corpus, _varying("workers", 1, 2))
    for call in ("encode_line", "encode_batch", "decode", "decode_line"):
        yield Contest(call, "calls", first, _among("bpe_nb", "tiktoken", call=call))
    yield Contest("train by size", "train", first, _varying("size", 32_000, 256_000))
    spaced = folder / f"50 MB of {first.name}"
    lines = _sample(first, 50_000_000, spaced).read_text(encoding="utf-8").split("\n")
    spaced.write_bytes("".join(" ".join(line.split()) + "\n" for line in lines).encode())
    for job in ("learn_classic", "segment_classic"):
        yield Contest(job, job, spaced, _among("bpe_nb", "subword_nmt"))


# We time whole processes: one that does nothing, one that imports what training and encoding need, and one
# that puts the whole compiled engine to a tiny job, first with an empty cache and then again. A figure
# means little without the machine and the versions behind it, so those are recorded beside the times.
def start_up(folder: Path) -> dict[str, float]:
    job = (
        "import bpe_nb as b; s = 'é ab' * 9999; t = b.train(s, 258, engine='compiled'); t.decode(t.encode(s))"
    )
    steps = {
        "python": "",
        "import": "from bpe_nb import Tokenizer, train, load",
        "compile": job,
        "cached": job,
    }
    seconds = {}
    for name, code in steps.items():
        start = time.perf_counter()
        _python(code, NUMBA_CACHE_DIR=str(folder / "kernels"))
        seconds[name] = round(time.perf_counter() - start, 3)
    return seconds


def machine() -> dict[str, Any]:
    listing = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", listing.read_text()) if listing.exists() else None
    packages = ("bpe_nb", "numba", "numpy", "gigatoken", "rustbpe", "tiktoken", "tokenizers", "subword_nmt")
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
def _standard_library(out: Path) -> Path:
    root = Path(sysconfig.get_path("stdlib"))
    sources = [path for path in sorted(root.rglob("*.py")) if "site-packages" not in path.parts]
    out.write_bytes(contestants.END.join(path.read_text("utf-8", "replace") for path in sources).encode())
    return out


@click.command()
@click.argument("corpora", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--out", required=True, type=click.Path(dir_okay=False), help="Where to write the figures, as JSON."
)
@click.option("--runs", default=3, type=click.IntRange(1), show_default=True, help="Runs for each median.")
@click.option("--only", default="", help="Rerun only the contests whose name holds this text.")
def benchmark(corpora: tuple[Path, ...], out: str, runs: int, only: str) -> None:
    "Time bpe_nb and the installed peers on CORPORA: UTF-8 files with <|endoftext|> between documents."
    with TemporaryDirectory() as name, atomic_write(out) as file:
        folder, rng, rows = Path(name), random.Random(0), []
        shutil.copy(
            import_module("huggingface_hub").hf_hub_download("openai-community/gpt2", "tokenizer.json"),
            folder,
        )
        words = ["".join(rng.choices("zqjxé", k=rng.randint(3, 9))) for _ in range(500)]
        lines = (
            " ".join(rng.choices(words, k=8)) + ("\n" if i % 50 else contestants.END) for i in range(70_000)
        )
        (folder / "warm-up.txt").write_bytes("".join(lines).encode())
        results = machine() | {"start_up": start_up(folder)}
        for contest in programme(list(corpora) or [_standard_library(folder / "stdlib.txt")], folder):
            for row in run_contest(contest, folder, runs) if only in contest.name else ():
                click.echo("{contest:18}{corpus:18}{who:12}{seconds:9.3f} s{peak_mib:7} MiB".format(**row))
                rows.append(row)
        if only and os.path.exists(out):
            rows += [row for row in json.loads(Path(out).read_bytes())["rows"] if only not in row["contest"]]
        file.write(json.dumps(results | {"rows": rows}, indent=1).encode() + b"\n")


if __name__ == "__main__":
    benchmark()
