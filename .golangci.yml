version: "2"
run:
  build-tags: [slow, systemd]
  allow-parallel-runners: true
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilerr
    - nolintlint
    - revive
    - sloglint
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
  settings:
    # The gateway's packages and the bridge's share only the wire.
    depguard:
      rules:
        gateway:
          list-mode: lax
          files: ["**/internal/{gateway,pool,run,engine,history,hosttools,settings,credential}/**"]
          deny:
            - pkg: github.com/subgate/subgate/internal/bridge
            - pkg: github.com/subgate/subgate/internal/dsh
            - pkg: github.com/subgate/subgate/internal/guard
            - pkg: github.com/subgate/subgate/internal/policy
            - pkg: github.com/subgate/subgate/internal/ostrov
        bridge:
          list-mode: lax
          files: ["**/internal/{dsh,bridge,guard,policy,ostrov}/**", "!$test"]
          deny:
            - pkg: github.com/subgate/subgate/internal/gateway
            - pkg: github.com/subgate/subgate/internal/pool
            - pkg: github.com/subgate/subgate/internal/run
            - pkg: github.com/subgate/subgate/internal/engine
            - pkg: github.com/subgate/subgate/internal/history
            - pkg: github.com/subgate/subgate/internal/hosttools
            - pkg: github.com/subgate/subgate/internal/settings
            - pkg: github.com/subgate/subgate/internal/credential
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofumpt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/subgate/subgate]
