#!/bin/sh
# Usage: install-golangci-lint.sh VERSION LINK
# Links that version of golangci-lint from PATH, from conda-forge, or else from a build of its Go module.
set -eu

version=$1
link=$2
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/svm-controller/golangci-lint-$version
binary=$prefix/bin/golangci-lint

from_conda() {
	for client in micromamba mamba conda; do
		command -v "$client" >/dev/null || continue
		"$client" create -q -y -p "$prefix" --override-channels -c conda-forge "golangci-lint=$version" && return
	done
	return 1
}

if golangci-lint version 2>/dev/null | grep -qF "version $version "; then
	binary=$(command -v golangci-lint)
elif [ ! -x "$binary" ]; then
	from_conda || GOBIN=$prefix/bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$version"
fi

mkdir -p "$(dirname "$link")"
ln -sf "$binary" "$link"
