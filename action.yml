name: Check CRDs against a cluster
description: Says what would break if the CRDs of a pull request were applied. It changes nothing.
inputs:
  paths:
    description: Files and folders with the CRDs, one on each line.
    required: true
  flags:
    description: Further flags of kubectl svm check, one on each line, such as --allow-unsafe.
    default: ""
outputs:
  verdict:
    description: The worst verdict, or Error if there is none.
    value: ${{ steps.check.outputs.verdict }}
runs:
  using: composite
  steps:
    - uses: actions/setup-go@v5
      with:
        go-version: "1.26"
        cache: false
    - shell: bash
      run: go build -C "$GITHUB_ACTION_PATH" -o "$RUNNER_TEMP/kubectl-svm" ./cmd/kubectl-svm
    - id: check
      shell: bash
      env:
        SVM_PATHS: ${{ inputs.paths }}
        SVM_FLAGS: ${{ inputs.flags }}
      run: '"$GITHUB_ACTION_PATH/deploy/action/check.sh" "$RUNNER_TEMP/kubectl-svm"'
