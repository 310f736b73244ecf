FUZZTIME ?= 30s

.PHONY: setup-engine test-slow soak fuzz

setup: setup-engine

setup-engine:
	go run ./cmd/subgate engine install

test-slow: setup ## Run the tests that wait for minutes
	go test -race -count=1 -parallel 8 -timeout 30m -tags slow -run '^TestSlow' ./...

soak: setup-engine ## Send 2,000 mixed requests, 16 at once, under faults
	go test -count=1 -timeout 60m -run TestSoak -v ./internal/gateway -soak.requests 2000 -soak.at-once 16

fuzz: ## Fuzz the request decoder and the engine's frame reader
	go test -run '^$$' -fuzz FuzzDecodeRequest -fuzztime $(FUZZTIME) -fuzzminimizetime 2s ./internal/gateway
	go test -run '^$$' -fuzz FuzzDecoder -fuzztime $(FUZZTIME) -fuzzminimizetime 2s ./internal/gateway/engine
