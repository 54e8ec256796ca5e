# Needs Python 3.11 or later with its venv module or pip, and Go for buf. The tests need
# stepkeep on PATH.

PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv --quiet --system-certs
SOURCES := . $(wildcard ../../examples/python ../../examples/langgraph ../../examples/llm ../../bench/langgraph ../../bench/python ../conformance)

# Generated code needs a protobuf runtime at least as new as its protoc, so an old
# protoc keeps the package installable beside other libraries.
PROTOC := grpcio-tools==1.71.2

# Generates into a scratch directory, $$out, which goes when the recipe's line ends.
define generate-into-scratch
out=$$(mktemp -d) && trap 'rm -rf "$$out"' EXIT && \
(cd ../.. && go tool -modfile=tools/go.mod buf generate --template client/python/buf.gen.yaml --output "$$out")
endef

.PHONY: env generate lock test lint

env: .venv/installed

# Debian's Python cannot put pip in an environment without python3-venv, so there its own pip serves.
$(BIN)/uv:
	$(PYTHON) -m venv --without-pip .venv
	if $(BIN)/python -m ensurepip >/dev/null 2>&1; then pip="$(BIN)/python -m pip"; else pip="$(PYTHON) -m pip --python $(BIN)/python"; fi && \
	$$pip install --quiet uv==0.13.15

.venv/installed: requirements-dev.txt pyproject.toml | $(BIN)/uv
	$(UV) pip install --python $(BIN)/python --compile-bytecode --requirements requirements-dev.txt
	$(UV) pip install --python $(BIN)/python --no-deps --no-build-isolation --editable .
	touch $@

.venv/protoc/installed: Makefile | $(BIN)/uv
	$(UV) venv --clear --python $(BIN)/python .venv/protoc
	$(UV) pip install --python .venv/protoc/bin/python $(PROTOC)
	touch $@

# Pins what pyproject.toml has gained, and keeps the other pins.
lock: | $(BIN)/uv
	$(UV) pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --output-file requirements-dev.txt

generate: .venv/protoc/installed
	@$(generate-into-scratch) && rm -f src/stepkeep/v1/*_pb2.py* && cp "$$out"/stepkeep/v1/* src/stepkeep/v1

test: env
	$(BIN)/pytest --quiet

lint: env .venv/protoc/installed
	$(BIN)/ruff check --config pyproject.toml $(SOURCES)
	$(BIN)/ruff format --config pyproject.toml --check $(SOURCES)
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(BIN)/mypy ../../examples/python ../../bench/python
	@$(generate-into-scratch) && diff -rq -x __init__.py -x __pycache__ "$$out/stepkeep/v1" src/stepkeep/v1 || \
		{ echo "src/stepkeep/v1 is not what proto/ generates; run: make generate"; exit 1; }
