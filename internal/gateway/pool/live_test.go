package pool

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/history"
	"github.com/subgate/subgate/internal/gateway/hosttools"
	"github.com/subgate/subgate/internal/rig/testbed"
)

func TestHowLongAnEngineWaitsForAFollowUp(t *testing.T) {
	for name, c := range map[string]struct {
		tool         string
		guest, saved bool
		keep         time.Duration
		waits        time.Duration
	}{
		"its transcript is kept":  {tool: "Bash", keep: time.Hour, waits: briefIdle},
		"it called an MCP server": {tool: "mcp__browser__open", keep: time.Hour, waits: liveIdle},
		"it saved a result":       {tool: "Bash", keep: time.Hour, saved: true, waits: liveIdle},
		"it is a guest's":         {tool: "Bash", keep: time.Hour, guest: true, waits: liveIdle},
		"nothing is kept":         {tool: "Bash", waits: liveIdle},
	} {
		t.Run(name, func(t *testing.T) {
			withPool(t, func(f *fixture) {
				chat := f.chat("a")
				chat.Guest = c.guest
				lease := chat.begin()
				chat.call(lease, c.tool)
				chat.engine.savedResults = c.saved
				chat.finish(lease)
				f.wait(c.waits - 2*time.Second)
				f.want("the engine just in time", chat.turn(), live)
				f.wait(c.waits)
				f.want("ended after that", chat.engine.Ended(), true)
			}, func(config *Config) { config.Keep = c.keep })
		})
	}
}

func TestTheOldestEngineThatCanBeReplacedMakesRoom(t *testing.T) {
	withPool(t, func(f *fixture) {
		browser, older, newer := f.chat("browser"), f.chat("older"), f.chat("newer")
		browser.turn("mcp__browser__open")
		older.turn("Bash")
		newer.turn()
		f.chat("newest").turn()
		f.want("ended", []bool{browser.engine.Ended(), older.engine.Ended(), newer.engine.Ended()}, []bool{false, true, false})
		f.want("the next engine, and the calls recalled", []any{older.turn(), older.recalledCalls()}, []any{spare, 1})
	}, func(c *Config) { c.MaxLive = 3 })
}

func TestWhatTakesAConversationFromItsLiveEngine(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*chat)
		// recalled is how many calls the next engine is given, and ended whether the first is stopped.
		recalled int
		ended    bool
	}{
		"another model":       {func(c *chat) { c.Setup.Model = "sonnet" }, 1, true},
		"another token":       {func(c *chat) { c.Setup.Token = "new" }, 1, true},
		"another API key":     {func(c *chat) { c.Kind.APIKey = "new" }, 1, true},
		"edited instructions": {func(c *chat) { c.engine.outdated = true }, 1, true},
		"the engine's crash":  {func(c *chat) { c.engine.Crash(errBroken) }, 1, true},
		"an edit":             {func(c *chat) { c.messages[0] = agentstream.UserText("edited") }, 0, true},
		"a fork":              {func(c *chat) { c.ConversationID, c.ForkOf = "b", "a" }, 1, false},
		"another ID":          {func(c *chat) { c.ConversationID = "b" }, 0, false},
		"another user":        {func(c *chat) { c.Owner = "1001" }, 0, false},
		"another user's fork": {func(c *chat) { c.Owner, c.ConversationID, c.ForkOf = "1001", "b", "a" }, 0, false},
		"a guest":             {func(c *chat) { c.Guest = true }, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			withPool(t, func(f *fixture) {
				chat := f.chat("a")
				chat.turn("Bash")
				first := chat.engine
				c.change(chat)
				chat.turn()
				f.want("the same engine, the first has ended, and the calls recalled",
					[]any{chat.engine == first, first.Ended(), chat.recalledCalls()}, []any{false, c.ended, c.recalled})
				f.want("the API key", chat.engine.shape.APIKey, chat.Kind.APIKey)
			})
		})
	}
}

func TestAnEngineWhoseRunOutlastedARotationIsNotUsedAgain(t *testing.T) {
	withPool(t, func(f *fixture) {
		slow, quick := f.chat("slow"), f.chat("quick")
		lease := slow.begin()
		quick.Setup.Token = "new"
		quick.turn()
		slow.finish(lease)
		slow.Setup.Token = "new"
		slow.turn()
		f.want("the token", slow.engine.setup.Token, "new")
	})
}

func TestATranscriptOfAnotherEngineVersionCostsOneRebuild(t *testing.T) {
	withPool(t, func(f *fixture) {
		c := f.chat("a")
		c.turn("Bash")
		f.engineVersion = "2"
		f.restart()
		c.turn("Bash", "Bash")
		f.want("the messages replayed", c.engine.Prompts(), [][]agentstream.Message{c.messages[:3]})
		f.restart()
		c.turn()
		f.want("the calls recalled after that", c.recalledCalls(), 2)
	})
}

func TestAnUpgradeInMidTurnTellsTheModelWhichToolsHaveRun(t *testing.T) {
	withPool(t, func(f *fixture) {
		c := f.chat("a")
		c.turn("Read")
		lease := c.begin()
		for _, tool := range []string{"Bash", "Edit"} {
			c.call(lease, tool)
			f.want("kept", lease.End(context.Canceled), true)
			if f.wait(time.Second); tool == "Edit" {
				f.engineVersion = "2"
			}
			f.restart()
			var err error
			lease, err = c.post()
			testbed.Must(f.t, err)
		}
		var calls []string
		for _, message := range c.engine.Prompts()[0] {
			for _, block := range message.Content {
				if block.Type == agentstream.BlockToolUse {
					calls = append(calls, block.Name)
				}
			}
		}
		f.want("the calls replayed", calls, []string{"Bash", "Edit"})
		c.finish(lease)
		f.want("the next engine", c.turn(), live)
	})
}

func TestARequestWaitsForTheRunThatItsHostIsHangingUpOn(t *testing.T) {
	withPool(t, func(f *fixture) {
		c := f.chat("a")
		first := c.begin()
		c.call(first, "Bash")
		c.engine.stopTime = 3 * hangUpTime
		time.AfterFunc(hangUpTime/2, func() { first.End(context.Canceled) })
		second, err := c.post()
		if err != nil {
			t.Fatal(err)
		}
		f.want("the calls recalled", c.recalledCalls(), 1)
		c.finish(second)
	})
}

func TestAHangUpStopsTheVettingOfToolsAndCostsTheEngine(t *testing.T) {
	withPool(t, func(f *fixture) {
		c, claimed := f.chat("a"), f.alive()[0]
		claimed.claimTime = 2 * time.Second
		var err error
		c.Tools, err = hosttools.NewCatalog("", []agentstream.Tool{{Name: "t"}})
		testbed.Must(f.t, err)
		c.History, err = history.New([]agentstream.Message{agentstream.UserText("question")})
		testbed.Must(f.t, err)
		ctx, hangUp := context.WithCancel(f.t.Context())
		time.AfterFunc(time.Second, hangUp)
		_, err = f.Begin(ctx, c.Request)
		f.wait(time.Second)
		f.want("cancelled, ended, and prompts", []any{errors.Is(err, context.Canceled), claimed.Ended(), len(claimed.Prompts())}, []any{true, true, 0})
	})
}

func TestARequestDoesNotGoOnFromARunThatIsStillAtWork(t *testing.T) {
	withPool(t, func(f *fixture) {
		c := f.chat("a")
		first := c.begin()
		c.call(first, "Bash")
		f.wait(time.Second)
		started := time.Now()
		second, err := c.post()
		if err != nil {
			t.Fatal(err)
		}
		f.want("the wait, and the calls recalled", []any{time.Since(started), c.recalledCalls()}, []any{hangUpTime, 0})
		first.End(context.Canceled)
		c.finish(second)
	})
}

func TestOnlyAnEngineWithServersWaitsForTheOneThatItReplaces(t *testing.T) {
	withPool(t, func(f *fixture) {
		for servers, wantEnded := range map[string]bool{"": false, "browser": true} {
			c := f.chat(servers + " chat")
			if servers != "" {
				c.Setup.Servers = map[string]jsontext.Value{servers: []byte("{}")}
			}
			c.turn()
			replaced := c.engine
			replaced.stopTime, c.messages = time.Second, nil
			lease := c.begin()
			f.want("ended, with the servers "+servers, replaced.Ended(), wantEnded)
			c.finish(lease)
		}
	})
}

func TestALongHistoryIsResumedAndAShortOneReplayed(t *testing.T) {
	withPool(t, func(f *fixture) {
		f.chat("first").turn()
		for exchanges, wantResumed := range map[int]bool{1: false, 40: true, 1200: true} {
			c := f.chat("")
			for range exchanges {
				c.messages = append(c.messages, agentstream.UserText(string(rune(exchanges+'a'))), agentstream.AssistantText("b"))
			}
			f.want("the engine, and whether it resumed", []any{c.turn(), c.engine.shape.parked()}, []any{spare, wantResumed})
			f.want("the messages that it has", len(c.engine.resumed)+len(c.engine.Prompts()[0]), 2*exchanges+1)
		}
	})
}
