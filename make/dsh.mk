# A real DSH for the tests, with the Node that runs it and a browser for its page,
# two real MCP servers, the checks on JavaScript, and the SDK of the benchmark's baseline.
# internal/dsh/dshtest finds them in $(DSH_DIR).

DSH_DIR := $(CACHE)/dsh-0.1.0-rc.8
DSH_PATH := PATH="$(DSH_DIR)/bin:$(DSH_DIR)/node_modules/.bin:$$PATH"
DSH_PACKAGES := make/dsh/package.json make/dsh/pnpm-lock.yaml
PNPM_INSTALL := $(DSH_PATH) npx --yes pnpm@10.33.0 install --ignore-scripts --loglevel=error
NODE_IS_RECENT := const [major, minor] = process.versions.node.split(".").map(Number); \
	process.exit(major > 22 || (major === 22 && minor >= 19) ? 0 : 1)

export SUBGATE_TEST_DSH := $(DSH_DIR)

.PHONY: setup-dsh setup-dsh-packages lock-dsh-packages lint-js dsh-screenshot

setup: setup-dsh
lint: lint-js

setup-dsh: setup-dsh-packages $(DSH_DIR)/bin/chromium

# The stamp is a copy of the manifest and the lock file, so that a fresh clone installs nothing twice.
setup-dsh-packages: $(DSH_DIR)/bin/node
	@cat $(DSH_PACKAGES) | cmp -s - $(DSH_DIR)/installed-lock || { \
		cp $(DSH_PACKAGES) $(DSH_DIR) && cd $(DSH_DIR) && \
		$(PNPM_INSTALL) --frozen-lockfile --config.node-linker=hoisted --config.confirm-modules-purge=false && \
		cat $(notdir $(DSH_PACKAGES)) >installed-lock; }

lock-dsh-packages: $(DSH_DIR)/bin/node ## Bring make/dsh/pnpm-lock.yaml up to date with its package.json
	cd make/dsh && $(PNPM_INSTALL) --lockfile-only --no-frozen-lockfile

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
	@! grep -n -m 3 'tarball:' make/dsh/pnpm-lock.yaml || { echo "The lock file must name no registry." >&2; exit 1; }
	@copy=$$(mktemp -d $(DSH_DIR)/lint.XXXXXX) && trap 'rm -rf "$$copy"' EXIT && \
		find . -name node_modules -prune -o \( -name '*.js' -o -name '*.mjs' -o -name '*.ts' \) -exec cp --parents -t "$$copy" {} + && \
		cp make/dsh/eslint.config.js make/dsh/tsconfig.json "$$copy" && cd "$$copy" && \
		$(DSH_PATH) eslint --max-warnings 0 . && $(DSH_PATH) tsc

dsh-screenshot: setup ## Take the picture in docs/dsh.md again
	go test -count=1 ./internal/dsh -run TestWebPage -screenshot $(CURDIR)/docs/dsh.png
