# A GitHub workflow that checks a pull request's CRDs against a cluster. Copy it to .github/workflows.
name: Check CRDs

on:
  pull_request:
    paths: ["crds/**"]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - name: Write the kubeconfig
        env:
          CONTENT: ${{ secrets.KUBECONFIG }}
        run: |
          umask 077
          printf '%s\n' "$CONTENT" >"$RUNNER_TEMP/kubeconfig"
          echo "KUBECONFIG=$RUNNER_TEMP/kubeconfig" >>"$GITHUB_ENV"
      - uses: svm-controller/svm-controller@main
        with:
          paths: crds
