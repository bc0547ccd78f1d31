#!/usr/bin/env bash
# Runs check with the plugin in $1, and exits with its code. Its output reaches the log only through
# report.jq, since the runner would obey a workflow command in it.
set -euo pipefail

args=()
while read -r path; do
	[ -z "$path" ] || args+=(--filename "\"${path//\"/\"\"}\"") # The flag takes CSV.
done <<<"${SVM_PATHS//$'\r'/}"
while read -r flag; do
	[ -z "$flag" ] || args+=("$flag")
done <<<"${SVM_FLAGS//$'\r'/}"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
code=0
"$1" check "${args[@]}" --output=json >"$work/result" 2>"$work/errors" </dev/null || code=$?

report() {
	jq --null-input --raw-output --slurpfile results "$work/result" --rawfile errors "$work/errors" \
		--argjson code "$code" --arg part "$1" --from-file "$(dirname "$0")/report.jq"
}
report annotations
report summary >>"$GITHUB_STEP_SUMMARY"
report outputs >>"$GITHUB_OUTPUT"
exit "$code"
