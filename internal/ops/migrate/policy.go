package migrate

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/dsh/profile"
	"github.com/subgate/subgate/internal/fileio"
)

// limit is a limit that the first dsh-tool-bridge kept in its row.
type limit struct {
	profileKey, policyKey string
	// fallback is the value that the bridge used if the key was missing.
	fallback any
	// sizeIn returns the limit's value in a policy, or for a list its length.
	sizeIn func(policy.Policy) int
	// isCeiling is true if a smaller size is stricter.
	isCeiling bool
}

var limits = []limit{
	{"createLimit", "createLimitCount", 3, func(p policy.Policy) int { return p.GoalsPerWindow }, true},
	{"createWindowMinutes", "createWindowMinutes", 60, func(p policy.Policy) int { return int(p.GoalWindow.Minutes()) }, false},
	{"blockedAfterRounds", "blockAfterRoundsCount", 3, func(p policy.Policy) int { return p.RoundsBeforeBlock }, false},
	{"heartbeatMinIntervalSeconds", "minIntervalSeconds", 1800, func(p policy.Policy) int { return int(p.MinInterval.Seconds()) }, false},
	{"heartbeatMaxConsecutive", "maxConsecutiveCount", 6, func(p policy.Policy) int { return p.MaxStreak }, true},
	{"heartbeatMaxPerDay", "maxPerDayCount", 48, func(p policy.Policy) int { return p.MaxPerDay }, true},
	{"heartbeatDayZone", "dayZone", "Europe/Moscow", func(policy.Policy) int { return 0 }, true},
	{"heartbeatHumanKinds", "humanKinds", []any{"user"}, func(p policy.Policy) int { return len(p.HumanKinds) }, true},
}

// isStricter reports whether a value from the bridge's row is stricter than the limit in a policy.
func (l limit) isStricter(value any, than policy.Policy) bool {
	size, _ := strconv.ParseFloat(fmt.Sprint(value), 64) // A time zone has the size 0.
	if list, isList := value.([]any); isList {
		size = float64(len(list))
	}
	return int(size) != l.sizeIn(than) && int(size) < l.sizeIn(than) == l.isCeiling
}

// bridgeConfig is the config of a dsh-tool-bridge row.
type bridgeConfig struct{ *profile.Mapping }

func (c bridgeConfig) text(key string) string { return profile.Get[string](c.Mapping, key) }

func (c bridgeConfig) hasLimits() bool {
	return slices.ContainsFunc(limits, func(l limit) bool { return c.Has(l.profileKey) })
}

func (c bridgeConfig) valueOf(l limit) any {
	if value := profile.Get[any](c.Mapping, l.profileKey); value != nil {
		return value
	}
	return l.fallback
}

// implicitPolicyDir returns the folder in which a later dsh-tool-bridge found its policy without being told, or "".
func (c bridgeConfig) implicitPolicyDir() string {
	if c.Has("limitsDir") || os.Getenv("AGENT_LIMITS_DIR") != "" || c.hasLimits() {
		return ""
	}
	for _, dir := range []string{"limits", "/etc/agent-limits"} {
		if (profile.Policy{Dir: dir, Agent: cmp.Or(c.text("limitsAgent"), "agent")}).Exists() {
			dir, _ = filepath.Abs(dir)
			return dir
		}
	}
	return ""
}

// preparePolicy makes sure that the new policy is no looser than the bridge's limits were.
func (c bridgeConfig) preparePolicy(files profile.Policy, out io.Writer) error {
	dir, agent := c.text("limitsDir"), c.text("limitsAgent")
	if cmp.Or(dir, files.Dir) != files.Dir || cmp.Or(agent, files.Agent) != files.Agent {
		fmt.Fprintf(out, "The old bridge's policy, %s in %s, no longer applies. Copy its limits to the new one.\n", cmp.Or(agent, "agent"), cmp.Or(dir, "its default folder"))
	}
	existed := files.Exists()
	if existed && files.IsKnown {
		if err := commentOutFaults(files, out); err != nil {
			fmt.Fprintf(out, "The strict limits apply until you fix the policy:\n%v\n", err)
		}
	}
	switch {
	case c.hasLimits():
		return c.copyLimits(files, !existed, out)
	case files.IsKnown && !existed && (c.Has("limitsDir") || c.Has("limitsAgent")):
		fmt.Fprintf(out, "Found no policy of the old bridge's in %s, so the strict limits apply. If it is elsewhere, set limitsDir.\n", files.Dir)
		return nil
	default:
		return files.WriteDefault(out)
	}
}

// copyLimits writes the limits in the bridge's row to the policy. An existing policy gets only those that are stricter.
func (c bridgeConfig) copyLimits(files profile.Policy, isNew bool, out io.Writer) error {
	if !files.IsKnown {
		return errors.New("the old bridge's limits must go into the policy, but only DSH can tell where that is; name it with --limits-dir and --limits-agent")
	}
	current, err := policy.Load(files.Dir, files.Agent)
	if err != nil && !isNew {
		return fmt.Errorf("the old bridge's limits must go into the policy, which needs fixing first: %w", err)
	}
	for _, l := range limits {
		if err := policy.Check(l.policyKey, plain(c.valueOf(l))); err != nil {
			return fmt.Errorf("the old bridge's %s can't go into the policy; change it in its row: %w", l.profileKey, err)
		}
	}
	for _, l := range limits {
		value := c.valueOf(l)
		if !isNew && !l.isStricter(value, current.Policy) {
			continue
		}
		if _, err := policy.Set(files.Dir, files.Agent, l.policyKey, plain(value)); err != nil {
			return err
		}
		if c.Has(l.profileKey) || !isNew {
			fmt.Fprintf(out, "Took the old bridge's %s into the policy, as %s: %s.\n", l.profileKey, l.policyKey, profile.Inline(value))
		}
	}
	return nil
}

// plain returns a value as it would be typed on a command line.
func plain(value any) string { return strings.ReplaceAll(profile.Inline(value), `"`, "") }

// commentOutFaults comments out the keys that the bridge tolerated and subgate refuses. A limit among them
// gets its strict value, since its default may be looser. The error describes what is still wrong.
func commentOutFaults(files profile.Policy, out io.Writer) error {
	_, loadErr := policy.Load(files.Dir, files.Agent)
	joined, _ := loadErr.(interface{ Unwrap() []error })
	if joined == nil {
		return loadErr
	}
	var strict []limit
	for _, each := range joined.Unwrap() {
		fault, isFault := errors.AsType[*policy.Fault](each)
		if !isFault {
			continue
		}
		changed, err := commentOut(fault)
		if err != nil {
			return errors.Join(loadErr, err)
		}
		if changed {
			fmt.Fprintf(out, "Commented out %v.\n", strings.TrimSuffix(fault.Error(), "."))
			strict = append(strict, slices.DeleteFunc(slices.Clone(limits), func(l limit) bool {
				_, isNumber := l.fallback.(int)
				return !isNumber || !strings.EqualFold(l.policyKey, fault.Key)
			})...)
		}
	}
	for _, l := range strict {
		value := strconv.Itoa(l.sizeIn(policy.Strict()))
		if _, err := policy.Set(files.Dir, files.Agent, l.policyKey, value); err != nil {
			return fmt.Errorf("%w\nAlso set %s again, or its default will apply", err, l.policyKey)
		}
		fmt.Fprintf(out, "Set %s to its strict value, %s.\n", l.policyKey, value)
	}
	_, err := policy.Load(files.Dir, files.Agent)
	return err
}

// commentOut turns the line of a faulty key, and the lines nested under it, into comments.
// It leaves the line alone unless the key starts it, since it may then hold other keys.
func commentOut(fault *policy.Fault) (changed bool, err error) {
	text, err := fileio.ReadText(fault.File)
	lines, number := strings.SplitAfter(text, "\n"), fault.Line
	if err != nil || number < 1 || number > len(lines) || !regexp.MustCompile(`^\s*["']?`+regexp.QuoteMeta(fault.Key)+`["']?\s*:`).MatchString(lines[number-1]) {
		return false, err
	}
	indentOf := func(line string) int { return len(line) - len(strings.TrimLeft(line, " -")) }
	indent := indentOf(lines[number-1])
	for i := number - 1; i < len(lines); i++ {
		if content := strings.TrimSpace(lines[i]); content == "" || content[0] == '#' {
			continue
		}
		if i >= number && (indentOf(lines[i]) <= indent || strings.HasPrefix(lines[i], "---")) {
			break
		}
		lines[i] = "# " + lines[i]
	}
	return fileio.WriteIfChanged(fault.File, []byte(strings.Join(lines, "")), 0o644)
}
