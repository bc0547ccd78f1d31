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
          files: ["**/pkg/migrator/**", "**/pkg/gcmonitor/**"]
          deny:
            - pkg: github.com/svm-controller/svm-controller/pkg/apis
              desc: the engine knows nothing of the API types
            - pkg: github.com/prometheus
              desc: the engine reports through Observer
            - pkg: github.com/spf13/cobra
              desc: the engine has no command line
            - pkg: k8s.io/client-go/util/workqueue
              desc: queues belong to controllers
        one-way:
          files: ["**/pkg/**", "**/internal/**", "!**/internal/cli/**", "!**/internal/controller/**", "!$test"]
          deny:
            - pkg: github.com/svm-controller/svm-controller/internal/cli
              desc: imports go from commands down to helpers
            - pkg: github.com/svm-controller/svm-controller/internal/controller
              desc: imports go from commands down to helpers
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
