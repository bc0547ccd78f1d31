name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  make:
    name: make ${{ matrix.targets }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        targets:
          - lint verify test-alerts
          - test-unit
          - test K8S_VERSION=1.37
          - test-long K8S_VERSION=1.37
          - test
          - test-main-paths K8S_VERSION=1.30
          - demo
          - dist
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
          cache-dependency-path: "**/go.sum"
      # The tests get Kubernetes, Helm and Prometheus with it.
      - uses: mamba-org/setup-micromamba@v2
      # Where no download has the release, Kubernetes is built from source.
      - uses: actions/cache@v4
        with:
          path: ~/.cache/svm-controller
          key: servers-${{ matrix.targets }}-${{ hashFiles('hack/kubernetes/go.mod', 'hack/tools/go.mod', 'test/harness/kubernetes.go') }}
      - name: Install promtool
        if: contains(matrix.targets, 'test-alerts')
        run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends prometheus
      - run: make ${{ matrix.targets }}
