package gateway_test

import (
	"bufio"
	"bytes"
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/testbed"
	"github.com/subgate/subgate/internal/rig/trial"
)

var (
	soakRequests = flag.Int("soak.requests", 96, "requests in the soak test")
	soakAtOnce   = flag.Int("soak.at-once", 6, "requests at once in the soak test")
	soakSeed     = flag.Uint64("soak.seed", 1, "seed of the soak test")

	// Every text in a conversation carries its tag.
	soakTag  = regexp.MustCompile(`conv-\d+-\d+`)
	soakActs = []string{"say", "say", "say", "say", "shell", "bridge", "bridge", "cut", "overloaded", "refused", "stall", "sleep"}
)

// soakScript performs the action that the user's last message names, and fails the test if conversations get mixed up.
func soakScript(t *testing.T) scripted.Script {
	var faulted sync.Map
	return func(call *scripted.Call) scripted.Reply {
		words := call.LastText()
		tag, act := soakTag.FindString(words), words[strings.LastIndex(words, " ")+1:]
		if tags := slices.Compact(soakTag.FindAllString(string(call.Body), -1)); len(tags) != 1 {
			t.Errorf("one model call holds the conversations %v", tags)
		}
		reply := scripted.Reply{Blocks: content{text("answer for " + tag)}, DeltaBytes: 5}
		if _, again := faulted.LoadOrStore(words, true); again && act != "refused" {
			return reply
		}
		switch act {
		case "shell":
			return scripted.Answer(scripted.Shell("echo " + tag))
		case "sleep":
			return scripted.Answer(scripted.Shell("tail -f /dev/null # " + tag))
		case "bridge":
			return scripted.Answer(scripted.Use("mcp__dsh__echo", object{"query": tag}))
		case "overloaded":
			return scripted.Fail(scripted.StatusOverloaded, "Overloaded")
		case "refused":
			return scripted.Fail(400, "refused")
		case "cut":
			reply.Fault = scripted.Cut
		case "stall":
			reply.Fault = scripted.Stall
		}
		return reply
	}
}

type soak struct {
	t    *testing.T
	g    *trial.Gateway
	host *trial.Host
	sent atomic.Int64

	mu       sync.Mutex
	outcomes map[string]int
}

func TestSoak(t *testing.T) {
	g := testbed.Start(t, trial.Options{Script: soakScript(t), Env: []string{"GATEWAY_MAX_LIVE=16", "GATEWAY_LIVE_IDLE=3s"}})
	s := &soak{t: t, g: g, host: testbed.Host(t, trial.EchoArgs), outcomes: map[string]int{}}
	g.Model.Allow(scripted.RuleSignature) // Only a refused call may break it, which is checked below.
	// An engine is parked only once there is a conversation that could resume.
	s.send(&request{Messages: []message{user("conv-0-0000 say")}, ConversationID: "conv-0-0000", BuiltinTools: new(false)}, testbed.Timeout)
	isIdle := func(now agentstream.Status) bool {
		return now.Engines == agentstream.EngineCounts{Spares: 2, Parked: 1} && now.Runs.Active == 0 && len(processes(t, g, "")) == 3
	}
	testbed.Eventually(t, "the gateway is idle", func() bool { return isIdle(status(t, g)) })
	before := status(t, g).Process

	var workers sync.WaitGroup
	for worker := range *soakAtOnce {
		workers.Go(func() { s.work(worker, rand.New(rand.NewPCG(*soakSeed, uint64(worker)))) })
	}
	workers.Wait()
	s.host.Close()

	var after agentstream.Status
	var left []string
	defer func() {
		t.Logf("outcomes: %v\nidle before: %+v\nidle after: %+v\n%d files and folders are left", s.outcomes, before, after.Process, len(left))
	}()
	testbed.Eventually(t, "processes, descriptors, goroutines and memory are back at their idle level", func() bool {
		after = status(t, g)
		return isIdle(after) &&
			after.Process.OpenFiles <= before.OpenFiles && after.Process.Goroutines <= before.Goroutines && heapBytes(t, g) < 8<<20
	})
	// An engine that is killed leaves a snapshot of its shell under a name that only it knew.
	testbed.Eventually(t, "the files of the engines that have ended are gone", func() bool {
		left = slices.DeleteFunc(lastingFiles(t, g), func(path string) bool { return strings.Contains(path, "snapshot-") })
		return len(left) <= 40
	})
	for _, call := range g.Model.Calls() {
		// After a 400 the engine tries again with features taken out of the prompt, which unbinds the thinking.
		if call.Breach != nil && !strings.HasSuffix(call.LastText(), " refused") {
			t.Errorf("%q: %v", call.LastText(), call.Breach)
		}
	}
	checkLedger(t, g)
	for _, outcome := range []string{"live", "cold", "hung up", "invalid_request"} {
		if s.outcomes[outcome] == 0 {
			t.Errorf("no request ended as %q, of %v", outcome, slices.Collect(maps.Keys(s.outcomes)))
		}
	}
}

// checkLedger compares the ledger with the model's own account of each conversation.
func checkLedger(t *testing.T, g *trial.Gateway) {
	finished, begun := map[string][]*scripted.Call{}, map[string]int64{}
	for _, call := range g.Model.Calls() {
		tag := soakTag.FindString(call.LastText())
		if begun[tag]++; call.Finished() {
			finished[tag] = append(finished[tag], call)
		}
	}
	checkWholeCalls(t, g, finished)
	total, rows := spent(t, g, agentstream.ByConversation)
	exact := 0
	for tag := range begun {
		row, calls := rows[tag], int64(len(finished[tag]))
		// A call that the model finished is cut for the gateway if the caller or the engine was gone by then.
		if whole := row.Calls - row.CutCalls; whole > calls || row.Calls < calls {
			t.Errorf("%s: the model finished %d calls, and the ledger has %+v", tag, calls, row)
		}
		if row.CutCalls == 0 {
			exact++
			equal(t, "the tokens of "+tag, row.Usage, usageOf(finished[tag]))
		}
	}
	t.Logf("the ledger: %+v; no call was cut in %d of %d conversations", total, exact, len(begun))
	if exact == 0 || total.CutCalls == 0 {
		t.Error("the soak shows too little of the ledger")
	}
}

// checkWholeCalls checks that each call which the ledger doesn't mark as cut has the tokens of one that the model finished.
func checkWholeCalls(t *testing.T, g *trial.Gateway, finished map[string][]*scripted.Call) {
	unmatched := map[string]int{}
	for tag, calls := range finished {
		for _, call := range calls {
			u := call.Usage()
			unmatched[fmt.Sprint(tag, " ", u.InputTokens, u.OutputTokens, u.CacheReadTokens, u.CacheWriteTokens)]++
		}
	}
	paths, _ := filepath.Glob(filepath.Join(g.StateDir, "ledger", "*"))
	whole := 0
	for _, path := range paths {
		data, err := os.ReadFile(path)
		must(t, err)
		for line := range strings.Lines(string(data)) {
			fields := strings.Split(line, "\t")
			if tag, calls, cut, tokens := fields[5], fields[10], fields[11], fields[13:17]; calls == "1" && cut == "0" {
				whole++
				key := tag + " " + strings.Join(tokens, " ")
				if unmatched[key]--; unmatched[key] < 0 {
					t.Errorf("the model finished no call like %q", line)
				}
			}
		}
	}
	t.Logf("%d whole calls were compared with the model's", whole)
	if whole == 0 {
		t.Error("the ledger has no whole call")
	}
}

func (s *soak) work(worker int, random *rand.Rand) {
	var r *request
	var tag string
	for turn := 0; s.sent.Add(1) <= int64(*soakRequests); turn++ {
		if r == nil || random.IntN(5) == 0 {
			tag = fmt.Sprintf("conv-%d-%d", worker, turn)
			r = &request{BuiltinTools: new(random.IntN(2) == 0), Stream: random.IntN(2) == 0, ConversationID: tag, Unattended: random.IntN(3) == 0}
		}
		act := soakActs[random.IntN(len(soakActs))]
		r.Bridge = s.host.Bridge("", echoTool)
		r.Messages = append(r.Messages, user(fmt.Sprint(tag, " ", turn, " ", act)))

		timeout := 2 * testbed.Timeout
		switch chance := random.IntN(100); {
		case act == "stall" || act == "sleep" && *r.BuiltinTools:
			timeout = time.Duration(random.IntN(3000)) * time.Millisecond
		case chance < 6:
			timeout = time.Duration(random.IntN(200)) * time.Millisecond
		case chance < 12:
			// The engine may be anyone's: in a run, live, spare or starting.
			if pids, pick := engines(s.t, s.g), random.Int(); len(pids) > 0 {
				_ = syscall.Kill(pids[pick%len(pids)], syscall.SIGKILL)
			}
		case chance < 14:
			s.mu.Lock()
			err := credential.WriteSecret(s.g.TokenFile, fmt.Sprint(trial.Token, worker, "x", strings.Repeat("y", turn%7)))
			s.mu.Unlock()
			if err != nil {
				s.t.Error(err)
			}
		}

		answer, outcome := s.send(r, timeout)
		s.mu.Lock()
		s.outcomes[outcome]++
		s.mu.Unlock()
		tags := soakTag.FindAllString(fmt.Sprint(answer.Events, answer.Text()), -1)
		switch {
		case slices.ContainsFunc(tags, func(other string) bool { return !strings.HasPrefix(tag, other) }):
			s.t.Errorf("%s was sent %v", tag, answer.Events)
		case outcome == "hung up" && timeout > testbed.Timeout:
			s.t.Errorf("%s %s never ended: %v", tag, act, answer.Events)
		case answer.Done().Engine != "" && answer.Text() != "answer for "+tag:
			s.t.Errorf("%s %s got the answer %q", tag, act, answer.Text())
		case answer.Done().Engine != "":
			r.Messages = append(r.Messages, assistant(answer.Text()))
			continue
		}
		r.Messages = r.Messages[:len(r.Messages)-1]
	}
}

// send reads the raw stream to its end, which the client wouldn't do past a last event.
func (s *soak) send(r *request, timeout time.Duration) (answer *agentstream.Answer, outcome string) {
	answer = &agentstream.Answer{}
	ctx, hangUp := context.WithTimeout(s.t.Context(), timeout)
	defer hangUp()
	body, _ := json.Marshal(r)
	post, _ := http.NewRequestWithContext(ctx, http.MethodPost, s.g.URL+"/v1/agent-stream", bytes.NewReader(body))
	post.Close = true
	response, err := http.DefaultClient.Do(post)
	var last []string
	if err == nil {
		defer response.Body.Close()
		lines := bufio.NewScanner(response.Body)
		for lines.Scan() && ctx.Err() == nil {
			event, err := agentstream.ParseEvent(lines.Bytes())
			if err != nil || event == nil || len(last) > 0 {
				s.t.Errorf("after %v came the line %s", last, lines.Bytes())
			}
			answer.Add(event)
			switch event := event.(type) {
			case agentstream.Done:
				last = append(last, string(event.Engine))
			case *agentstream.Error:
				last = append(last, string(event.Code))
			}
		}
		err = lines.Err()
	}
	if ctx.Err() != nil {
		return answer, "hung up"
	}
	if err != nil || len(last) != 1 {
		s.t.Errorf("a stream ended with %v and the last events %v", err, last)
	}
	return answer, strings.Join(last, ",")
}
