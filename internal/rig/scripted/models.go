package scripted

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// FutureModel is a model that exists, but is too new for any engine.
const FutureModel = "claude-opus-9"

// traits are the properties in which the vendor's models differ.
type traits struct {
	family string
	// generation is the version in tenths: 56 for Opus 5.6.
	generation int
}

var generations = map[string][]int{
	"opus":   {45, 46, 47, 48, 50, 55, 56, 90},
	"sonnet": {45, 46, 50, 55, 56},
	"haiku":  {45, 55},
	"fable":  {50, 51, 52},
}

// Models returns the ID of each model that the pinned engine can call.
func Models() (ids []string) {
	for family, known := range generations {
		for _, generation := range known {
			id := strings.TrimSuffix(fmt.Sprintf("claude-%s-%d-%d", family, generation/10, generation%10), "-0")
			if id != FutureModel {
				ids = append(ids, id)
			}
		}
	}
	slices.Sort(ids)
	return ids
}

// oldestEngine holds the minimum engine version for the models that are known to require one.
var oldestEngine = map[traits]string{{"fable", 51}: "2.1.251", {"opus", 55}: "2.1.280", {"opus", 90}: "9.0.0"}

var (
	modelID       = regexp.MustCompile(`^claude-([a-z]+)-(\d)(?:-(\d))?(?:-\d{8})?$`)
	engineVersion = regexp.MustCompile(`^claude-cli/(\d+\.\d+\.\d+)`)
)

// traitsOf returns a model's traits, or the zero value if the model doesn't exist.
func traitsOf(model string) traits {
	match := modelID.FindStringSubmatch(model)
	if match == nil {
		return traits{}
	}
	generation, _ := strconv.Atoi((match[2] + match[3] + "0")[:2])
	if !slices.Contains(generations[match[1]], generation) {
		return traits{}
	}
	return traits{match[1], generation}
}

func (t traits) alwaysThinks() bool {
	return t.family == "fable" || t.family == "opus" && t.generation >= 55
}

// maxImages returns the limit on images in one request, which is lower for the models with a context of 200,000 tokens.
func (t traits) maxImages() int {
	if t.generation <= 45 {
		return 100
	}
	return 600
}

// minCacheTokens is the length below which a prefix is not cached.
func (t traits) minCacheTokens() int {
	switch {
	case t.family == "haiku" && t.generation <= 45:
		return 4096
	case t.family == "sonnet" || t.generation < 50:
		return 1024
	default:
		return 512
	}
}

func checkModel(r *request) *Breach {
	model := traitsOf(r.Model)
	if model == (traits{}) {
		return &Breach{Rule: RuleModel, Message: "model: " + r.Model, status: http.StatusNotFound}
	}
	needed := oldestEngine[model]
	if engine := engineVersion.FindStringSubmatch(r.userAgent); engine != nil && needed != "" &&
		slices.Compare(versionNumbers(engine[1]), versionNumbers(needed)) < 0 {
		return &Breach{Rule: RuleModel, code: "claude_code_version_too_old", Message: fmt.Sprintf(
			"Claude Code %s does not support this model; version %s or newer is required. "+
				"Run 'claude update', or update the Claude desktop app, then try again.", engine[1], needed)}
	}
	return nil
}

func versionNumbers(version string) (numbers []int) {
	for field := range strings.SplitSeq(version, ".") {
		number, _ := strconv.Atoi(field)
		numbers = append(numbers, number)
	}
	return numbers
}
