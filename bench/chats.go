package main

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/rig/trial"
)

// chat is what a person can do with a conversation, on the wire or in DSH.
type chat interface {
	// say runs a turn to its end, through failures that pass.
	say(text string)
	// sayAndStop starts a turn, and stops it when the model has said halfAnswer.
	sayAndStop(text string)
	// mark returns a function that takes back the turns since.
	mark() (undo func())
	// fork continues in a copy of the conversation.
	fork()
	choose(model, effort string)
	// addTool gives the host a tool that takes [toolArgs].
	addTool(name string)
}

const (
	sceneTool = "fetch"
	filler    = "a line of a long result"
)

// toolArgs asks for a result: Mark, and then Bytes of filler.
type toolArgs struct {
	Mark  string `json:"mark"`
	Bytes int    `json:"bytes"`
}

func resultOf(call agentstream.Invocation) string {
	var args toolArgs
	_ = json.Unmarshal(call.Args, &args) // A result with no mark counts as forgotten.
	return args.Mark + strings.Repeat(filler+"\n", args.Bytes/len(filler+"\n"))
}

// wireChat is a host on the wire. It keeps the text of each run, and its own tools' calls and results.
type wireChat struct {
	*stage
	server  server
	host    *trial.Host
	tools   []agentstream.Tool
	request *agentstream.Request
}

func (s *stage) newWireChat(server server, builtin bool) *wireChat {
	request := scenario{noBuiltinTools: !builtin}.opening()
	request.Model = sceneModel
	return &wireChat{stage: s, server: server, host: s.startHost(resultOf), request: request}
}

func (c *wireChat) say(text string)        { c.turn(text, false) }
func (c *wireChat) sayAndStop(text string) { c.turn(text, true) }

func (c *wireChat) turn(text string, stop bool) {
	c.request.Messages = append(c.request.Messages, agentstream.UserText(text))
	called := len(c.host.Calls())
	answer, err := c.run(stop)
	if failure, ok := errors.AsType[*agentstream.Error](err); ok && failure.Passing {
		answer, err = c.run(stop)
	}
	c.h.check(err)
	for _, call := range c.host.Calls()[called:] {
		use := agentstream.Block{Type: agentstream.BlockToolUse, ID: call.CallID, Name: "mcp__dsh__" + call.Tool, Input: call.Args}
		result := agentstream.Block{Type: agentstream.BlockToolResult, ToolUseID: call.CallID, Content: agentstream.Content{agentstream.TextBlock(resultOf(call.Invocation))}}
		c.request.Messages = append(c.request.Messages,
			agentstream.Message{Role: agentstream.RoleAssistant, Content: agentstream.Content{use}},
			agentstream.Message{Role: agentstream.RoleUser, Content: agentstream.Content{result}})
	}
	c.request.Messages = append(c.request.Messages, agentstream.AssistantText(answer))
}

func (c *wireChat) run(stop bool) (string, error) {
	ctx, hangUp := context.WithCancel(c.ctx)
	defer hangUp()
	c.request.Bridge = c.host.Bridge("dsh", c.tools...)
	var answer agentstream.Answer
	for event, err := range c.server.client().Stream(ctx, c.request) {
		if err != nil {
			return "", err
		}
		if answer.Add(event); stop && answer.Text() == halfAnswer {
			break
		}
	}
	return answer.Text(), nil
}

func (c *wireChat) mark() func() {
	messages := slices.Clone(c.request.Messages)
	return func() { c.request.Messages = messages }
}

func (c *wireChat) fork() {
	c.request.ForkOf, c.request.ConversationID = c.request.ConversationID, rand.Text()
}

func (c *wireChat) choose(model, effort string) { c.request.Model, c.request.Effort = model, effort }

func (c *wireChat) addTool(name string) {
	c.tools = append(c.tools, agentstream.Tool{Name: name, Description: "Fetches.", InputSchema: []byte(`{"type":"object"}`)})
}

// dshChat is a session in a real DSH.
type dshChat struct {
	h       *harness
	dsh     *dshtest.DSH
	session *dshtest.Session
}

func (c *dshChat) say(text string) {
	if ending := c.session.Prompt(text).Ending(); ending.Kind != "completed" {
		c.h.Fatalf("the turn ended as %+v", ending)
	}
}

func (c *dshChat) sayAndStop(text string) {
	c.session.Eval(`await ctx.get('bench').stopAt(agent, message(arg.text), arg.words)`, object{"text": text, "words": halfAnswer}, nil)
}

// DSH has no edit or retry but a fork from an earlier turn.
func (c *dshChat) mark() func() {
	length := len(c.session.Events())
	return func() { c.forkAt(length) }
}

func (c *dshChat) fork() { c.mark()() }

func (c *dshChat) forkAt(length int) {
	id := rand.Text()
	c.session.Eval(`
		const meta = { cwd: process.cwd(), parentSession: agent.id, seedLength: arg.length }
		await ctx.agents.create({ sessionId: arg.id, seed: agent.session.events.slice(0, arg.length), meta, agentOptions: agent.options })`,
		object{"id": id, "length": length}, nil)
	c.session = c.dsh.Session(id)
}

func (c *dshChat) choose(model, effort string) {
	c.session.Eval(`selection.current = { provider: 'subgate', model: arg[0], reasoningEffort: arg[1] || undefined }`, []string{model, effort}, nil)
}

func (c *dshChat) addTool(name string) { addDSHTool(c.dsh, name) }

func addDSHTool(dsh *dshtest.DSH, name string) {
	dsh.Eval(`ctx.get('bench').addTool(arg.name, arg.filler)`, object{"name": name, "filler": filler + "\n"}, nil)
}

func (c *dshChat) summarize() {
	c.session.Eval(`if (!(await ctx.get('compaction').compactNow(agent, new AbortController().signal))) throw new Error('DSH found nothing to summarise')`, nil, nil)
}
