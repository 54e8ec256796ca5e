# Needs Node 20 or later. The tests need `stepkeep` on PATH, and the stubs need Go.

BIN := node_modules/.bin
CONFORMANCE := conformance/agents/agent.mjs
FORMATTED := src test '!src/gen' '../../bench/typescript/**/*.ts'
INSTALLED := node_modules/.package-lock.json

# Generates into a scratch directory, $$out, which goes when the recipe's line ends.
define generate-into-scratch
out=$$(mktemp -d) && trap 'rm -rf "$$out"' EXIT && \
(cd ../.. && go tool -modfile=tools/go.mod buf generate --template client/typescript/buf.gen.yaml --output "$$out")
endef

.DELETE_ON_ERROR:
.PHONY: env generate format build test lint

env: $(INSTALLED)

$(INSTALLED): package-lock.json
	npm ci --no-audit --no-fund

generate: env
	@$(generate-into-scratch) && rm -rf src/gen && cp -R "$$out/gen" src/gen

format: env
	$(BIN)/prettier --config .prettierrc.json --write --log-level warn $(FORMATTED)

build: dist/index.js

dist/index.js: $(INSTALLED) tsconfig.json $(shell find src)
	rm -rf dist
	$(BIN)/tsc

test: build
	node --test --test-timeout=120000 --test-concurrency=2 --test-reporter=spec test/*.test.js

# The build is the type check of the SDK.
lint: build
	$(BIN)/tsc --ignoreConfig --noEmit --allowJs --checkJs --strict false --skipLibCheck --module nodenext --target es2023 --types node ../$(CONFORMANCE)
	$(BIN)/tsc -p ../../bench/typescript/lint
	$(BIN)/prettier --config .prettierrc.json --check --log-level warn $(FORMATTED)
	$(BIN)/eslint .
	$(BIN)/depcruise src
	cd ../.. && client/typescript/$(BIN)/eslint --config client/typescript/eslint.config.js examples/typescript/agent.ts bench/typescript client/$(CONFORMANCE)
	@$(generate-into-scratch) && \
	diff -rq "$$out/gen" src/gen || { echo "src/gen is not what proto/ generates; run: make generate"; exit 1; }
