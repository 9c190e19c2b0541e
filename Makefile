PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PEERS := benchmarks/.peers
FUZZERS := drills/.fuzzers
LOWEST := .lowest
FUZZ_SECONDS ?= 120

.PHONY: demo test test-models drill fuzz lowest reference lint bench clean

demo: $(VENV)/.installed
	$(BIN)/pillion demo

test: $(VENV)/.dev tests/node/node_modules .tools
	$(BIN)/python -m compileall -q proxy
	$(BIN)/pytest -q -n 4 $(ARGS)

# Downloads three small models (4 GB) from Hugging Face, and runs them behind llama.cpp.
test-models: $(VENV)/.dev .tools
	$(BIN)/pytest -q tests/real_models/*.py $(ARGS)

# About 25 minutes; ONLY=--quick takes three, and ONLY=name runs one. Needs unshare, prlimit and POSTGRES_URL.
drill: $(VENV)/.dev
	$(BIN)/python -m compileall -q proxy
	$(BIN)/python -m drills $(ONLY)

# FUZZ_SECONDS for each parser, and then the direct routes.
fuzz: $(VENV)/.dev $(FUZZERS)/bin/schemathesis
	for target in target patterns events masking postgres git grpc forms; do \
		$(FUZZERS)/bin/python -m drills.fuzz.parsers $$target -max_total_time=$(FUZZ_SECONDS) -max_len=160 -len_control=0 -timeout=2 \
			-artifact_prefix=$(FUZZERS)/ || exit; done
	$(BIN)/python -m drills.fuzz.routes $(FUZZERS)/bin/schemathesis

# Installs the lowest versions that pyproject.toml admits, imports every module, and runs the demo.
lowest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST)/bin/python --resolution lowest-direct --editable ".[all]"
	$(LOWEST)/bin/python -c "import importlib, pkgutil, pillion; [importlib.import_module(each.name) \
		for each in pkgutil.walk_packages(pillion.__path__, 'pillion.') if not each.name.endswith('__main__')]"
	$(LOWEST)/bin/pillion demo >/dev/null

reference: $(VENV)/.dev
	$(BIN)/python -m tests.support.reference

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint Dockerfile

# Needs wrk, nginx, socat, squid and pgbouncer on the PATH, and Python 3.12 or later for mitmproxy. ONLY=name runs one benchmark.
bench: $(VENV)/.dev $(PEERS)/bin/mitmdump
	$(BIN)/python -m benchmarks $(ONLY)

clean:
	rm -rf $(VENV) $(PEERS) $(FUZZERS) $(LOWEST) .tools .models tests/node/node_modules

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check uv

$(VENV)/.installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[all,dev]"
	touch $@

tests/node/node_modules: tests/node/package-lock.json
	if command -v npm >/dev/null; then cd tests/node && npm ci --silent; fi

.tools:
	if command -v micromamba >/dev/null; then \
		micromamba create -qy -p $(CURDIR)/$@ -c conda-forge kubernetes-helm kustomize docker-compose \
		postgresql pgvector llama.cpp grpcurl seaweedfs kubernetes-server kubernetes-client etcd; fi

# Apart, since schemathesis holds one of Pillion's own dependencies to an older version.
$(FUZZERS)/bin/schemathesis: | $(BIN)/uv
	$(BIN)/uv venv --quiet --python $(BIN)/python $(FUZZERS)
	$(BIN)/uv pip install --quiet --python $(FUZZERS)/bin/python --editable . atheris schemathesis

PEER_PYTHON ?= $(firstword $(wildcard $(HOME)/.pyenv/versions/3.1[2-9]*/bin/python) >=3.12)

$(PEERS)/bin/mitmdump: | $(BIN)/uv
	$(BIN)/uv venv --quiet --python "$(PEER_PYTHON)" $(PEERS)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(PEERS)/bin/python "mitmproxy>=12,<13"
