.PHONY: test-holds

test-holds: setup ## Set each kind of unattended work against each cause that can stop it, on a real DSH
	go test -count=1 -parallel 2 -timeout 45m -tags slow -run '^TestSlow' ./internal/dsh/guard
