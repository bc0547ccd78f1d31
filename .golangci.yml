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
          files: ["**/pkg/migrator/**", "**/pkg/gcmonitor/**", "**/internal/writer/**"]
          deny:
            - pkg: github.com/svm-controller/svm-controller/pkg/apis
              desc: the engine knows nothing of the API types
            - pkg: github.com/prometheus
              desc: the engine reports through Observer
            - pkg: github.com/spf13/cobra
              desc: the engine has no command line
            - pkg: k8s.io/client-go/util/workqueue
              desc: queues belong to controllers
        # The layers of docs/architecture.md, from the top. Only a layer and those above it may import it.
        layer-commands:
          files: ["$all", "!$test", "!${config-path}/cmd/**", "!${config-path}/examples/**", "!${config-path}/test/**", "!${config-path}/internal/cli/**", "!${config-path}/internal/controller/**", "!${config-path}/internal/metrics/**"]
          deny:
            - {pkg: github.com/svm-controller/svm-controller/internal/cli, desc: imports go down the layers}
            - {pkg: github.com/svm-controller/svm-controller/internal/controller, desc: imports go down the layers}
            - {pkg: github.com/svm-controller/svm-controller/internal/metrics, desc: imports go down the layers}
        layer-operations:
          files: ["$all", "!$test", "!${config-path}/cmd/**", "!${config-path}/examples/**", "!${config-path}/test/**", "!${config-path}/internal/cli/**", "!${config-path}/internal/controller/**", "!${config-path}/internal/metrics/**", "!${config-path}/internal/migrate/**", "!${config-path}/internal/selection/**", "!${config-path}/internal/status/**", "!${config-path}/internal/verify/**", "!${config-path}/internal/inspect/**", "!${config-path}/internal/keycheck/**", "!${config-path}/internal/rotate/**", "!${config-path}/internal/upgrade/**", "!${config-path}/internal/repair/**", "!${config-path}/internal/crdchange/**", "!${config-path}/internal/preflight/**", "!${config-path}/internal/manifests/**", "!${config-path}/internal/provenance/**"]
          deny:
            - {pkg: github.com/svm-controller/svm-controller/internal/migrate, desc: imports go down the layers}
            - {pkg: github.com/svm-controller/svm-controller/internal/selection, desc: imports go down the layers}
            - {pkg: github.com/svm-controller/svm-controller/internal/status, desc: imports go down the layers}
            - {pkg: github.com/svm-controller/svm-controller/internal/verify, desc: imports go down the layers}
            - {pkg: github.com/svm-controller/svm-controller/internal/inspect, desc: imports go down the layers}
            - {pkg: github.com/svm-controller/svm-controller/internal/keycheck, desc: imports go down the layers}
            - {pkg: github.com/svm-controller/svm-controller/internal/rotate, desc: imports go down the layers}
            - {pkg: github.com/svm-controller/svm-controller/internal/upgrade, desc: imports go down the layers}
            - {pkg: github.com/svm-controller/svm-controller/internal/repair, desc: imports go down the layers}
            - {pkg: github.com/svm-controller/svm-controller/internal/crdchange, desc: imports go down the layers}
            - {pkg: github.com/svm-controller/svm-controller/internal/preflight, desc: imports go down the layers}
            - {pkg: github.com/svm-controller/svm-controller/internal/manifests, desc: imports go down the layers}
            - {pkg: github.com/svm-controller/svm-controller/internal/provenance, desc: imports go down the layers}
        layer-public-api:
          files: ["$all", "!$test", "!${config-path}/cmd/**", "!${config-path}/examples/**", "!${config-path}/test/**", "!${config-path}/internal/cli/**", "!${config-path}/internal/controller/**", "!${config-path}/internal/metrics/**", "!${config-path}/internal/migrate/**", "!${config-path}/internal/selection/**", "!${config-path}/internal/status/**", "!${config-path}/internal/verify/**", "!${config-path}/internal/inspect/**", "!${config-path}/internal/keycheck/**", "!${config-path}/internal/rotate/**", "!${config-path}/internal/upgrade/**", "!${config-path}/internal/repair/**", "!${config-path}/internal/crdchange/**", "!${config-path}/internal/preflight/**", "!${config-path}/internal/manifests/**", "!${config-path}/internal/provenance/**", "!${config-path}/pkg/migrator/**", "!${config-path}/pkg/apis/**", "!${config-path}/internal/request/**", "!${config-path}/internal/svmclient/**"]
          deny:
            - {pkg: github.com/svm-controller/svm-controller/pkg/migrator, desc: imports go down the layers}
            - {pkg: github.com/svm-controller/svm-controller/pkg/apis, desc: imports go down the layers}
            - {pkg: github.com/svm-controller/svm-controller/internal/request, desc: imports go down the layers}
            - {pkg: github.com/svm-controller/svm-controller/internal/svmclient, desc: imports go down the layers}
        layer-writer:
          files: ["$all", "!$test", "!${config-path}/cmd/**", "!${config-path}/examples/**", "!${config-path}/test/**", "!${config-path}/internal/cli/**", "!${config-path}/internal/controller/**", "!${config-path}/internal/metrics/**", "!${config-path}/internal/migrate/**", "!${config-path}/internal/selection/**", "!${config-path}/internal/status/**", "!${config-path}/internal/verify/**", "!${config-path}/internal/inspect/**", "!${config-path}/internal/keycheck/**", "!${config-path}/internal/rotate/**", "!${config-path}/internal/upgrade/**", "!${config-path}/internal/repair/**", "!${config-path}/internal/crdchange/**", "!${config-path}/internal/preflight/**", "!${config-path}/internal/manifests/**", "!${config-path}/internal/provenance/**", "!${config-path}/pkg/migrator/**", "!${config-path}/pkg/apis/**", "!${config-path}/internal/request/**", "!${config-path}/internal/svmclient/**", "!${config-path}/internal/writer/**", "!${config-path}/pkg/gcmonitor/**"]
          deny:
            - {pkg: github.com/svm-controller/svm-controller/internal/writer, desc: imports go down the layers}
            - {pkg: github.com/svm-controller/svm-controller/pkg/gcmonitor, desc: imports go down the layers}
        layer-evidence:
          files: ["$all", "!$test", "!${config-path}/cmd/**", "!${config-path}/examples/**", "!${config-path}/test/**", "!${config-path}/internal/cli/**", "!${config-path}/internal/controller/**", "!${config-path}/internal/metrics/**", "!${config-path}/internal/migrate/**", "!${config-path}/internal/selection/**", "!${config-path}/internal/status/**", "!${config-path}/internal/verify/**", "!${config-path}/internal/inspect/**", "!${config-path}/internal/keycheck/**", "!${config-path}/internal/rotate/**", "!${config-path}/internal/upgrade/**", "!${config-path}/internal/repair/**", "!${config-path}/internal/crdchange/**", "!${config-path}/internal/preflight/**", "!${config-path}/internal/manifests/**", "!${config-path}/internal/provenance/**", "!${config-path}/pkg/migrator/**", "!${config-path}/pkg/apis/**", "!${config-path}/internal/request/**", "!${config-path}/internal/svmclient/**", "!${config-path}/internal/writer/**", "!${config-path}/pkg/gcmonitor/**", "!${config-path}/internal/evidence/**"]
          deny:
            - {pkg: github.com/svm-controller/svm-controller/internal/evidence, desc: imports go down the layers}
        layer-assurance:
          files: ["$all", "!$test", "!${config-path}/cmd/**", "!${config-path}/examples/**", "!${config-path}/test/**", "!${config-path}/internal/cli/**", "!${config-path}/internal/controller/**", "!${config-path}/internal/metrics/**", "!${config-path}/internal/migrate/**", "!${config-path}/internal/selection/**", "!${config-path}/internal/status/**", "!${config-path}/internal/verify/**", "!${config-path}/internal/inspect/**", "!${config-path}/internal/keycheck/**", "!${config-path}/internal/rotate/**", "!${config-path}/internal/upgrade/**", "!${config-path}/internal/repair/**", "!${config-path}/internal/crdchange/**", "!${config-path}/internal/preflight/**", "!${config-path}/internal/manifests/**", "!${config-path}/internal/provenance/**", "!${config-path}/pkg/migrator/**", "!${config-path}/pkg/apis/**", "!${config-path}/internal/request/**", "!${config-path}/internal/svmclient/**", "!${config-path}/internal/writer/**", "!${config-path}/pkg/gcmonitor/**", "!${config-path}/internal/evidence/**", "!${config-path}/internal/assurance/**"]
          deny:
            - {pkg: github.com/svm-controller/svm-controller/internal/assurance, desc: imports go down the layers}
        layer-apiservers:
          files: ["$all", "!$test", "!${config-path}/cmd/**", "!${config-path}/examples/**", "!${config-path}/test/**", "!${config-path}/internal/cli/**", "!${config-path}/internal/controller/**", "!${config-path}/internal/metrics/**", "!${config-path}/internal/migrate/**", "!${config-path}/internal/selection/**", "!${config-path}/internal/status/**", "!${config-path}/internal/verify/**", "!${config-path}/internal/inspect/**", "!${config-path}/internal/keycheck/**", "!${config-path}/internal/rotate/**", "!${config-path}/internal/upgrade/**", "!${config-path}/internal/repair/**", "!${config-path}/internal/crdchange/**", "!${config-path}/internal/preflight/**", "!${config-path}/internal/manifests/**", "!${config-path}/internal/provenance/**", "!${config-path}/pkg/migrator/**", "!${config-path}/pkg/apis/**", "!${config-path}/internal/request/**", "!${config-path}/internal/svmclient/**", "!${config-path}/internal/writer/**", "!${config-path}/pkg/gcmonitor/**", "!${config-path}/internal/evidence/**", "!${config-path}/internal/assurance/**", "!${config-path}/internal/apiservers/**"]
          deny:
            - {pkg: github.com/svm-controller/svm-controller/internal/apiservers, desc: imports go down the layers}
        layer-storage:
          files: ["$all", "!$test", "!${config-path}/cmd/**", "!${config-path}/examples/**", "!${config-path}/test/**", "!${config-path}/internal/cli/**", "!${config-path}/internal/controller/**", "!${config-path}/internal/metrics/**", "!${config-path}/internal/migrate/**", "!${config-path}/internal/selection/**", "!${config-path}/internal/status/**", "!${config-path}/internal/verify/**", "!${config-path}/internal/inspect/**", "!${config-path}/internal/keycheck/**", "!${config-path}/internal/rotate/**", "!${config-path}/internal/upgrade/**", "!${config-path}/internal/repair/**", "!${config-path}/internal/crdchange/**", "!${config-path}/internal/preflight/**", "!${config-path}/internal/manifests/**", "!${config-path}/internal/provenance/**", "!${config-path}/pkg/migrator/**", "!${config-path}/pkg/apis/**", "!${config-path}/internal/request/**", "!${config-path}/internal/svmclient/**", "!${config-path}/internal/writer/**", "!${config-path}/pkg/gcmonitor/**", "!${config-path}/internal/evidence/**", "!${config-path}/internal/assurance/**", "!${config-path}/internal/apiservers/**", "!${config-path}/internal/storage/**"]
          deny:
            - {pkg: github.com/svm-controller/svm-controller/internal/storage, desc: imports go down the layers}
        layer-encryption:
          files: ["$all", "!$test", "!${config-path}/cmd/**", "!${config-path}/examples/**", "!${config-path}/test/**", "!${config-path}/internal/cli/**", "!${config-path}/internal/controller/**", "!${config-path}/internal/metrics/**", "!${config-path}/internal/migrate/**", "!${config-path}/internal/selection/**", "!${config-path}/internal/status/**", "!${config-path}/internal/verify/**", "!${config-path}/internal/inspect/**", "!${config-path}/internal/keycheck/**", "!${config-path}/internal/rotate/**", "!${config-path}/internal/upgrade/**", "!${config-path}/internal/repair/**", "!${config-path}/internal/crdchange/**", "!${config-path}/internal/preflight/**", "!${config-path}/internal/manifests/**", "!${config-path}/internal/provenance/**", "!${config-path}/pkg/migrator/**", "!${config-path}/pkg/apis/**", "!${config-path}/internal/request/**", "!${config-path}/internal/svmclient/**", "!${config-path}/internal/writer/**", "!${config-path}/pkg/gcmonitor/**", "!${config-path}/internal/evidence/**", "!${config-path}/internal/assurance/**", "!${config-path}/internal/apiservers/**", "!${config-path}/internal/storage/**", "!${config-path}/internal/encryption/**"]
          deny:
            - {pkg: github.com/svm-controller/svm-controller/internal/encryption, desc: imports go down the layers}
        layer-crd:
          files: ["$all", "!$test", "!${config-path}/cmd/**", "!${config-path}/examples/**", "!${config-path}/test/**", "!${config-path}/internal/cli/**", "!${config-path}/internal/controller/**", "!${config-path}/internal/metrics/**", "!${config-path}/internal/migrate/**", "!${config-path}/internal/selection/**", "!${config-path}/internal/status/**", "!${config-path}/internal/verify/**", "!${config-path}/internal/inspect/**", "!${config-path}/internal/keycheck/**", "!${config-path}/internal/rotate/**", "!${config-path}/internal/upgrade/**", "!${config-path}/internal/repair/**", "!${config-path}/internal/crdchange/**", "!${config-path}/internal/preflight/**", "!${config-path}/internal/manifests/**", "!${config-path}/internal/provenance/**", "!${config-path}/pkg/migrator/**", "!${config-path}/pkg/apis/**", "!${config-path}/internal/request/**", "!${config-path}/internal/svmclient/**", "!${config-path}/internal/writer/**", "!${config-path}/pkg/gcmonitor/**", "!${config-path}/internal/evidence/**", "!${config-path}/internal/assurance/**", "!${config-path}/internal/apiservers/**", "!${config-path}/internal/storage/**", "!${config-path}/internal/encryption/**", "!${config-path}/internal/crd/**", "!${config-path}/internal/references/**"]
          deny:
            - {pkg: github.com/svm-controller/svm-controller/internal/crd, desc: imports go down the layers}
        operations-do-not-print:
          files: ["${config-path}/internal/**", "!${config-path}/internal/cli/**"]
          deny:
            - {pkg: github.com/spf13/cobra, desc: only internal/cli has commands}
        pure-rules:
          files: ["${config-path}/internal/assurance/**"]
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
