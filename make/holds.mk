.PHONY: test-holds

test-holds: setup ## Set each kind of unattended work against each cause that can stop it, and run the other long tests of holds
	go test -v -count=1 -parallel 2 -timeout 45m -tags slow -run '^TestSlow' ./internal/dsh/guard
