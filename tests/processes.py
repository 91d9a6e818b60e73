"""Running a piece of code in a Python process of its own."""

import os
import subprocess
import sys

import pytest

DECODE = """
import bpe_nb
print(bpe_nb.Tokenizer({0: b"a", 1: b"b"}, [], engine="compiled").decode([0, 1] * 400)[:4])
"""

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork, signals, owners or limits")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, or limits the address space")


def python(code, cwd=None, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=cwd, env=environment, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr
    return done
