package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/engine"
	"github.com/subgate/subgate/internal/rig/trial"
)

// floor is the bare engine on its pipes: parked, then claimed, then kept for follow-ups.
// It shares no code with package engine, whose cost it is there to show.
type floor struct {
	home   string
	result string // of every tool call
	tools  []object

	cmd     *exec.Cmd
	stdin   io.WriteCloser
	stdout  *bufio.Reader
	claimed bool
}

type frame struct {
	Type    string `json:"type"`
	IsError bool   `json:"is_error"`
	ID      string `json:"request_id"`
	Event   any    `json:"event"`
	Request struct {
		Message struct {
			ID     int    `json:"id"`
			Method string `json:"method"`
		} `json:"message"`
	} `json:"request"`
}

func (s *stage) parkFloor(noBuiltinTools bool, result string) (f *floor, err error) {
	f = &floor{home: s.Home, result: result, cmd: s.Command()}
	f.cmd.Path, f.cmd.Env, f.cmd.Stderr = s.engine, s.engineEnv(), os.Stderr
	f.cmd.Args = []string{
		s.engine, "--input-format=stream-json", "--output-format=stream-json", "--verbose", "--include-partial-messages",
		"--await-claim", "--await-initialize", "--model=" + agentstream.DefaultModel, "--strict-mcp-config", "--no-session-persistence",
	}
	initialize := object{"subtype": "initialize"}
	if noBuiltinTools {
		f.cmd.Args = append(f.cmd.Args, "--setting-sources=", "--tools=", "--permission-mode=dontAsk", "--allowedTools=mcp__dsh")
		f.cmd.Env = append(f.cmd.Env, "ENABLE_TOOL_SEARCH=false", "CLAUDE_CODE_DISABLE_AUTO_MEMORY=1", "DISABLE_AUTO_COMPACT=1")
		initialize["systemPrompt"] = []string{""}
	} else {
		f.cmd.Args = append(f.cmd.Args, "--setting-sources=user", "--permission-mode=bypassPermissions")
	}
	if f.stdin, err = f.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	stdout, err := f.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	f.stdout = bufio.NewReaderSize(stdout, 64<<10)
	if err := f.cmd.Start(); err != nil {
		return nil, err
	}
	if err := errors.Join(f.control(initialize), f.until("control_response", nil)); err != nil {
		f.stop()
		return nil, err
	}
	return f, nil
}

func (f *floor) stop() {
	f.stdin.Close()
	_ = f.cmd.Wait() // Its answers have been checked.
}

func (f *floor) send(_ context.Context, request *agentstream.Request, onText func()) (string, error) {
	last := len(request.Messages) - 1
	if !f.claimed {
		if err := f.claim(request, request.Messages[:last]); err != nil {
			return "", err
		}
	}
	var answer strings.Builder
	err := errors.Join(f.say(request.Messages[last], true), f.until("result", func(text string) {
		if answer.Len() > 0 || strings.TrimSpace(text) != "" {
			onText()
			answer.WriteString(text)
		}
	}))
	return answer.String(), err
}

func (f *floor) claim(request *agentstream.Request, history []agentstream.Message) error {
	f.claimed = true
	claim := object{"subtype": "claim_session", "cwd": f.home, "env": object{"CLAUDE_CODE_OAUTH_TOKEN": trial.Token}}
	if request.System != "" {
		claim["append_system_prompt"] = request.System
	}
	err := f.control(claim)
	if request.Bridge != nil {
		meta := object{"anthropic/alwaysLoad": true, "anthropic/maxResultSizeChars": engine.MaxResultChars}
		for _, tool := range request.Bridge.Tools {
			f.tools = append(f.tools, object{"name": tool.Name, "description": tool.Description, "inputSchema": tool.InputSchema, "_meta": meta})
		}
		err = errors.Join(err, f.control(object{"subtype": "mcp_set_servers", "servers": object{"dsh": object{"type": "sdk", "name": "dsh"}}}))
	}
	for _, message := range history {
		if err = errors.Join(err, f.say(message, false)); err == nil && message.Role == agentstream.RoleUser {
			err = f.until("result", nil)
		}
	}
	return err
}

func (f *floor) say(message agentstream.Message, query bool) error {
	return f.write(object{"type": message.Role, "message": message, "parent_tool_use_id": nil, "client_composed": true, "shouldQuery": query})
}

func (f *floor) control(request object) error {
	return f.write(object{"type": "control_request", "request_id": request["subtype"], "request": request})
}

func (f *floor) write(frame object) error {
	line, err := json.Marshal(frame)
	if err == nil {
		_, err = f.stdin.Write(append(line, '\n'))
	}
	return err
}

// until reads up to a frame of the type, and serves the tools meanwhile.
func (f *floor) until(frameType string, onText func(string)) error {
	for {
		line, err := f.stdout.ReadBytes('\n')
		var next frame
		if err == nil {
			err = json.Unmarshal(line, &next)
		}
		switch {
		case err != nil || next.IsError:
			return fmt.Errorf("the bare engine said %.500q: %w", line, err)
		case next.Type == frameType:
			return nil
		case next.Type == "stream_event":
			delta, _ := next.Event.(object)["delta"].(object)
			if text, ok := delta["text"].(string); ok {
				onText(text)
			}
		case next.Type == "control_request":
			if err := f.serve(next); err != nil {
				return err
			}
		}
	}
}

func (f *floor) serve(request frame) error {
	result := object{}
	switch request.Request.Message.Method {
	case "initialize":
		result = object{"protocolVersion": "2025-11-25", "capabilities": object{"tools": object{}}, "serverInfo": object{"name": "dsh", "version": "1"}}
	case "tools/list":
		result = object{"tools": f.tools}
	case "tools/call":
		result = object{"content": []object{{"type": "text", "text": f.result}}}
	}
	answer := object{"mcp_response": object{"jsonrpc": "2.0", "id": request.Request.Message.ID, "result": result}}
	return f.write(object{"type": "control_response", "response": object{"subtype": "success", "request_id": request.ID, "response": answer}})
}
