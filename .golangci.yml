version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gocognit
    - importas
    - loggercheck
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    gocognit:
      min-complexity: 30
    forbidigo:
      forbid:
        - pattern: ^(os\.Exit|log\.Fatal.*|klog\.(Fatal|Exit).*)$
          msg: only main exits
    # These packages are named for their place in the tree, which says too little elsewhere.
    importas:
      no-unaliased: true
      alias:
        - {pkg: github.com/svm-controller/svm-controller/internal/crds/model, alias: crdmodel}
        - {pkg: github.com/svm-controller/svm-controller/internal/crds/check, alias: crdcheck}
        - {pkg: github.com/svm-controller/svm-controller/internal/keys/config, alias: keyconfig}
        - {pkg: github.com/svm-controller/svm-controller/internal/keys/check, alias: keycheck}
    misspell:
      ignore-rules: [cancelled, cancelling, labelled, relabelled, relabelling]
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      rules:
        everywhere:
          deny:
            - pkg: k8s.io/kubernetes
              desc: it is not a library
        engine:
          files: ["**/pkg/migrator/**", "**/pkg/gcmonitor/**", "**/internal/engine/**"]
          deny:
            - pkg: github.com/svm-controller/svm-controller/pkg/apis
              desc: the engine knows nothing of the API types
            - pkg: github.com/prometheus
              desc: the engine reports through Observer
            - pkg: github.com/spf13/cobra
              desc: the engine has no command line
            - pkg: k8s.io/client-go/util/workqueue
              desc: queues belong to controllers
        # Imports go down the table in docs/develop/architecture.md. Each rule names a layer, and the prefixes above it.
        operations:
          files:
            - "!$test"
            - "${config-path}/internal/crds/**"
            - "${config-path}/internal/keys/**"
            - "${config-path}/internal/migrate/**"
            - "${config-path}/internal/status/**"
          deny:
            - pkg: github.com/svm-controller/svm-controller/internal/cli
            - pkg: github.com/svm-controller/svm-controller/internal/controller
        below-the-changes:
          files:
            - "!$test"
            - "${config-path}/internal/migrate/**"
            - "${config-path}/internal/status/**"
            - "${config-path}/internal/crds/{check,plan,simulate,references,manifests}/**"
          list-mode: lax
          deny:
            - pkg: github.com/svm-controller/svm-controller/internal/crds/apply
            - pkg: github.com/svm-controller/svm-controller/internal/keys/
          allow:
            - github.com/svm-controller/svm-controller/internal/keys/config
        public:
          files:
            - "!$test"
            - "${config-path}/pkg/**"
          list-mode: lax
          deny:
            - pkg: github.com/svm-controller/svm-controller/internal/cli
            - pkg: github.com/svm-controller/svm-controller/internal/controller
            - pkg: github.com/svm-controller/svm-controller/internal/crds/
            - pkg: github.com/svm-controller/svm-controller/internal/keys/
            - pkg: github.com/svm-controller/svm-controller/internal/migrate
            - pkg: github.com/svm-controller/svm-controller/internal/status
            - pkg: github.com/svm-controller/svm-controller/internal/etcd/
          allow:
            - github.com/svm-controller/svm-controller/internal/crds/model$
            - github.com/svm-controller/svm-controller/internal/keys/config$
        engine-and-evidence:
          files:
            - "!$test"
            - "${config-path}/internal/engine/**"
            - "${config-path}/internal/assurance/**"
            - "${config-path}/internal/etcd/**"
          list-mode: lax
          deny:
            - pkg: github.com/svm-controller/svm-controller/pkg/migrator
            - pkg: github.com/svm-controller/svm-controller/pkg/apis
            - pkg: github.com/svm-controller/svm-controller/internal/cli
            - pkg: github.com/svm-controller/svm-controller/internal/controller
            - pkg: github.com/svm-controller/svm-controller/internal/crds/
            - pkg: github.com/svm-controller/svm-controller/internal/keys/
            - pkg: github.com/svm-controller/svm-controller/internal/migrate
            - pkg: github.com/svm-controller/svm-controller/internal/status
          allow:
            - github.com/svm-controller/svm-controller/internal/crds/model$
            - github.com/svm-controller/svm-controller/internal/keys/config$
        evidence:
          files:
            - "!$test"
            - "${config-path}/internal/assurance/**"
            - "${config-path}/internal/etcd/**"
          deny:
            - pkg: github.com/svm-controller/svm-controller/pkg/
            - pkg: github.com/svm-controller/svm-controller/internal/engine/writer
        foundations:
          files:
            - "!$test"
            - "${config-path}/internal/cluster/**"
            - "${config-path}/internal/crds/model/**"
            - "${config-path}/internal/keys/config/**"
            - "${config-path}/internal/{verdict,safefile,safetext,yamltext,version}/**"
          list-mode: lax
          deny:
            - pkg: github.com/svm-controller/svm-controller/
          allow:
            - github.com/svm-controller/svm-controller/internal/cluster
            - github.com/svm-controller/svm-controller/internal/keys/config
            - github.com/svm-controller/svm-controller/internal/verdict
            - github.com/svm-controller/svm-controller/internal/safetext
            - github.com/svm-controller/svm-controller/internal/yamltext
            - github.com/svm-controller/svm-controller/internal/version
        operations-do-not-print:
          files: ["${config-path}/internal/**", "!${config-path}/internal/cli/**"]
          deny:
            - {pkg: github.com/spf13/cobra, desc: only internal/cli has commands}
        pure-rules:
          files: ["!$test", "${config-path}/internal/assurance/*.go", "${config-path}/internal/crds/plan/*.go"]
          deny:
            - {pkg: context, desc: rules do no I/O}
            - {pkg: net, desc: rules do no I/O}
            - {pkg: k8s.io/client-go, desc: rules do no I/O}
        server-libraries:
          files: ["**/pkg/**", "**/internal/**", "**/cmd/kubectl-svm/**"]
          deny:
            - pkg: k8s.io/controller-manager
              desc: only cmd/svm-controller links it
            - pkg: k8s.io/apiserver/pkg/server
              desc: only cmd/svm-controller links it
  exclusions:
    presets: [std-error-handling]
    rules:
      - path: (^|/)main\.go$|_test\.go$
        linters: [forbidigo]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/svm-controller/svm-controller]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
