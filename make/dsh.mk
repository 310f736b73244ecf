# A real DSH for the tests, with the Node that runs it and a browser for its page,
# two real MCP servers, the checks on JavaScript, and the SDK of the benchmark's baseline.
# internal/dsh/dshtest finds them in $(DSH_DIR), and beside that the core packages of a later DSH, which can't be installed whole.

DSH_DIR := $(CACHE)/dsh-0.1.0-rc.8
DSH_CORE_DIR := $(CACHE)/dsh-core-0.2.0-rc.2
DSH_PATH := PATH="$(DSH_DIR)/bin:$(DSH_DIR)/node_modules/.bin:$$PATH"
PNPM_INSTALL := $(DSH_PATH) npx --yes pnpm@10.33.0 install --ignore-scripts --loglevel=error
NODE_IS_RECENT := const [major, minor] = process.versions.node.split(".").map(Number); \
	process.exit(major > 22 || (major === 22 && minor >= 19) ? 0 : 1)

export SUBGATE_TEST_DSH := $(DSH_DIR)

.PHONY: setup-dsh setup-dsh-packages lock-dsh-packages lint-js dsh-screenshot

setup: setup-dsh
lint: lint-js

setup-dsh: setup-dsh-packages $(DSH_DIR)/bin/chromium

# Installs the packages that folder $(1) lists into folder $(2).
# The stamp is a copy of the manifest and the lock file, so that a fresh clone installs nothing twice.
install-packages = cat $(1)/package.json $(1)/pnpm-lock.yaml | cmp -s - $(2)/installed-lock || { \
	mkdir -p $(2) && cp $(1)/package.json $(1)/pnpm-*.yaml $(2) && cd $(2) && \
	$(PNPM_INSTALL) --frozen-lockfile --config.node-linker=hoisted --config.confirm-modules-purge=false && \
	cat package.json pnpm-lock.yaml >installed-lock; }

setup-dsh-packages: $(DSH_DIR)/bin/node
	@$(call install-packages,make/dsh,$(DSH_DIR))
	@$(call install-packages,make/dsh/core,$(DSH_CORE_DIR))

lock-dsh-packages: $(DSH_DIR)/bin/node ## Bring the lock files in make/dsh up to date with their package.json
	cd make/dsh && $(PNPM_INSTALL) --lockfile-only --no-frozen-lockfile
	cd make/dsh/core && $(PNPM_INSTALL) --lockfile-only --no-frozen-lockfile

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

# The checks run on a copy below DSH's node_modules, where its types resolve. The types are checked a second time
# with the later core in place of DSH's own. Every package is linked for that, so that the others refer to the later core too.
lint-js: setup-dsh-packages
	@! grep -n -m 3 'tarball:' make/dsh/pnpm-lock.yaml make/dsh/core/pnpm-lock.yaml || { echo "A lock file must name no registry." >&2; exit 1; }
	@copy=$$(mktemp -d $(DSH_DIR)/lint.XXXXXX) && trap 'rm -rf "$$copy"' EXIT && \
		find . -name node_modules -prune -o \( -name '*.js' -o -name '*.mjs' -o -name '*.ts' \) -exec cp --parents -t "$$copy" {} + && \
		cp make/dsh/eslint.config.js make/dsh/tsconfig*.json "$$copy" && cd "$$copy" && \
		$(DSH_PATH) eslint --max-warnings 0 . && $(DSH_PATH) tsc && \
		mkdir -p node_modules/@deepseek-ai && \
		for dir in $(DSH_DIR) $(DSH_CORE_DIR); do ln -sfn -t node_modules/@deepseek-ai $$dir/node_modules/@deepseek-ai/*; done && \
		$(DSH_PATH) tsc --project tsconfig.core.json

dsh-screenshot: setup ## Take the picture in docs/dsh.md again
	go test -count=1 ./internal/dsh -run TestWebPage -screenshot $(CURDIR)/docs/dsh.png
