# `make test` needs Go, Python and Node, and lists what it skips for want of other programs.
# `make check` needs only Go, and `make lint` also needs shellcheck. Go builds its tools
# from tools/go.mod, and each SDK installs its own inside its directory.

TOOL := go tool -modfile=tools/go.mod

# Everything that `make generate` writes. The sidecar embeds api.binpb so that
# gRPC reflection has the comments of the API.
API_IMAGE := sidecar/internal/rpc/api.binpb
GENERATED := gen sidecar/internal/gen $(API_IMAGE)

# The API as it was last released, which later ones must not break.
RELEASED := proto/released.binpb

CONSOLE := cmd/stepkeep/internal/console
MODULES := . $(patsubst %/go.mod,%,$(wildcard bench/go.mod client/llm/libraries/go.mod $(CONSOLE)/browser/go.mod))
SDKS := client/python client/typescript

# The SDKs' tests start the sidecar that was just built.
export PATH := $(CURDIR)/bin:$(PATH)

# Generates into a scratch directory, $$out, which goes when the recipe's line ends.
define generate-into-scratch
out=$$(mktemp -d) && trap 'rm -rf "$$out"' EXIT && \
$(TOOL) buf generate --output "$$out" && \
mkdir -p "$$out/$(dir $(API_IMAGE))" && \
$(TOOL) buf build --path proto/stepkeep/v1 --as-file-descriptor-set -o "$$out/$(API_IMAGE)"
endef

.PHONY: check check-tests test test-bench test-race sdks build dist fixture generate release-api
.PHONY: lint lint-go lint-tidy lint-proto lint-generated lint-shell lint-sdks lint-console

# What to run before a commit. The tests and the linters run side by side.
check:
	@$(MAKE) --no-print-directory -j2 check-tests lint-go lint-proto lint-generated MODULES=.

check-tests:
	go test -vet=off ./client ./sidecar/internal/...

# Runs every suite of test/runall/suites.go, or those that SUITES names.
test:
	@go run ./test/runall $(SUITES)

test-bench:
	go test -C bench ./...

test-race: sdks
	go test -race -timeout 30m ./...

sdks: build
	$(MAKE) -C client/python env
	$(MAKE) -C client/typescript build

build:
	go build -o bin/stepkeep ./cmd/stepkeep

PLATFORMS := linux-amd64 linux-arm64 darwin-amd64 darwin-arm64 windows-amd64 windows-arm64

dist:
	rm -rf dist
	for platform in $(PLATFORMS); do \
		CGO_ENABLED=0 GOOS=$${platform%-*} GOARCH=$${platform#*-} sh -c \
			'go build -trimpath -buildvcs=auto -ldflags "-s -w" -o dist/stepkeep-$$GOOS-$$GOARCH$$(go env GOEXE) ./cmd/stepkeep' || exit 1; \
	done
	cd dist && shasum -a 256 stepkeep-* > SHA256SUMS

fixture:
	go test ./test/compat -count 1 -run TestANewFixture -write

generate:
	@$(generate-into-scratch) && \
	for path in $(GENERATED); do \
		rm -rf $$path && mkdir -p $$(dirname $$path) && cp -R "$$out/$$path" $$path || exit 1; \
	done
	for sdk in $(SDKS); do $(MAKE) -C $$sdk generate || exit 1; done

release-api:
	$(TOOL) buf build --exclude-source-info -o $(RELEASED)

lint: lint-go lint-tidy lint-proto lint-generated lint-shell lint-sdks lint-console

lint-sdks:
	for sdk in $(SDKS); do $(MAKE) -C $$sdk lint || exit 1; done

# The console's page borrows the tools of the TypeScript SDK.
lint-console:
	$(MAKE) -C client/typescript env
	client/typescript/node_modules/.bin/tsc -p $(CONSOLE)
	client/typescript/node_modules/.bin/eslint --config client/typescript/eslint.config.js $(CONSOLE)/web

# golangci-lint includes go vet.
lint-go:
	linter=$$($(TOOL) -n golangci-lint) && for module in $(MODULES); do \
		(cd $$module && "$$linter" run ./...) || exit 1; \
	done

lint-tidy:
	for module in $(MODULES) tools; do go mod tidy -C $$module -diff || exit 1; done

lint-proto:
	$(TOOL) buf lint
	$(TOOL) buf format --diff --exit-code
	$(TOOL) buf breaking --against $(RELEASED)

lint-generated:
	@$(generate-into-scratch) && \
	for path in $(GENERATED); do \
		diff -rq "$$out/$$path" $$path || { echo "$$path is not what proto/ generates; run: make generate"; exit 1; }; \
	done

# A shell script is a file named *.sh, or an executable whose first line names a shell.
lint-shell:
	find . \( -name .git -o -name node_modules -o -name .venv -o -name '*cache*' \) -prune -o -type f \
		\( -name '*.sh' -o -perm -u+x -exec sh -c 'head -n 1 "$$0" | grep -Eaq "^#!.*[/ ](ba|da)?sh( |$$)"' {} \; \) \
		-exec shellcheck {} +
