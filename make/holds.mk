# The long tests of unattended work.

HOLDS_PACKAGE := internal/dsh/work
FRESH ?= 200
# A seed spends most of its time waiting, and takes about half a gigabyte of memory meanwhile.
AT_ONCE ?= 8

.PHONY: test-holds chaos

test-holds: setup ## Set each kind of work against each cause that can stop it, and run the other long tests of holds
	$(GO_TEST) -v -parallel 4 -timeout 45m -tags slow -run '^TestSlow' ./$(HOLDS_PACKAGE)/...

chaos: setup-engine setup-dsh-packages ## As root, run FRESH random seeds of the chaos test, or those in SEEDS=1,2
	$(GO_TEST) -v -parallel $(AT_ONCE) -timeout 0 -run '^TestSeeds$$' ./internal/dsh/chaos $(if $(SEEDS),-seeds $(SEEDS),-fresh $(FRESH))
