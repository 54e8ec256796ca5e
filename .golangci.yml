version: "2"

run:
  allow-serial-runners: true

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocritic
    - misspell
    - nolintlint
    - revive
    - unconvert

  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln

    nolintlint:
      require-explanation: true
      require-specific: true

    # Applies only to the rules: see the exclusions.
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)$
          msg: the rules are given the time; they have no clock

    # Data flows one way: client -> rpc -> engine -> (workflow decides) -> journal.
    # A package name matches as a prefix, unless it ends in $.
    depguard:
      rules:
        client:
          files: ["${base-path}/client/**", "!$test"]
          deny:
            - pkg: github.com/stepkeep/stepkeep/journal
              desc: the SDK reaches the journal only over gRPC
            - pkg: github.com/stepkeep/stepkeep/sidecar
              desc: the SDK reaches the sidecar only over gRPC
            - pkg: github.com/cockroachdb/pebble
              desc: a program that uses the SDK compiles no Pebble
        journal:
          files: ["${base-path}/journal/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/stepkeep/stepkeep/journal
            - github.com/stepkeep/stepkeep/internal/datadir
            - github.com/stepkeep/stepkeep/internal/location
            - github.com/stepkeep/stepkeep/internal/zerofill
          deny:
            - pkg: github.com/stepkeep/stepkeep
              desc: the journal knows nothing of steps
            - pkg: google.golang.org/grpc
              desc: the journal knows nothing of the wire
        rules:
          files: ["${base-path}/sidecar/internal/{txn,workflow,memory}/**", "!$test"]
          deny:
            - pkg: github.com/stepkeep/stepkeep/journal
              desc: the rules return events; the engine stores them
            - pkg: github.com/stepkeep/stepkeep/sidecar/internal/engine
              desc: the engine calls the rules, not the reverse
            - pkg: github.com/stepkeep/stepkeep/sidecar/internal/rpc
              desc: the rules know nothing of the wire
            - pkg: google.golang.org/grpc
              desc: the rules know nothing of the wire
            - pkg: github.com/cockroachdb/pebble
              desc: the rules do no IO
            - pkg: os
              desc: the rules do no IO
            - pkg: net
              desc: the rules do no IO
            - pkg: sync
              desc: the rules take no locks
            - pkg: context
              desc: the rules never wait
        memory:
          files: ["${base-path}/sidecar/internal/memory/**", "!$test"]
          deny:
            - pkg: github.com/stepkeep/stepkeep/sidecar/internal/workflow
              desc: a workflow joins a namespace to its transaction, not the reverse
        engine:
          files: ["${base-path}/sidecar/internal/{engine,logs,cursor,dispatch}/**", "!$test"]
          deny:
            - pkg: github.com/stepkeep/stepkeep/sidecar/internal/rpc
              desc: the services call the engine, not the reverse
            - pkg: google.golang.org/grpc
              desc: the engine knows nothing of the wire
            - pkg: github.com/stepkeep/stepkeep/journal/
              desc: the engine uses journal.Store, never a back end
            - pkg: github.com/cockroachdb/pebble
              desc: the engine uses journal.Store, never a back end
        rpc:
          files: ["${base-path}/sidecar/internal/rpc/**", "!$test"]
          deny:
            - pkg: github.com/stepkeep/stepkeep/journal
              desc: the services reach the journal through the engine
            - pkg: github.com/cockroachdb/pebble
              desc: the services reach the journal through the engine
        sidecar:
          files: ["${base-path}/sidecar/**", "!${base-path}/sidecar/sidecartest/**", "!$test"]
          deny:
            - pkg: github.com/stepkeep/stepkeep/client
              desc: the sidecar does not depend on an SDK
        commands:
          files: ["${base-path}/cmd/stepkeep/**", "!${base-path}/cmd/stepkeep/internal/server/**", "!$test"]
          deny:
            - pkg: github.com/stepkeep/stepkeep/sidecar
              desc: every command but serve, restore, salvage and migrate is a plain gRPC client
            - pkg: github.com/stepkeep/stepkeep/journal
              desc: every command but serve, restore, salvage and migrate is a plain gRPC client
        command-groups:
          files: ["${base-path}/cmd/stepkeep/internal/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/stepkeep/stepkeep/cmd/stepkeep/internal/caller$
            - github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cli$
            - github.com/stepkeep/stepkeep/cmd/stepkeep/internal/cmdline$
            - github.com/stepkeep/stepkeep/cmd/stepkeep/internal/display$
            - github.com/stepkeep/stepkeep/cmd/stepkeep/internal/input$
            - github.com/stepkeep/stepkeep/cmd/stepkeep/internal/locks$
            - github.com/stepkeep/stepkeep/cmd/stepkeep/internal/pipeline$
            - github.com/stepkeep/stepkeep/cmd/stepkeep/internal/remote$
            - github.com/stepkeep/stepkeep/cmd/stepkeep/internal/supervisor$
          deny:
            - pkg: github.com/stepkeep/stepkeep/cmd/stepkeep/internal
              desc: only main imports a group of commands

  exclusions:
    generated: strict
    rules:
      - linters: [forbidigo]
        path-except: ^sidecar/internal/(txn|workflow|memory)/
      - linters: [forbidigo]
        path: _test\.go$
      - linters: [errcheck]
        text: Error return value of `.*\.Close` is not checked
