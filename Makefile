PYTHON ?= python3
BIN := .venv/bin
DATA ?= $(error set DATA to the folder of benchmark data; see "Measurements" in README.md)
# Tools for maintainers go into .venv; the product and its tests need none of them.
tools = test -x $(BIN)/pip || $(PYTHON) -m venv .venv; $(BIN)/pip install --quiet --disable-pip-version-check $(1)

.PHONY: help test demo live lint interop fuzz floor bench fit dist

help: ## list the targets
	@sed -n 's/^\([a-z]*\):.*## /\1\t/p' Makefile

test: ## run the tests; needs only Python
	$(PYTHON) -W error -m unittest

demo: ## run the command line against a loopback site; needs only Python
	@$(PYTHON) .ci/demo.py

live: ## one real search and its pages, with a verdict for a bug report; needs the internet
	@$(PYTHON) .ci/live.py $(WORDS)

lint: ## ruff on all code, strict mypy on the product
	@$(call tools,'ruff==0.17.*' 'mypy<3')
	$(BIN)/ruff check . .ci
	$(BIN)/ruff format --check . .ci
	$(BIN)/mypy

interop: ## talk to the server with the official MCP client
	@$(call tools,'mcp==2.*')
	$(BIN)/python .ci/interop.py

fuzz: ## mutate each parser's input for SECONDS (default 60)
	$(PYTHON) .ci/fuzz.py $(SECONDS)

floor: ## fail if quality on a sample of the benchmark data has fallen: DATA=folder
	$(PYTHON) .ci/floor.py "$(DATA)"

bench: ## quality and speed beside the peers: DATA=folder [PARTS="speed passages"]
	@$(call tools,trafilatura==2.4.0 onnxruntime 'tokenizers==1.*' huggingface_hub)
	$(BIN)/python .ci/bench.py "$(DATA)" $(PARTS)

fit: ## cross-validate both tables of weights, and rewrite them: DATA=folder
	@$(call tools,numpy scipy)
	$(BIN)/python .ci/fit_blocks.py "$(DATA)" --write
	$(BIN)/python .ci/fit_passages.py "$(DATA)" --write

dist: ## build the wheel into dist/
	@$(call tools,build)
	$(BIN)/python -m build --wheel
