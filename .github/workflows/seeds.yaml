# The seeded tests, each night with seeds that have never run. A failure names its seed.
name: Fresh seeds

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  make:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-latest
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        target: [chaos, key-verdicts, crd-verdicts, simulation, unattended, crd-kills, rotation-kills, rotation-mistakes, rotation-changes, less-evidence]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
          cache-dependency-path: "**/go.sum"
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/cache@v4
        with:
          path: ~/.cache/svm-controller
          key: seeds-${{ hashFiles('hack/kubernetes/go.mod', 'hack/tools/go.mod', 'test/harness/kubernetes.go') }}
      # No target takes more than 1000 seeds.
      - run: make ${{ matrix.target }} K8S_VERSION=1.37 FIRST_SEED=${{ github.run_number }}001
