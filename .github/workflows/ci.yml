name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

# The jobs run in a Debian container, since the tests need root and Debian's Chromium.
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      # Together these do what `make test` does.
      matrix:
        target:
          - lint
          - setup test-go SHARDS=chaos
          - setup test-go SHARDS=gateway
          - setup test-go SHARDS=dsh
          - setup test-go SHARDS=rest
    container:
      image: node:24-bookworm
      # The chaos test mounts a small file system that it can fill.
      options: --init ${{ contains(matrix.target, 'chaos') && '--privileged' || '' }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/setup-go@v6
        with: {go-version: stable}
      - run: make ${{ matrix.target }}

  nightly:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        target: [test-slow, test-holds, chaos, soak, fuzz, test-systemd, vulncheck]
    container:
      image: node:24-bookworm
      # The systemd test boots a container of its own, and the chaos test mounts file systems.
      options: --init ${{ (matrix.target == 'test-systemd' || matrix.target == 'chaos') && '--privileged' || '' }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/setup-go@v6
        with: {go-version: stable}
      - run: make ${{ matrix.target }}
