package profile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/policy"
)

// Policy is the location of a profile's policy files.
type Policy struct {
	Dir, Agent string
	// IsKnown is false if the location depends on an expression, or on DSH's working folder.
	IsKnown bool
}

func policyOf(settings *config.Config, expressions []string) Policy {
	p := Policy{Dir: settings.LimitsDir, Agent: settings.LimitsAgent}
	p.IsKnown = !slices.Contains(expressions, "limitsDir") && !slices.Contains(expressions, "limitsAgent") && (filepath.IsAbs(p.Dir) || p.Exists())
	return p
}

// Exists reports whether any policy file applies to the agent.
func (p Policy) Exists() bool {
	_, err := policy.Load(p.Dir, p.Agent)
	return !errors.Is(err, policy.ErrNoFile)
}

// WriteDefault writes the default policy if there is none and it can, and reports the outcome to out.
func (p Policy) WriteDefault(out io.Writer) error {
	if !p.IsKnown {
		fmt.Fprintln(out, "Wrote no policy, since only DSH can tell where limitsDir is. With no policy file, the strict limits apply.")
		return nil
	}
	path, created, err := policy.WriteDefault(p.Dir, p.Agent)
	// Under systemd an install runs before each start of DSH, and the folder belongs to root.
	switch isReadOnly := errors.Is(err, os.ErrPermission) || errors.Is(err, syscall.EROFS); {
	case isReadOnly && created:
		fmt.Fprintf(out, "%s has no policy, and this user can't write one there, so the strict limits apply.\n", p.Dir)
	case err != nil && !isReadOnly:
		return fmt.Errorf("write the default policy, without which the strict limits apply: %w", err)
	case created:
		fmt.Fprintf(out, "Wrote the default limits on wake-ups and goals to %s.\n", path)
	}
	return nil
}
