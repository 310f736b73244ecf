// Package plugin holds the JavaScript that runs inside DSH.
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
//go:embed *.js
var Files embed.FS

// Digest identifies the modules in a folder, so that a stale copy can be told from [Files].
func Digest(folder fs.FS) (string, error) {
	names, err := fs.Glob(folder, "*.js")
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	for _, name := range names {
		source, err := fs.ReadFile(folder, name)
		if err != nil {
			return "", err
		}
		fmt.Fprintf(hash, "%s %d\n%s", name, len(source), source)
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}
