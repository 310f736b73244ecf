package instance

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/gateway/settings"
)

// assignment is one NAME=VALUE given to --set.
type assignment struct{ name, value string }

// parseAssignments sorts the arguments of --set into gateway settings and policy keys. It checks every
// name, and the values of policy keys. The settings' values are checked along with the rest of their file.
func parseAssignments(arguments []string) (gateway, limits []assignment, err error) {
	for _, argument := range arguments {
		name, value, found := strings.Cut(argument, "=")
		name, value = strings.TrimSpace(name), strings.TrimSpace(value)
		setting, isSetting := settings.Name(name)
		switch {
		case !found:
			return nil, nil, fmt.Errorf("--set takes NAME=VALUE, and %.100q has no =", argument)
		case isSetting:
			if loaded, _ := settings.Load([]string{setting + "="}); slices.Contains(loaded.Unknown, setting) {
				return nil, nil, fmt.Errorf("--set: no gateway reads %.100q; settings.md lists the settings", name)
			}
			gateway = append(gateway, assignment{setting, value})
		default:
			if err := policy.Check(name, value); err != nil && policy.IsKey(name) {
				return nil, nil, fmt.Errorf("--set %w", err)
			} else if err != nil {
				return nil, nil, fmt.Errorf("--set takes a gateway setting, which starts with %s, or a policy key: %w", settings.Prefix, err)
			}
			limits = append(limits, assignment{name, value})
		}
	}
	return gateway, limits, nil
}

// checkPolicyIsEditable returns an error unless --set can change the agent's policy.
func (m Machine) checkPolicyIsEditable(user string, withDSH bool) error {
	if !withDSH {
		return fmt.Errorf("--set changes the policy only of a DSH that systemd runs; add --dsh, or edit the file that `sudo subgate policy explain %s` names", user)
	}
	if _, err := policy.Load(m.path(limitsDir), user); err != nil && !errors.Is(err, policy.ErrNoFile) {
		return fmt.Errorf("fix the policy with an editor first: %w", err)
	}
	return nil
}

// setLimits writes policy keys to the agent's own policy file. A running DSH applies them without a restart.
func (m Machine) setLimits(user string, limits []assignment, out io.Writer) error {
	for _, limit := range limits {
		path, err := policy.Set(m.path(limitsDir), user, limit.name, limit.value)
		if err == nil {
			err = os.Chmod(path, 0o644) // DSH must be able to read it, whatever root's umask is.
		}
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "Set %s to %s in %s.\n", limit.name, limit.value, path)
	}
	return nil
}
