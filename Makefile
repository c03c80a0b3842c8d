PYTHON ?= python3
VENV ?= .venv
WORKDIR ?= runs/demo
BIN := $(VENV)/bin

.PHONY: demo test test-all lint speed

demo: $(VENV)/.has-package
	$(BIN)/var-jax demo --workdir=$(WORKDIR)
	@echo "(var-jax is in $(BIN): first run 'source $(BIN)/activate'.)"

# Needs no download but packages. The comparisons with transformers run too once PyTorch is there: see test-all.
test: $(VENV)/.has-test
	$(BIN)/pytest -n 2 --dist=loadgroup $(ARGS)

# Adds PyTorch, the slow tests, a pretrained decoder from the hub and, if VAR_JAX_REFERENCE is set, the files in that folder.
test-all: $(VENV)/.has-test $(VENV)/.has-parity
	$(BIN)/pytest -n 2 --dist=loadgroup -m "not gpu$(if $(VAR_JAX_REFERENCE),, and not reference)" $(ARGS)

# mypy and import-linter read the package as it is installed, with configs/ and experiments/ inside it.
lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lint/var_jax && mkdir -p build/lint
	cp -r var_jax third_party pyproject.toml build/lint && cp -r configs experiments build/lint/var_jax
	cd build/lint && $(abspath $(BIN))/mypy var_jax third_party && $(abspath $(BIN))/lint-imports

# Beside TRL, which gets an environment of its own. `var-jax speed` alone downloads nothing.
speed: $(VENV)/.has-package .venv-trl/.has-trl
	$(BIN)/var-jax speed --minutes=60 --peer=".venv-trl/bin/python third_party/trl_step.py" $(ARGS)

.venv-trl/.has-trl: third_party/trl_requirements.txt
	$(PYTHON) -m venv .venv-trl
	.venv-trl/bin/pip install --quiet --requirement $<
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-package: setup.py | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: setup.py | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@ $(VENV)/.has-package
