# `make dist` sets the variables.
name: subgate
version: ${VERSION}
arch: ${GOARCH}
section: net
priority: optional
maintainer: The subgate authors
homepage: https://github.com/subgate/subgate
license: MIT
description: |
  loopback gateway to the official Claude Code engine
  subgate runs one gateway for each agent's OS user, and carries the tools of
  DeepSeek Harness into the engine's loop. The engine is not in this package:
  subgate fetches it with npm and checks it against a pinned digest.
recommends:
  - npm
  - ca-certificates
umask: 0o022

# /etc/subscription-gateway is not here: its presence changes the default of GATEWAY_AUTH.
contents:
  - src: ${DIST}/subgate-linux-${GOARCH}
    dst: /usr/bin/subgate
    expand: true
    file_info: {mode: 0755}
  - src: packaging/*.service
    dst: /usr/lib/systemd/system/
    file_info: {mode: 0644}
  - src: ${DIST}/generated/bash
    dst: /usr/share/bash-completion/completions/subgate
    expand: true
    file_info: {mode: 0644}
  - src: ${DIST}/generated/zsh
    dst: /usr/share/zsh/vendor-completions/_subgate
    expand: true
    file_info: {mode: 0644}
  - src: ${DIST}/generated/fish
    dst: /usr/share/fish/vendor_completions.d/subgate.fish
    expand: true
    file_info: {mode: 0644}
  - src: packaging/examples/*
    dst: /usr/share/doc/subgate/examples/
    file_info: {mode: 0644}
  - src: docs/*.md
    dst: /usr/share/doc/subgate/
    file_info: {mode: 0644}
  - src: ${DIST}/generated/changelog.gz
    dst: /usr/share/doc/subgate/changelog.gz
    expand: true
    file_info: {mode: 0644}
  - src: packaging/lintian-overrides
    dst: /usr/share/lintian/overrides/subgate
    file_info: {mode: 0644}
  - src: LICENSE
    dst: /usr/share/doc/subgate/copyright
    file_info: {mode: 0644}

scripts:
  postinstall: packaging/scripts/postinst
  preremove: packaging/scripts/prerm
  postremove: packaging/scripts/postrm
