.PHONY: setup-engine

setup: setup-engine

setup-engine:
	go run ./cmd/subgate engine install
