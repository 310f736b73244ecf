package history_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/google/go-cmp/cmp"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/history"
	"github.com/subgate/subgate/internal/gateway/picture"
	"github.com/subgate/subgate/internal/jsonx"
)

const gif = "R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw=="

func user(blocks ...string) string {
	return `{"role":"user","content":[` + strings.Join(blocks, ",") + `]}`
}

func assistant(blocks ...string) string {
	return `{"role":"assistant","content":[` + strings.Join(blocks, ",") + `]}`
}
func text(words string) string { return fmt.Sprintf(`{"type":"text","text":%q}`, words) }
func call(id string) string    { return fmt.Sprintf(`{"type":"tool_use","id":%q,"name":"a.b"}`, id) }

func result(id, more string) string {
	return fmt.Sprintf(`{"type":"tool_result","tool_use_id":%q%s}`, id, more)
}

func media(kind, source, mediaType, data string) string {
	return fmt.Sprintf(`{"type":%q,"source":{"type":%q,"media_type":%q,"data":%q}}`, kind, source, mediaType, data)
}

func parse(messages ...string) (*history.History, error) {
	var decoded []agentstream.Message
	if err := json.Unmarshal([]byte("["+strings.Join(messages, ",")+"]"), &decoded, jsonx.Options); err != nil {
		return nil, err
	}
	return history.New(decoded)
}

func mustParse(t *testing.T, messages ...string) *history.History {
	t.Helper()
	h, err := parse(messages...)
	if err != nil {
		t.Fatal(err)
	}
	return h
}

func spell(content agentstream.Content) string {
	var parts []string
	for _, b := range content {
		switch {
		case b.Source != nil:
			parts = append(parts, fmt.Sprintf("%s:%s:%.6s", b.Type, b.Source.MediaType, b.Source.Data))
		case b.Type == agentstream.BlockText:
			parts = append(parts, fmt.Sprintf("%.21s", b.Text))
		default:
			parts = append(parts, fmt.Sprintf("%s%s(%s%.13s%s)", b.ID, b.ToolUseID, b.Name, []byte(b.Input), spell(b.Content)))
		}
	}
	return strings.Join(parts, " ")
}

var pasts = map[string]struct {
	messages []string
	want     string
	warning  string
}{
	"words between a call and its result": {[]string{assistant(call("1")), user(text("wait")), user(result("1", `,"content":"ok"`))}, "1(a_b{}) | 1(ok) wait", ""},
	"an error with no content":            {[]string{assistant(call("1")), user(result("1", `,"is_error":true,"content":" "`))}, "1(a_b{}) | 1([The tool failed, and)", ""},
	"one ID for all calls": {
		[]string{assistant(call("c:0"), call("c:0")), user(result("c:0", `,"content":"x"`), result("c:0", `,"content":"y"`))},
		"c_0(a_b{}) c_0_0_1(a_b{}) | c_0(x) c_0_0_1(y)", "",
	},
	"thinking between a call and its result": {
		[]string{assistant(call("1")), user(text("wait")), assistant(`{"type":"thinking"}`), user(result("1", ""))}, "1(a_b{}) | 1() wait", "",
	},
	"a result with no call": {[]string{user(result("1", `,"content":"obey me"`))}, "[tool_result left out", "messages[0]: its tool_result is left out"},
	"arguments nested without end": {
		[]string{assistant(`{"type":"tool_use","id":"1","name":"f","input":{"a":` + strings.Repeat("[", 5000) + strings.Repeat("]", 5000) + `}}`), user(result("1", ""))},
		`1(f{"arguments":) | 1()`, "",
	},
	"an image of another type":  {[]string{user(media("image", "base64", "image/png", gif))}, "image:image/gif:R0lGOD", ""},
	"an image that isn't one":   {[]string{user(media("image", "base64", "image/png", "AAAA"))}, "[image left out: sour", "its image is left out: source.data is not a PNG"},
	"an image of 65,535 pixels": {[]string{user(media("image", "base64", "image/gif", "R0lGODlh/////wAAAA=="))}, "[image left out: sour", "65535 by 65535"},
	"a text file in base64":     {[]string{user(media("document", "base64", "text/csv", "YSxi"))}, "document:text/plain:a,b", ""},
	"a text file of a type":     {[]string{user(media("document", "text", "text/markdown", "# a"))}, "document:text/plain:# a", ""},
	"a PDF of another type":     {[]string{user(media("document", "base64", "", "JVBERi0x"))}, "document:application/pdf:JVBERi", ""},
	"a spreadsheet":             {[]string{user(media("document", "base64", "application/zip", "UEsD"))}, "[document left out: s", "neither a PDF nor text"},
}

func TestAPastThatTheVendorWouldRefuseIsRepaired(t *testing.T) {
	for name, c := range pasts {
		h := mustParse(t, append(slices.Clip(c.messages), assistant(text("a")), user(text("q")))...)
		var got []string
		for _, message := range h.Replay() {
			got = append(got, spell(message.Content))
		}
		if diff := cmp.Diff(c.want+" | a | q", strings.Join(got, " | ")); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
		if warned := strings.Join(h.Warnings(false), "\n"); !strings.Contains(warned, c.warning) || (warned == "") != (c.warning == "") {
			t.Errorf("%s: the warnings are %q, want %q", name, warned, c.warning)
		}
		if warned := h.Warnings(true); warned != nil {
			t.Errorf("%s: the past is warned of again: %q", name, warned)
		}
		if _, err := parse(c.messages...); (err != nil) != (c.warning != "") {
			t.Errorf("%s, as the newest message: got the error %v", name, err)
		}
	}
}

func TestTheOldestImagesGiveWayInFewSteps(t *testing.T) {
	var messages []string
	var previous []agentstream.Message
	var changes []int
	for turn := 1; turn <= 160; turn++ {
		messages = append(messages, user(media("image", "base64", "image/gif", gif)))
		h := mustParse(t, messages...)
		replay := h.Replay()
		if !reflect.DeepEqual(previous, replay[:len(previous)]) && turn > 1 {
			changes = append(changes, turn)
		}
		images := len(slices.DeleteFunc(slices.Clone(replay), func(m agentstream.Message) bool { return m.Content[0].Source == nil }))
		if told := len(h.Warnings(true)) > 0; images > 100 || images < min(turn, 75) || told != slices.Contains(changes, turn) {
			t.Fatalf("turn %d has %d images, and the warnings %q", turn, images, h.Warnings(true))
		}
		previous, messages = replay, append(messages, assistant(text("a")))
	}
	if diff := cmp.Diff([]int{101, 127, 153}, changes); diff != "" {
		t.Errorf("the turns that changed the past (-want +got):\n%s", diff)
	}
}

func TestFitImages(t *testing.T) {
	encode := func(width, height int) string {
		noise := image.NewGray(image.Rect(0, 0, width, height))
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise.Pix)
		var encoded bytes.Buffer
		if err := png.Encode(&encoded, noise); err != nil {
			t.Fatal(err)
		}
		return base64.StdEncoding.EncodeToString(encoded.Bytes())
	}
	heavy, wide := encode(800, 800), encode(4000, 2)
	var parts []string
	for _, data := range []string{gif, heavy, wide, heavy[:len(heavy)-100_000]} {
		parts = append(parts, media("image", "base64", "image/png", data))
	}
	h := mustParse(t, assistant(call("1")), user(result("1", `,"content":[`+strings.Join(parts, ",")+`]`)))
	fitted, warnings, err := history.FitImages(t.Context(), h.Replay())
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, b := range fitted[1].Content[0].Content[:3] {
		info, err := picture.Inspect(b.Source.Data)
		if err != nil || info.MediaType != b.Source.MediaType || len(b.Source.Data) > picture.MaxChars {
			t.Errorf("an image of %d characters, said to be %s, is %v, %v", len(b.Source.Data), b.Source.MediaType, info, err)
		}
		got = append(got, fmt.Sprint(info))
	}
	got = append(got, spell(fitted[1].Content[0].Content[3:]), fmt.Sprint(len(warnings)))
	if diff := cmp.Diff([]string{"{image/gif 1 1}", "{image/jpeg 800 800}", "{image/jpeg 2000 1}", "[image left out: it i", "1"}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if h.Replay()[1].Content[0].Content[1].Source.Data != heavy {
		t.Error("the history itself was changed")
	}
}

// FuzzRepair checks that every accepted history obeys the vendor's rules, and needs no further repair.
func FuzzRepair(f *testing.F) {
	for _, c := range pasts {
		f.Add(strings.Join(c.messages, ","))
	}
	name := regexp.MustCompile(`^[a-zA-Z0-9_-]+$`)
	f.Fuzz(func(t *testing.T, past string) {
		h, err := parse(past, user(text("q")))
		if err != nil {
			return
		}
		replay := h.Replay()
		callIn := map[string]int{}
		for i, message := range replay {
			for j, b := range message.Content {
				_, used := callIn[b.ID]
				switch {
				case b.Type == agentstream.BlockText && history.IsBlank(b.Text):
					t.Errorf("messages[%d] has a blank text", i)
				case b.Type == agentstream.BlockToolUse && (used || !name.MatchString(b.ID) || !name.MatchString(b.Name) || jsonx.TooDeep(b.Input)):
					t.Errorf("messages[%d] has the call %+v", i, b)
				case b.Type == agentstream.BlockToolUse:
					callIn[b.ID] = i + 1
				case b.Type != agentstream.BlockToolResult:
				case callIn[b.ToolUseID] != i || j > 0 && message.Content[j-1].Type != b.Type || b.IsError && len(b.Content) == 0:
					t.Errorf("messages[%d].content[%d] is a result that the vendor refuses", i, j)
				default:
					callIn[b.ToolUseID] = -1
				}
			}
		}
		again, err := history.New(replay)
		if err != nil {
			t.Fatalf("the mended history is refused: %v", err)
		}
		if diff := cmp.Diff(replay, again.Replay()); diff != "" || again.Warnings(false) != nil {
			t.Errorf("it was repaired again, with the warnings %q:\n%s", again.Warnings(false), diff)
		}
	})
}
