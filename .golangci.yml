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
    depguard:
      rules:
        gateway:
          list-mode: lax
          files: ["**/internal/gateway/**", "!$test"]
          deny:
            - {pkg: github.com/subgate/subgate/internal/dsh, desc: the two processes share only the wire}
            - {pkg: github.com/subgate/subgate/internal/ops, desc: a service must not depend on the commands that operate it}
            - {pkg: github.com/subgate/subgate/internal/rig, desc: a real gateway never meets the scripted model}
        dsh:
          list-mode: lax
          files: ["**/internal/dsh/**", "!**/dshtest/**", "!$test"]
          deny:
            - {pkg: github.com/subgate/subgate/internal/gateway, desc: the two processes share only the wire}
            - {pkg: github.com/subgate/subgate/internal/ops, desc: a service must not depend on the commands that operate it}
            - {pkg: github.com/subgate/subgate/internal/rig, desc: a real bridge never meets the scripted model}
        shared:
          list-mode: lax
          files: ["**/agentstream/**", "**/internal/**", "!**/internal/{gateway,dsh,ops,rig}/**", "!$test"]
          allow: [github.com/subgate/subgate/internal/dsh/agenda] # Alerts are derived from it, and it is only a file format.
          deny:
            - {pkg: github.com/subgate/subgate/internal/gateway, desc: shared code would link one process into the other}
            - {pkg: github.com/subgate/subgate/internal/dsh, desc: shared code would link one process into the other}
            - {pkg: github.com/subgate/subgate/internal/ops, desc: shared code lies below the commands}
            - {pkg: github.com/subgate/subgate/internal/rig, desc: shared code lies below the rig}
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
