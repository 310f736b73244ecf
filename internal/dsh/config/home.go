package config

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
)

// Home returns the home folder of a DSH that has this process's environment.
func Home() (string, error) {
	home := HomeOf(os.Getenv("DSH_HOME"), os.Getenv("HOME"))
	if home == "" {
		return "", errors.New("find DSH's home: $HOME is not set; set DSH_HOME")
	}
	return filepath.Abs(home)
}

// HomeOf returns DSH's home folder as DSH derives it: $DSH_HOME, or else .dsh in the user's home. It returns "" if it needs the
// user's home and that is unknown.
func HomeOf(dshHome, userHome string) string {
	if strings.TrimSpace(dshHome) == "" {
		dshHome = "~/.dsh"
	}
	if dshHome != "~" && !strings.HasPrefix(dshHome, "~/") {
		return filepath.Clean(dshHome)
	}
	if userHome == "" {
		return ""
	}
	return filepath.Join(userHome, dshHome[1:])
}
