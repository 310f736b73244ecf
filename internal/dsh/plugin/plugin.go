// Package plugin holds the JavaScript that runs inside DSH.
//
// The folder compat holds all that differs between versions of DSH. It tells them apart by their
// features, never by their numbers. The folder contract holds types, which only tsc reads.
package plugin

import (
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"fmt"
	"io/fs"
)

// Files holds the plugin's modules. DSH loads index.js.
//
//go:embed *.js */*.js
var Files embed.FS

// Modules returns the paths of the modules in [Files], or in a copy of it.
func Modules(folder fs.FS) []string {
	top, _ := fs.Glob(folder, "*.js") // Only a bad pattern is an error.
	nested, _ := fs.Glob(folder, "*/*.js")
	return append(top, nested...)
}

// Digest identifies the modules in a folder, so that a stale copy can be distinguished from [Files].
func Digest(folder fs.FS) (string, error) {
	hash := sha256.New()
	for _, name := range Modules(folder) {
		source, err := fs.ReadFile(folder, name)
		if err != nil {
			return "", err
		}
		fmt.Fprintf(hash, "%s %d\n%s", name, len(source), source)
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}
