# Needs Go, make and a C compiler (for the race detector). `make lint` also
# needs shellcheck. Go builds every other tool from tools/go.mod.

TOOL := go tool -modfile=tools/go.mod

# Everything that `make generate` writes. The sidecar embeds api.binpb so that
# gRPC reflection has the comments of the API.
API_IMAGE := sidecar/internal/rpc/api.binpb
GENERATED := gen sidecar/internal/gen $(API_IMAGE)

# The API as it was last released, which later ones must not break.
RELEASED := proto/released.binpb

MODULES := . $(patsubst %/go.mod,%,$(wildcard bench/go.mod))

# Generates into a scratch directory, $$out, which goes when the recipe's line ends.
define generate-into-scratch
out=$$(mktemp -d) && trap 'rm -rf "$$out"' EXIT && \
$(TOOL) buf generate --output "$$out" && \
mkdir -p "$$out/$(dir $(API_IMAGE))" && \
$(TOOL) buf build --path proto/stepkeep/v1 --as-file-descriptor-set -o "$$out/$(API_IMAGE)"
endef

.PHONY: test build generate release-api lint lint-go lint-tidy lint-proto lint-generated lint-shell

test:
	go test -race ./...

build:
	go build -o bin/stepkeep ./cmd/stepkeep

generate:
	@$(generate-into-scratch) && \
	for path in $(GENERATED); do \
		rm -rf $$path && mkdir -p $$(dirname $$path) && cp -R "$$out/$$path" $$path || exit 1; \
	done

release-api:
	$(TOOL) buf build --exclude-source-info -o $(RELEASED)

lint: lint-go lint-tidy lint-proto lint-generated lint-shell

lint-go:
	linter=$$($(TOOL) -n golangci-lint) && for module in $(MODULES); do \
		(cd $$module && go vet ./... && "$$linter" run ./...) || exit 1; \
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
	find . \( -name .git -o -name node_modules -o -name .venv \) -prune -o -type f \
		\( -name '*.sh' -o -perm -u+x -exec sh -c 'head -n 1 "$$0" | grep -Eaq "^#!.*[/ ](ba|da)?sh( |$$)"' {} \; \) \
		-exec shellcheck {} +
