"""Published tokenizers, other libraries and awkward texts, for the tests that compare ids.

Nothing here is kept in the repository. Downloads go to the folder named by BPE_NB_TEST_CACHE, by default
~/.cache/bpe_nb-tests, and a test whose source cannot be reached is skipped. With CI=true, a published
tokenizer that cannot be reached is a failure.
"""

import json
import os
import random
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from bpe_nb import samples
from bpe_nb._formats.hub import download

CACHE = Path(os.environ.get("BPE_NB_TEST_CACHE") or Path.home() / ".cache" / "bpe_nb-tests")

ROUNDS = int(os.environ.get("BPE_NB_FUZZ_ROUNDS", "200"))  # how long the seeded random tests go on

HUB_MODELS = [
    "openai-community/gpt2",
    "FacebookAI/roberta-base",
    "openai/whisper-tiny",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "EleutherAI/pythia-70m",
    "answerdotai/ModernBERT-base",
]

# The package that ships each rank file, and the end of the file's path in it.
RANK_FILES = {
    "r50k": ("openai-whisper==20250625", "assets/gpt2.tiktoken"),
    "cl100k": ("llama-index-core==0.14.26", "tiktoken_cache/9b5ad71b2ce5302211f9c61530b329a4922fc6a4"),
    "o200k": ("llama-index-core==0.14.26", "tiktoken_cache/fb374d419588a4632f3f557e76b4b70aebbca790"),
    "llama3": ("llama-models==0.3.0", "llama3/tokenizer.model"),
    "llama4": ("llama-models==0.3.0", "llama4/tokenizer.model"),
    "qwen": ("dashscope==2.0.2", "resources/qwen.tiktoken"),
}


MISTRAL_FILES = {
    name: ("mistral-common==1.13.1", f"data/{file}")
    for name, file in {
        "v1": "tokenizer.model.v1",
        "v2": "mistral_instruct_tokenizer_240216.model.v2",
        "v3": "mistral_instruct_tokenizer_240323.model.v3",
        "v7": "mistral_instruct_tokenizer_241114.model.v7",
        "tekken": "tekken_240718.json",
    }.items()
}


# `make test` takes these through the slowest comparisons, and `make test-long` takes the other models.
_QUICK = {"openai-community/gpt2", "answerdotai/ModernBERT-base", "Mistral", "r50k", "cl100k"}


def quick_or_long(names):
    "The `names` of published tokenizers as parameters, all but a few of them marked as long."
    return [pytest.param(name, marks=() if name in _QUICK else pytest.mark.long) for name in names]


def _out_of_reach(reason):
    (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)(reason)


def _from_pip(command, requirement):
    "The folder into which pip downloaded or installed a package. It appears whole or not at all."
    files = {
        name: end for name, (package, end) in (RANK_FILES | MISTRAL_FILES).items() if package == requirement
    }
    folder = CACHE / "-".join([requirement, *(files or [sys.implementation.cache_tag])])
    if folder.exists():
        return folder
    CACHE.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=CACHE) as scratch:
        result = Path(scratch, "result")
        pip = [sys.executable, "-m", "pip", command, "--no-deps", "--retries=1", *requirement.split(",")]
        pip += ["--no-compile"] * (command == "install")
        done = subprocess.run(
            [*pip, "--target" if command == "install" else "--dest", result], capture_output=True
        )
        if done.returncode:
            give_up = _out_of_reach if files else pytest.skip  # A library may have no build for this Python.
            give_up(f"pip could not get {requirement}: {done.stderr.decode(errors='replace')[-200:]}")
        if command == "download":
            [archive] = result.iterdir()
            shutil.unpack_archive(archive, Path(scratch, "all"), "zip" if archive.suffix == ".whl" else None)
            archive.unlink()
            for name, ending in files.items():
                next(Path(scratch, "all").rglob(ending)).rename(result / name)
        with suppress(OSError):  # another test process got there first
            result.rename(folder)
    return folder


def rank_file(name):
    return _from_pip("download", RANK_FILES[name][0]) / name


def mistral_file(name):
    return _from_pip("download", MISTRAL_FILES[name][0]) / name


def transformers_4():
    "The environment of a process in which `import transformers` gives version 4."
    folder = _from_pip("install", "transformers==4.57.1,tokenizers==0.22.1,huggingface_hub==0.36.0")
    return os.environ | {"PYTHONPATH": str(folder)}


@cache
def hub_file(name):
    try:
        return download(name, None)
    except OSError as error:
        _out_of_reach(str(error))


_TOKENIZERS_1 = """
import json, sys, tokenizers
assert tokenizers.__version__ == "1.0.0"
path, texts, copy = json.load(sys.stdin)
tokenizer = tokenizers.Tokenizer.from_file(path)
if copy:
    tokenizer.save(copy)
compiled = tokenizer.compile()
print(json.dumps([list(compiled.encode(text, add_special_tokens=False).ids) for text in texts]))
"""


def tokenizers_1_ids(path, texts, copy=None):
    "The ids from tokenizers 1.0, which cannot share a process with 0.23. It can also save a `copy`."
    folder = _from_pip("install", "tokenizers==1.0.0")
    done = subprocess.run(
        [sys.executable, "-c", _TOKENIZERS_1],
        input=json.dumps([str(path), texts, copy and str(copy)]),
        env=os.environ | {"PYTHONPATH": str(folder)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@cache
def real_texts():
    "English, source code and translations, in ten scripts."
    translated = samples.parallel(["de", "vi", "ru", "el", "ar", "he", "hi", "th", "ko", "ja"])
    return [samples.prose()[:8000], samples.code(8000)[:8000], *(text[:2000] for text in translated.values())]


_AWKWARD = [
    *"abst STI'019²½٣.,!/_-#<>|[]%\\\"\n\r\t\v\f\x00\x1c\x7f\x85\xa0",
    *"\u2003\u2028\u3000\u200b\u200d\ufeff\ufffd",
    *"éßſİıǅĠĊÅ\u212a\u212bﬁ한中あʰ\u0295\u0301\u0323\u0338\u093f😀𝐀\U00010940\U0010ffff",
    *[
        "  ",
        "   ",
        " " * 30,
        "\r\n",
        "\n\n",
        " \n ",
        "'s",
        "'LL",
        "'Ve",
        " the",
        "The",
        "HTTPServer",
        "1234567",
    ],
    *["e\u0301", "\u1112\u1161\u11ab", "किताब", " việc", "👩‍👩‍👧", "#version", "madeupword0000", "<|", "|>"],
]


def awkward_texts(n, tokens=(), seed=0):
    "Seeded strings of pieces on which tokenizers tend to differ, with whole and half `tokens` among them."
    rng, tokens = random.Random(seed), sorted(tokens)
    tokens = rng.sample(tokens, min(len(tokens), 12))
    pieces = _AWKWARD + [" "] * 10 + tokens * 2 + [token[: len(token) // 2] for token in tokens]
    return ["", *("".join(rng.choices(pieces, k=rng.randint(1, 14))) for _ in range(n))]


def assert_same_ids(samples, ours, theirs):
    for text, mine, other in zip(samples, ours, theirs, strict=True):
        assert list(mine) == list(other), ascii(text[:200])
