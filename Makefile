# Each part of the product keeps its own targets in make/.

GOLANGCI_VERSION := v2.15.0
CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/subgate-dev
GOLANGCI := $(CACHE)/golangci-lint-$(GOLANGCI_VERSION)/golangci-lint

.PHONY: help test lint lint-go setup build

help: ## List the targets
	@grep -hE '^[a-z-]+:.* ## ' $(MAKEFILE_LIST) | sed -E 's/:.* ## /\t/' | expand -t 16

# The tests start real engines, so one package runs at a time.
test: setup lint ## Install what the tests need, lint, and run them
	go test -race -p 1 -count=1 -timeout 30m ./...

lint: lint-go ## Run every linter

lint-go: $(GOLANGCI)
	$(GOLANGCI) run ./...

setup: ## Install what the tests need

build: ## Build bin/subgate
	CGO_ENABLED=0 go build -trimpath -o bin/subgate ./cmd/subgate

$(GOLANGCI):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_VERSION)

include make/*.mk
