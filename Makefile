# Each part of the product keeps its own targets in make/.

GOLANGCI_VERSION := v2.15.0
GOVULNCHECK_VERSION := v1.10.0
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/subgate-dev
GOLANGCI := $(CACHE)/golangci-lint-$(GOLANGCI_VERSION)/golangci-lint

.PHONY: help test test-fast lint lint-go vulncheck setup build say-root

help: ## List the targets
	@grep -hE '^[a-z-]+:.* ## ' $(MAKEFILE_LIST) | sed -E 's/:.* ## /\t/' | expand -t 20

# The tests start real engines, so one package runs at a time.
test: setup lint say-root ## Install what the tests need, lint, and run them
	go test -race -p 1 -count=1 -timeout 45m ./...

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
