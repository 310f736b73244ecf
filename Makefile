# Each part of the product keeps its own targets in make/.

GOLANGCI_VERSION := v2.15.0
GOVULNCHECK_VERSION := v1.10.0
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/subgate-dev
GOLANGCI := $(CACHE)/golangci-lint-$(GOLANGCI_VERSION)/golangci-lint

.PHONY: help test test-go test-fast lint lint-go vulncheck setup build say-root

help: ## List the targets
	@grep -hE '^[a-z-]+:.* ## ' $(MAKEFILE_LIST) | sed -E 's/:.* ## /\t/' | expand -t 20

# The tests spend much of their time waiting for other processes, so more of them run at once than there are cores,
# and the linters run beside them. The linter vets, and the race detector need not sleep for a second at each exit.
GO_TEST := GORACE=atexit_sleep_ms=0 go test -count=1 -vet=off -ldflags=-w

# CI gives each shard a machine. The shards are in the order of their length, so that the longest starts first.
SHARDS := chaos gateway dsh rest
PACKAGES = $(shell go list ./...)
PACKAGES_chaos = $(filter %/internal/dsh/chaos,$(PACKAGES))
PACKAGES_gateway = $(filter %/internal/gateway,$(PACKAGES))
PACKAGES_dsh = $(filter %/internal/dsh,$(PACKAGES))
PACKAGES_rest = $(filter-out $(PACKAGES_chaos) $(PACKAGES_gateway) $(PACKAGES_dsh),$(PACKAGES))

test: setup ## Install what the tests need, lint, and run them
	@$(MAKE) --no-print-directory --keep-going --jobs=3 test-go lint

test-go: say-root ## Run the Go tests without the set-up and the linters; SHARDS=gateway runs a part
	@$(GO_TEST) -race -p 4 -parallel 4 -timeout 30m $(foreach shard,$(SHARDS),$(or $(PACKAGES_$(shard)),$(error The shard $(shard) has no packages)))

# A test that starts subgate, the engine or DSH skips itself under -short. An example can't, and they all start a gateway.
# Linking takes longer than the tests, so the binaries are kept, and the two variables shorten it. The linter vets.
test-fast: say-root ## Run every test that needs no engine
	CGO_ENABLED=0 GOGC=400 go test -short -vet=off -p 4 -skip '^Example' -ldflags '-s -w' -o bin/test-fast/ ./...
	@echo "The tests that start subgate, the engine or DSH were left out; make test runs them."

# Tests that act as several users fail for anyone but root, unless they are told to skip.
ifneq ($(shell id -u),0)
export SUBGATE_TEST_SKIP_ROOT := 1
say-root:
	@echo "You are not root, so the tests that act as several users are left out."
endif

lint: lint-go ## Run every linter

# Programs on other systems import agentstream.
lint-go: $(GOLANGCI)
	$(GOLANGCI) run ./...
	GOOS=darwin go build ./agentstream

vulncheck: ## Look for known vulnerabilities in the modules and in Go itself
	go run golang.org/x/vuln/cmd/govulncheck@$(GOVULNCHECK_VERSION) ./...

setup: ## Install what the tests need

build: ## Build bin/subgate
	CGO_ENABLED=0 go build -trimpath -o bin/subgate ./cmd/subgate

$(GOLANGCI):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)

include make/*.mk
