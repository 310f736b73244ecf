.PHONY: bench-watch

bench-watch: ## As root, measure the watcher and the report with 20 agents of 2,000 sessions each
	go test -run '^$$' -bench TwentyAgents -benchtime 1x ./internal/ops/watch
