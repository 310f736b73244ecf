.PHONY: bench

# The baseline runs from a copy beside the packages that it imports.
bench: build setup-engine setup-dsh-packages ## Compare subgate with the official SDK and the bare engine; BENCH=-help lists options
	cp bench/baseline.mjs $(DSH_DIR)
	go run ./bench -subgate $(CURDIR)/bin/subgate -baseline $(DSH_DIR)/baseline.mjs $(BENCH)
