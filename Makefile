PYTHON ?= python3
SEED ?= 1
# The directory data/tau2/domains/retail of tau2-bench.
TAU_DATA ?= ../shared/data/tau2-retail
BIN := .venv/bin

.PHONY: demo test test-unit test-checker test-install lint bench faults agentdojo taubench generate lock

demo: .venv/installed
	$(BIN)/remit demo

test: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Needs neither Kafka nor PostgreSQL.
test-unit: .venv/installed
	$(BIN)/pytest --numprocesses 2 tests/unit

# Shows that the fault campaign's checker detects each disabled protection.
test-checker: .venv/installed
	$(BIN)/pytest --all-protections tests/integration/test_faults.py -k disabled_protection

# Installs the SDK and the whole product as users do. Needs a package index.
test-install: .venv/installed
	$(BIN)/pytest tests/install/check_distributions.py

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed
	$(BIN)/python -m benchmarks.compare

faults: .venv/installed
	$(BIN)/python -m tests.faults.campaign --seed $(SEED)

taubench: .venv/installed
	$(BIN)/python -m benchmarks.retail.replay $(TAU_DATA)

# AgentDojo brings some 300 MB of its own, so it gets an environment of its own.
agentdojo: .venv-agentdojo/installed
	.venv-agentdojo/bin/python -m benchmarks.dojo.replay

.venv-agentdojo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-agentdojo
	.venv-agentdojo/bin/pip install --quiet --editable . agentdojo==0.1.35
	touch $@

# Schemas, AsyncAPI, test vectors, the table of refusal codes and the SDK reference.
generate: .venv/installed
	$(BIN)/python -m remit_contracts.generate .
	$(BIN)/python -m remit._reference docs/sdk-reference.md

# Needs uv.
lock:
	uv pip compile pyproject.toml --extra dev --universal --upgrade --generate-hashes \
		--no-header --no-annotate --quiet --output-file requirements.lock

.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --require-hashes --no-deps -r requirements.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
