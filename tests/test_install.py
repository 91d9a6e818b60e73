"""The package as a user gets it: built from the source distribution, and run outside the checkout."""

import os
import shutil
import subprocess
import sys
from configparser import ConfigParser
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

USE = """
import importlib, pkgutil, sys
sys.modules.update(dict.fromkeys("nbdev fastcore IPython dask distributed pyarrow tiktoken".split()))
import bpe_nb
for module in pkgutil.walk_packages(bpe_nb.__path__, "bpe_nb."):
    importlib.import_module(module.name)
assert all(getattr(bpe_nb, name).__doc__ for name in bpe_nb.__all__)
print(bpe_nb.__file__)
"""


def test_the_wheel_trains_encodes_and_draws(tmp_path):
    def run(*command, **options):
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "bpe_nb", source / "bpe_nb", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "settings.ini", "pyproject.toml", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", source)
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, *tmp_path.glob("dist/*.whl"))
    assert (site / "bpe_nb" / "py.typed").exists()
    assert not {"benchmark", "contestants", "demo"} & {path.stem for path in site.rglob("*.py")}

    installed = os.environ | {"PYTHONPATH": str(site)}
    assert run(sys.executable, "-c", USE, env=installed).startswith(str(site))
    command = (sys.executable, site / "bin" / "bpe-nb")
    run(*command, "train", source / "LICENSE", "--vocab-size", "300", "-o", "model.json", env=installed)
    ids = run(*command, "encode", "model.json", input="the Software", env=installed)
    assert len(ids.split()) < 6
    assert run(*command, "decode", "model.json", input=ids, env=installed) == "the Software"
    run(*command, "curve", source / "LICENSE", "--model", "model.json", "-o", "chart.png", env=installed)
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_every_requirement_has_a_lower_bound():
    (settings := ConfigParser(interpolation=None)).read(ROOT / "settings.ini", encoding="utf-8")
    lists = [
        value for key, value in settings["DEFAULT"].items() if key.startswith(("requirements", "extra_"))
    ]
    assert len(lists) > 5
    assert [each for each in " ".join(lists).split() if ">=" not in each and "==" not in each] == []
