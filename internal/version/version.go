// Package version says which build of the project is running.
package version

import (
	"runtime"
	"runtime/debug"
)

// release is set by the linker for release builds:
//
//	-X github.com/svm-controller/svm-controller/internal/version.release=v1.2.3
var release string

// String returns the release, or else the module version that the Go toolchain recorded.
func String() string {
	if release != "" {
		return release
	}
	info, ok := debug.ReadBuildInfo()
	if ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

// UserAgent returns the User-Agent header of the named program.
func UserAgent(program string) string {
	return program + "/" + String() + " (" + runtime.GOOS + "/" + runtime.GOARCH + ")"
}
