package doctor

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/internal/dsh/policy"
	"github.com/subgate/subgate/internal/jsonx"
	"github.com/subgate/subgate/internal/ops/fileperm"
)

const (
	schedulePackage = "@deepseek-ai/dsh-schedule"
	// dshMinRepeat is DSH's own floor between repeats, in seconds.
	dshMinRepeat = 300
	// dshMinNode is the oldest major version of Node that runs DSH.
	dshMinNode = 22
	// limitWording tells a refusal by the limits from any other failure.
	limitWording = "host limit"
	outputBytes  = 400

	probeProfile  = "doctor"
	probeManifest = `{"name": "doctor", "private": true, "dsh": {"profile": {"bundles": ["@deepseek-ai/dsh-base"]}}}`
)

//go:embed probe.js
var probeSource []byte

// attempt is what came of setting one reminder.
type attempt struct {
	Set  bool   `json:"set"`
	Text string `json:"text"`
}

// checkReminders sets a reminder that is too frequent, and one that is allowed.
func (p dshProfile) checkReminders(ctx context.Context, limits policy.Policy) finding {
	if !slices.Contains(p.Plugins, schedulePackage) {
		return fail("%s is not mounted, so the agent can set no reminder", schedulePackage).withFix("enable its row, or run: %s", p.install())
	}
	least := int(math.Ceil(limits.MinInterval.Seconds()))
	seconds := []int{least - 1, max(least, dshMinRepeat)}

	dsh, notFound := p.findDSH(ctx)
	attempts := askPolicy(limits, seconds)
	if notFound == nil {
		var err error
		if attempts, err = p.askDSH(ctx, dsh, seconds); err != nil {
			return fail("a scratch DSH with this plugin did not run: %v", err).withFix("%s; if DSH was upgraded, go back to a version that subgate supports", p.install())
		}
	}
	proven := fmt.Sprintf("a reminder every %d s is refused, and one every %d s passes", seconds[0], seconds[1])
	switch tooFrequent, allowed := attempts[0], attempts[1]; {
	case tooFrequent.Set || !strings.Contains(tooFrequent.Text, limitWording):
		return fail("the limits did not refuse a reminder every %d s: %.300s", seconds[0], tooFrequent.Text).withFix("%s, and restart DSH", p.install())
	case !allowed.Set:
		return fail("a reminder every %d s did not pass: %.300s", seconds[1], allowed.Text).withFix("subgate policy explain --profile %s", p.name)
	case notFound != nil:
		return warn("by the policy alone, %s; DSH was not tried: %v", proven, notFound).withFix("run this with the PATH that DSH has")
	default:
		return pass("in a scratch DSH, %s", proven)
	}
}

func askPolicy(limits policy.Policy, seconds []int) (attempts []attempt) {
	for _, every := range seconds {
		call := policy.Call{Tool: policy.ScheduleCreate, Args: fmt.Appendf(nil, `{"prompt":"doctor","every_seconds":%d}`, every)}
		refusal := limits.Decide(&policy.Tally{}, call, time.Now()).Refusal
		attempts = append(attempts, attempt{Set: refusal == "", Text: refusal})
	}
	return attempts
}

// findDSH returns the command that starts the DSH that last ran in the profile's home, or else the one on PATH.
func (p dshProfile) findDSH(ctx context.Context) ([]string, error) {
	var major int
	version, _ := exec.CommandContext(ctx, "node", "--version").Output()
	if _, err := fmt.Sscanf(string(version), "v%d", &major); err != nil || major < dshMinNode {
		return nil, fmt.Errorf("no node of version %d or later is on PATH", dshMinNode)
	}
	if script, err := filepath.EvalSymlinks(filepath.Join(p.home, "profiles/node_modules/@deepseek-ai/dsh/lib/bin.js")); err == nil {
		return []string{"node", script}, nil
	}
	program, err := exec.LookPath("dsh")
	return []string{program}, err
}

// askDSH boots DSH in a scratch home, with the profile's own copy of the plugin and its policy.
// The profile's other plugins stay out: started twice, they could do real harm.
func (p dshProfile) askDSH(ctx context.Context, dsh []string, seconds []int) (attempts []attempt, err error) {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	home, err := os.MkdirTemp("", "subgate-doctor-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(home)
	output := filepath.Join(home, "attempts.json")
	if err := p.writeProbeProfile(home, output, seconds); err != nil {
		return nil, err
	}

	cmd := exec.CommandContext(ctx, dsh[0], append(dsh[1:], "--profile", probeProfile)...)
	cmd.Dir, cmd.Env = home, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + home, "TMPDIR=" + home, "DSH_HOME=" + home, "DSH_TELEMETRY_DISABLED=1"}
	cmd.WaitDelay = trialTimeout
	if p.uid != os.Geteuid() {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: credentialOf(fileperm.Of(p.uid))}
	}
	if printed, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, firstError(string(printed)))
	}
	data, err := os.ReadFile(output)
	if err == nil {
		err = json.Unmarshal(data, &attempts, jsonx.Options)
	}
	if err == nil && len(attempts) != len(seconds) {
		err = fmt.Errorf("it tried %d reminders of %d", len(attempts), len(seconds))
	}
	return attempts, err
}

// writeProbeProfile fills a scratch DSH home, and then gives it to DSH's user.
func (p dshProfile) writeProbeProfile(home, output string, seconds []int) error {
	limitsDir, err := filepath.Abs(p.Config.LimitsDir)
	if err != nil {
		return err
	}
	dir := filepath.Join(home, "profiles", probeProfile)
	type row = map[string]any
	patch, err := json.Marshal([]row{
		{"id": "hmr", "disabled": true},
		{"insert": []row{
			{"id": "schedule", "name": schedulePackage},
			{"id": "subgate", "name": filepath.Join(p.Dir, "subgate", "index.js"), "config": row{
				"gateway": p.Config.Gateway, "limitsDir": limitsDir, "limitsAgent": p.Config.LimitsAgent,
			}},
			{"id": "probe", "name": filepath.Join(dir, "probe.mjs"), "config": row{"seconds": seconds, "output": output}},
		}},
	}, jsonx.Options)
	errs := []error{err, os.MkdirAll(dir, 0o700)}
	for name, content := range map[string][]byte{"package.json": []byte(probeManifest), "cordis.patch.yml": patch, "probe.mjs": probeSource} {
		path := filepath.Join(dir, name)
		errs = append(errs, os.WriteFile(path, content, 0o600), os.Chown(path, p.uid, -1))
	}
	for _, folder := range []string{dir, filepath.Dir(dir), home} {
		errs = append(errs, os.Chown(folder, p.uid, -1))
	}
	return errors.Join(errs...)
}

func credentialOf(subject fileperm.Subject) *syscall.Credential {
	credential := &syscall.Credential{Uid: uint32(subject.UID), Gid: uint32(subject.UID)}
	for _, gid := range subject.GIDs {
		credential.Groups = append(credential.Groups, uint32(gid))
	}
	if len(credential.Groups) > 0 {
		credential.Gid = credential.Groups[0]
	}
	return credential
}

// firstError cuts Node's output, which ends in stack traces, to where it says what went wrong.
func firstError(printed string) string {
	if at := strings.Index(printed, "Error:"); at >= 0 {
		printed, _, _ = strings.Cut(printed[at:], "\n")
	}
	return printed[max(0, len(printed)-outputBytes):]
}
