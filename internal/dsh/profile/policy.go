package profile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/fileio"
)

// oldLimit is a limit that the first dsh-tool-bridge kept in its row.
type oldLimit struct {
	profileKey, policyKey string
	// fallback is what that bridge took for a missing key.
	fallback any
	// in returns the limit's size in a policy. A larger one is stricter, unless isCeiling.
	in        func(policy.Policy) int
	isCeiling bool
}

var oldLimits = []oldLimit{
	{"createLimit", "createLimitCount", 3, func(p policy.Policy) int { return p.GoalsPerWindow }, true},
	{"createWindowMinutes", "createWindowMinutes", 60, func(p policy.Policy) int { return int(p.GoalWindow.Minutes()) }, false},
	{"blockedAfterRounds", "blockAfterRoundsCount", 3, func(p policy.Policy) int { return p.RoundsBeforeBlock }, false},
	{"heartbeatMinIntervalSeconds", "minIntervalSeconds", 1800, func(p policy.Policy) int { return int(p.MinInterval.Seconds()) }, false},
	{"heartbeatMaxConsecutive", "maxConsecutiveCount", 6, func(p policy.Policy) int { return p.MaxStreak }, true},
	{"heartbeatMaxPerDay", "maxPerDayCount", 48, func(p policy.Policy) int { return p.MaxPerDay }, true},
	{"heartbeatDayZone", "dayZone", "Europe/Moscow", func(policy.Policy) int { return 0 }, true},
	{"heartbeatHumanKinds", "humanKinds", []any{"user"}, func(p policy.Policy) int { return len(p.HumanKinds) }, true},
}

func (l oldLimit) isStricter(a, b policy.Policy) bool {
	return l.in(a) != l.in(b) && l.in(a) < l.in(b) == l.isCeiling
}

func hasOldLimits(bridge *mapping) bool {
	return slices.ContainsFunc(oldLimits, func(limit oldLimit) bool { return bridge.find(limit.profileKey) != nil })
}

// oldPolicyFolder returns the folder in which a later dsh-tool-bridge found a policy although nothing names it.
func oldPolicyFolder(bridge *mapping) string {
	if bridge.find("limitsDir") != nil || os.Getenv("AGENT_LIMITS_DIR") != "" || hasOldLimits(bridge) {
		return ""
	}
	for _, dir := range []string{"limits", "/etc/agent-limits"} {
		if (policyFiles{dir: dir, agent: cmp.Or(get[string](bridge, "limitsAgent"), "agent")}).exist() {
			dir, _ = filepath.Abs(dir)
			return dir
		}
	}
	return ""
}

// policyFiles are one agent's policy files. Each change to them is told to out.
type policyFiles struct {
	dir, agent string
	out        io.Writer
}

// preparePolicy sees that there is a policy, and that it is no looser than the old bridge's, which may be nil.
func preparePolicy(settings *config.Config, expressions []string, oldBridge *row, out io.Writer) error {
	files := policyFiles{settings.LimitsDir, settings.LimitsAgent, out}
	var old *mapping
	if oldBridge != nil {
		old = oldBridge.config
	}
	isKnown := !slices.Contains(expressions, "limitsDir") && !slices.Contains(expressions, "limitsAgent") &&
		(filepath.IsAbs(files.dir) || files.exist())
	if dir, agent := get[string](old, "limitsDir"), get[string](old, "limitsAgent"); cmp.Or(dir, files.dir) != files.dir || cmp.Or(agent, files.agent) != files.agent {
		fmt.Fprintf(out, "The old bridge's policy, %s in %s, no longer applies. Copy its limits to the new one.\n", cmp.Or(agent, "agent"), cmp.Or(dir, "its default folder"))
	}
	hadFiles := old.find("limitsDir") != nil || old.find("limitsAgent") != nil
	switch {
	case !isKnown && hasOldLimits(old):
		return errors.New("the old bridge's limits must go into the policy, but only DSH can tell where that is; name it with --limits-dir and --limits-agent")
	case !isKnown:
		fmt.Fprintln(out, "Wrote no policy, since only DSH can tell where limitsDir is. With no policy file, the strict limits apply.")
		return nil
	case hadFiles && !hasOldLimits(old) && !files.exist():
		fmt.Fprintf(out, "Found no policy of the old bridge's in %s, so the strict limits apply. If it is elsewhere, set limitsDir.\n", files.dir)
		return nil
	}
	path, isNew, err := policy.WriteDefault(files.dir, files.agent)
	// Under systemd an install comes before each start of DSH, and the folder is root's.
	if (errors.Is(err, os.ErrPermission) || errors.Is(err, syscall.EROFS)) && !hasOldLimits(old) {
		fmt.Fprintf(out, "%s has no policy, and this user can't write one there, so the strict limits apply.\n", files.dir)
		return nil
	}
	if err != nil {
		return fmt.Errorf("write the default policy, without which the strict limits apply: %w", err)
	}
	if isNew {
		fmt.Fprintf(out, "Wrote the default limits on wake-ups and goals to %s.\n", path)
	}
	if oldBridge == nil {
		return nil
	}
	if err := files.commentOutFaults(); err != nil {
		fmt.Fprintf(out, "The strict limits apply until you mend the policy:\n%v\n", err)
	}
	if !hasOldLimits(old) {
		return nil
	}
	if err = files.takeLimits(old, isNew); err != nil && isNew {
		// The next install would take the defaults in it for its owner's choice.
		return errors.Join(err, os.Remove(path))
	}
	return err
}

func (f policyFiles) exist() bool {
	_, err := policy.Load(f.dir, f.agent)
	return !errors.Is(err, policy.ErrNoFile)
}

// takeLimits writes the limits of the old bridge's row to the policy: all of them, or else those that are stricter.
func (f policyFiles) takeLimits(old *mapping, all bool) error {
	for _, limit := range oldLimits {
		value := limit.fallback
		if written := get[any](old, limit.profileKey); written != nil {
			value = written
		}
		before, err := policy.Load(f.dir, f.agent)
		if err != nil {
			return fmt.Errorf("the old bridge's limits must go into the policy, which needs mending first: %w", err)
		}
		undo, err := f.set(limit.policyKey, inline(value))
		if err != nil {
			return err
		}
		after, err := policy.Load(f.dir, f.agent)
		if err != nil {
			return errors.Join(fmt.Errorf("the old bridge's %s, %s, can't go into the policy; change it in its row: %w", limit.profileKey, inline(value), err), undo())
		}
		if !all && !limit.isStricter(after.Policy, before.Policy) {
			if err := undo(); err != nil {
				return err
			}
		} else if old.find(limit.profileKey) != nil || !all {
			fmt.Fprintf(f.out, "Took the old bridge's %s into the policy, as %s: %s.\n", limit.profileKey, limit.policyKey, inline(value))
		}
	}
	return nil
}

// commentOutFaults turns the keys that the old bridge let pass, and subgate refuses, into comments.
// A limit among them gets its strict value, since its default may be looser. The error is what is still wrong.
func (f policyFiles) commentOutFaults() error {
	_, loadErr := policy.Load(f.dir, f.agent)
	joined, _ := loadErr.(interface{ Unwrap() []error })
	if joined == nil {
		return loadErr
	}
	var strict []oldLimit
	for _, each := range joined.Unwrap() {
		fault, isFault := errors.AsType[*policy.Fault](each)
		if !isFault {
			continue
		}
		changed, err := editText(fault.File, func(text string) string { return commentOutKey(text, fault.Line, fault.Key) })
		if err != nil {
			return errors.Join(loadErr, err)
		}
		if changed {
			fmt.Fprintf(f.out, "Commented out %v.\n", strings.TrimSuffix(fault.Error(), "."))
			strict = append(strict, slices.DeleteFunc(slices.Clone(oldLimits), func(limit oldLimit) bool {
				_, isNumber := limit.fallback.(int)
				return !isNumber || !strings.EqualFold(limit.policyKey, fault.Key)
			})...)
		}
	}
	for _, limit := range strict {
		if _, err := f.set(limit.policyKey, fmt.Sprint(limit.in(policy.Strict()))); err != nil {
			return err
		}
		fmt.Fprintf(f.out, "Set %s to its strict value, %d.\n", limit.policyKey, limit.in(policy.Strict()))
	}
	_, err := policy.Load(f.dir, f.agent)
	return err
}

// commentOutKey turns a key's line, counted from 1, and those nested under it into comments.
// It leaves a line alone that the key doesn't start, since that may hold other keys.
func commentOutKey(text string, number int, key string) string {
	lines := strings.SplitAfter(text, "\n")
	if number > len(lines) || !regexp.MustCompile(`^\s*["']?`+regexp.QuoteMeta(key)+`["']?\s*:`).MatchString(lines[number-1]) {
		return text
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
	return strings.Join(lines, "")
}

// set gives a key a value in the agent's own file, which has the last word.
func (f policyFiles) set(key, value string) (undo func() error, err error) {
	path := filepath.Join(f.dir, f.agent+".yml")
	original, readErr := os.ReadFile(path)
	undo = func() error {
		if readErr != nil {
			return os.Remove(path)
		}
		_, err := fileio.WriteIfChanged(path, original, 0o644)
		return err
	}
	_, err = editText(path, func(text string) string {
		if at := regexp.MustCompile(`(?im)^ *(` + key + `) *:[^\r\n]*`).FindStringSubmatchIndex(text); at != nil {
			// The old value may go on below its key. Those lines stay, as comments.
			rest := commentOutKey(text[at[0]:], 1, text[at[2]:at[3]])
			return text[:at[2]] + key + ": " + value + rest[strings.IndexAny(rest+"\n", "\r\n"):]
		}
		if text != "" && !strings.HasSuffix(text, "\n") {
			text += "\n"
		}
		return text + key + ": " + value + "\n"
	})
	return undo, err
}

// editText takes a missing file for an empty one.
func editText(path string, edit func(string) string) (changed bool, err error) {
	text, err := fileio.ReadText(path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return false, err
	}
	if edited := edit(text); edited != text {
		return fileio.WriteIfChanged(path, []byte(edited), 0o644)
	}
	return false, nil
}
