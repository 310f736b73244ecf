# A real DSH for the tests, with the Node that runs it and a browser for its page,
# the checks on JavaScript, and the SDK of the benchmark's baseline.
# internal/dsh/dshtest finds them in $(DSH_DIR).

DSH_DIR := $(CACHE)/dsh-0.1.0-rc.8
DSH_PATH := PATH="$(DSH_DIR)/bin:$(DSH_DIR)/node_modules/.bin:$$PATH"
PNPM := pnpm@10.33.0
NODE_IS_RECENT := const [major, minor] = process.versions.node.split(".").map(Number); \
	process.exit(major > 22 || (major === 22 && minor >= 19) ? 0 : 1)

export SUBGATE_TEST_DSH := $(DSH_DIR)

.PHONY: setup-dsh setup-dsh-packages lint-js dsh-screenshot

setup: setup-dsh
lint: lint-js

setup-dsh: setup-dsh-packages $(DSH_DIR)/bin/chromium

# The stamp is a copy of the manifest, so that a fresh clone installs nothing twice.
setup-dsh-packages: $(DSH_DIR)/bin/node
	@cmp -s make/dsh/package.json $(DSH_DIR)/installed || { \
		cp make/dsh/package.json $(DSH_DIR) && cd $(DSH_DIR) && \
		$(DSH_PATH) npx --yes $(PNPM) install --config.node-linker=hoisted --config.confirm-modules-purge=false \
			--ignore-scripts --no-frozen-lockfile --loglevel=error && \
		cp package.json installed; }

$(DSH_DIR)/bin/node:
	@mkdir -p $(@D)
	@if node -e '$(NODE_IS_RECENT)' 2>/dev/null; then \
		ln -sf "$$(node -p process.execPath)" $@; \
	elif command -v micromamba >/dev/null; then \
		micromamba create -q -y -p $(CACHE)/node --override-channels -c conda-forge nodejs=24 && \
		ln -sf $(CACHE)/node/bin/npx $(CACHE)/node/bin/node $(@D); \
	else \
		echo "DSH needs Node 22.19 or later: put it on PATH, or install micromamba, which can fetch it." >&2; exit 1; \
	fi

$(DSH_DIR)/bin/chromium:
	make/dsh/install-chromium.sh $(CACHE)/chromium $@

# The checks run on a copy below DSH's node_modules, where its types resolve.
lint-js: setup-dsh-packages
	@copy=$$(mktemp -d $(DSH_DIR)/lint.XXXXXX) && trap 'rm -rf "$$copy"' EXIT && \
		find . -name node_modules -prune -o \( -name '*.js' -o -name '*.mjs' -o -name '*.ts' \) -exec cp --parents -t "$$copy" {} + && \
		cp make/dsh/eslint.config.js make/dsh/tsconfig.json "$$copy" && cd "$$copy" && \
		$(DSH_PATH) eslint --max-warnings 0 . && $(DSH_PATH) tsc

dsh-screenshot: setup ## Take the picture in docs/dsh.md again
	go test -count=1 ./internal/dsh -run TestWebPage -screenshot $(CURDIR)/docs/dsh.png
