# Each target sets up what it needs in .venv, from the pinned versions.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
SUPERKMEANS_PYTHON ?= 3.13
VENV ?= .venv
PINS := .ci/pins.txt
BIN := $(VENV)/bin
# Wheels only, so that nothing is compiled, except for fastcluster, a benchmark peer. liac-arff is pure Python.
INSTALL := -m pip install -q --only-binary :all: --no-binary liac-arff,fastcluster
PRINT_VERSION := -c 'import sys; print(*sys.version_info[:2], sep=".")'
# benchmark.yaml downloads its data, and these targets need no network.
CONFIGS := $(filter-out configs/benchmark.yaml,$(sort $(wildcard configs/*.yaml)))

.PHONY: reproduce check test lint docs bench pins clean
.PRECIOUS: $(VENV)/has-%

reproduce: $(VENV)/has-kmx
	$(BIN)/kmx run --fresh $(CONFIGS)

check: $(VENV)/has-kmx
	$(BIN)/kmx check $(CONFIGS)

test: $(VENV)/has-test
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Warnings are errors, so a broken link, anchor or docstring fails the build. Open build/docs/docs/index.html.
docs: $(VENV)/has-docs
	$(BIN)/sphinx-build -q -W -E -c docs . build/docs

# The two OpenBLAS settings would hold the peers to slower kernels.
# Lumbermark and kmedoids are copyleft, so they are measured but are no dependencies.
bench: $(VENV)/has-bench $(VENV)-superkmeans/has-superkmeans
	$(BIN)/python $(INSTALL) -c $(PINS) lumbermark kmedoids
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE KMX_SUPERKMEANS_PYTHON=$(VENV)-superkmeans/bin/python \
		$(BIN)/python -m benchmarks --write $(PARTS)

pins: $(VENV)/has-python
	$(BIN)/python $(INSTALL) uv
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --universal --python-version $(PYTHON_VERSION) --upgrade \
		--fork-strategy fewest --no-header --no-annotate -o $(PINS)

clean:
	rm -rf $(VENV) $(VENV)-superkmeans results/*/.kmx

# An environment of another Python version is recreated.
ifneq ($(shell $(BIN)/python $(PRINT_VERSION) 2>/dev/null),$(PYTHON_VERSION))
.PHONY: $(VENV)/has-python
endif

$(VENV)/has-python:
	@for python in "$(PYTHON)" python3 "$$(uv python find --system $(PYTHON_VERSION) 2>/dev/null)"; do \
		if [ "$$("$$python" $(PRINT_VERSION) 2>/dev/null)" = $(PYTHON_VERSION) ]; then \
			exec "$$python" -m venv $(if $(wildcard $(VENV)/pyvenv.cfg),--clear) $(VENV); \
		fi; \
	done; \
	echo "Python $(PYTHON_VERSION) was not found. Install it (uv python install $(PYTHON_VERSION), pyenv install" \
		"$(PYTHON_VERSION), or python.org/downloads), or give its path: make PYTHON=/path/to/python" >&2; \
	exit 1
	@touch $@

$(VENV)/has-kmx: pyproject.toml $(PINS) $(VENV)/has-python
	$(BIN)/python $(INSTALL) -c $(PINS) -e .
	$(BIN)/python -m compileall -q kmx
	@touch $@

$(VENV)/has-%: $(VENV)/has-kmx
	$(BIN)/python $(INSTALL) -c $(PINS) -e '.[$*]'
	@touch $@

# SuperKMeans has wheels up to Python 3.13. uv finds or downloads that interpreter; without it, the peer is skipped.
$(VENV)-superkmeans/has-superkmeans: | $(VENV)/has-python
	$(BIN)/python $(INSTALL) uv
	-$(BIN)/uv venv -q --clear --python $(SUPERKMEANS_PYTHON) $(@D) \
		&& $(BIN)/uv pip install -q --python $(@D) --only-binary :all: superkmeans numpy psutil && touch $@
