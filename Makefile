# Each target makes the environment that it needs. PYTHON chooses the interpreter.
PYTHON ?= python3
VENV ?= .venv
IN_VENV = PATH="$(abspath $(VENV))/bin:$$PATH"

# Without stored bytecode, each of the many test processes would compile its imports anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long test-lowest test-orders test-site notebooks lab docs bench study transformers

demo: .venv-demo/installed
	.venv-demo/bin/python scripts/demo.py

# The chapters run in pytest, which also checks their remarks. `make test-orders` runs them in nbdev_test.
# With bounds checks, the notebooks share pytest's compiled kernels. `make test-orders` runs them without.
# A guide is a recipe, so in the guides a warning is an error.
test: $(VENV)/installed
	$(IN_VENV) ruff check .
	$(IN_VENV) ruff format --check .
	$(IN_VENV) mypy
	$(IN_VENV) lint-imports --no-cache
	$(IN_VENV) python nbs/_build.py --check
	$(IN_VENV) MPLBACKEND=Agg NUMBA_BOUNDSCHECK=1 nbdev_test --path nbs/internals
	$(IN_VENV) MPLBACKEND=Agg NUMBA_BOUNDSCHECK=1 nbdev_test --path nbs/api.ipynb
	$(IN_VENV) MPLBACKEND=Agg NUMBA_BOUNDSCHECK=1 PYTHONWARNINGS=error::UserWarning nbdev_test --path nbs/guides
	$(IN_VENV) pytest -n auto --maxprocesses 4 --dist worksteal

# These would take `make test` past ten minutes on two cores.
test-long: $(VENV)/installed
	$(IN_VENV) pytest -m long -n auto --maxprocesses 4 --dist worksteal

# Every direct requirement at its lower bound. Those have wheels for the oldest Python, so set PYTHON to that.
# The cache lies inside the new environment, so it starts empty and the oldest Numba really compiles.
test-lowest: export NUMBA_CACHE_DIR = $(abspath .venv-lowest)/cache
test-lowest: settings.ini setup.py
	$(PYTHON) -m venv --clear .venv-lowest
	.venv-lowest/bin/python -m pip install --quiet --disable-pip-version-check uv
	.venv-lowest/bin/uv pip install --quiet --python .venv-lowest/bin/python --resolution lowest-direct \
		--reinstall-package setuptools --editable ".[dev]"
	PATH="$(abspath .venv-lowest)/bin:$$PATH" MPLBACKEND=Agg NUMBA_BOUNDSCHECK=1 nbdev_test
	.venv-lowest/bin/pytest -m 'not site' -n auto --maxprocesses 4 --dist worksteal

# No notebook may depend on which others ran before it in the same process.
test-orders: $(VENV)/installed
	$(IN_VENV) MPLBACKEND=Agg nbdev_test --n_workers 1
	$(IN_VENV) MPLBACKEND=Agg nbdev_test --n_workers 4
	$(IN_VENV) MPLBACKEND=Agg python nbs/_build.py --test-warm

test-site: docs
	$(VENV)/bin/uv pip install --quiet --python $(VENV)/bin/python "playwright>=1.40"
	$(IN_VENV) pytest -m site

notebooks: $(VENV)/installed
	$(IN_VENV) python nbs/_build.py $(ONLY)

lab: $(VENV)/installed
	$(IN_VENV) jupyter lab nbs/index.ipynb

# Without this check, nbdev would try to install Quarto with sudo.
docs: $(VENV)/installed
	@command -v quarto >/dev/null || { echo "make docs needs Quarto on the PATH: https://quarto.org"; exit 1; }
	$(IN_VENV) nbdev_readme
	$(IN_VENV) nbdev_docs
	$(IN_VENV) python nbs/_site.py

# The library is installed from a wheel, as users have it, with its kernels built in.
# transformers needs an older `tokenizers` than the one that we race, so it is timed in the other environment.
bench: .venv-bench/installed $(VENV)/installed
	.venv-bench/bin/python -m pip install --quiet --force-reinstall --no-deps .
	.venv-bench/bin/python scripts/benchmark.py $(CORPORA) --out nbs/internals/engine/speed.json
	$(VENV)/bin/python scripts/benchmark.py $(CORPORA) --only 'transformers|chats' \
		--out nbs/internals/engine/speed_transformers.json

study: $(VENV)/installed
	$(VENV)/bin/python scripts/study.py

# PyTorch is large and nothing else needs it, so it is no requirement. pip keeps any that is installed.
transformers: $(VENV)/installed
	$(VENV)/bin/python -m pip install --quiet --disable-pip-version-check "torch>=2.4"
	$(VENV)/bin/python scripts/train_transformers.py

# uv installs several times faster than pip, but does not read pip's settings, so pip is the fallback.
$(VENV)/installed: EXTRA = [dev]
.venv-bench/installed: EXTRA = [bench]
$(VENV)/installed .venv-demo/installed .venv-bench/installed: settings.ini setup.py
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check uv
	$(@D)/bin/uv pip install --quiet --python $(@D)/bin/python --editable ".$(EXTRA)" \
		|| $(@D)/bin/python -m pip install --quiet --editable ".$(EXTRA)"
	touch $@
