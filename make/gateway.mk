FUZZTIME ?= 30s

.PHONY: setup-engine test-slow soak fuzz

setup: setup-engine

setup-engine:
	go run ./cmd/subgate engine install

# The long tests of holds keep the processor busy, and have a target of their own.
test-slow: setup say-root ## Run the tests that wait for minutes
	$(GO_TEST) -race -parallel 8 -timeout 30m -tags slow -run '^TestSlow' $$(go list ./... | grep -v $(HOLDS_PACKAGE))

soak: setup-engine ## Send 2,000 mixed requests, 16 at once, under faults
	go test -count=1 -timeout 60m -run TestSoak -v ./internal/gateway -soak.requests 2000 -soak.at-once 16

# `go test -list` prints each package's targets, and then a line that names the package.
fuzz: ## Run every fuzz target, each for FUZZTIME
	@listed=$$(go test -list '^Fuzz' ./...) || { echo "$$listed"; exit 1; }; \
	echo "$$listed" | awk '/^Fuzz/ { found[++n] = $$1 } /^ok/ { for (; n; n--) print $$2, found[n] }' | \
	while read -r package target; do \
		echo "$$package $$target" && \
		go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 2s $$package || exit; \
	done
