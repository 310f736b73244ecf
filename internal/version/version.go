// Package version says which build of subgate is running.
package version

import (
	"runtime/debug"
	"strings"
)

// release is set by the linker for packaged builds.
var release string

// String returns the version, with no leading "v".
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version[1:]
	}
	return "0.0.0-dev"
}
