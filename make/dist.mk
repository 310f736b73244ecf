# Release builds, and the test of the Debian package under a real systemd.

NFPM_VERSION := v2.48.0
NFPM := $(CACHE)/nfpm-$(NFPM_VERSION)/nfpm
# The number changes with the packages in it.
DEBIAN_ROOT := $(CACHE)/debian-bookworm-3.tar

# The systemd test upgrades a machine from this commit, and from the first release.
LAST_RELEASE ?= $(shell git describe --tags --abbrev=0 --match 'v[0-9]*' 2>/dev/null || echo e6f3d53)

DIST ?= dist
ARCHES ?= amd64 arm64
# A tag gives the version. Between tags, the number of commits keeps builds in order.
VERSION ?= $(shell git describe --tags --match 'v[0-9]*' 2>/dev/null | sed 's/^v//; s/-\([0-9]*\)-g/+\1.g/' | grep . || \
	echo "0.0.0+$$(git rev-list --count HEAD 2>/dev/null || echo 0)")

.PHONY: dist test-systemd setup-systemd

dist: $(NFPM) ## Build static binaries and Debian packages in dist/
	rm -f $(DIST)/subgate-linux-* $(DIST)/subgate_*.deb
	mkdir -p $(DIST)/generated
	for shell in bash zsh fish; do \
		CGO_ENABLED=0 go run -trimpath ./cmd/subgate completion $$shell >$(DIST)/generated/$$shell || exit; \
	done
	gzip -9n <CHANGELOG.md >$(DIST)/generated/changelog.gz
	for arch in $(ARCHES); do \
		export GOOS=linux GOARCH=$$arch CGO_ENABLED=0 DIST=$(DIST) VERSION=$(VERSION) && \
		go build -trimpath -ldflags "-s -w -X github.com/subgate/subgate/internal/version.release=$$VERSION" \
			-o $(DIST)/subgate-linux-$$arch ./cmd/subgate && \
		$(NFPM) package --config packaging/nfpm.yaml --packager deb --target $(DIST) || exit; \
	done
	rm -r $(DIST)/generated
	cd $(DIST) && sha256sum subgate-linux-* subgate_*.deb >SHA256SUMS

test-systemd: setup-systemd setup-engine setup-dsh-packages $(NFPM) ## As root, test the package in a scratch Debian with its own systemd
	SUBGATE_TEST_DEBIAN=$(DEBIAN_ROOT) SUBGATE_TEST_RELEASE=$(LAST_RELEASE) CGO_ENABLED=0 \
		go test -tags systemd -count=1 -timeout 60m -v -run '$(RUN)' ./packaging

setup-systemd:
	@command -v mmdebstrap >/dev/null && command -v systemd-nspawn >/dev/null && command -v lintian >/dev/null || { \
		apt-get update && apt-get install -y --no-install-recommends mmdebstrap systemd-container lintian; }
	@test -s $(DEBIAN_ROOT) || { mkdir -p $(CACHE) && \
		mmdebstrap --variant=minbase --include=systemd,systemd-sysv,dbus,procps,nftables,curl,sudo --format=tar bookworm $(DEBIAN_ROOT).new && \
		mv $(DEBIAN_ROOT).new $(DEBIAN_ROOT); }

$(NFPM):
	GOBIN=$(@D) go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)
