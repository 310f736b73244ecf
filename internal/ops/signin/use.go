package signin

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/gateway/settings"
	"github.com/subgate/subgate/internal/ops/instance"
)

// ExplainUse says which of the caller's running gateways read the token file at path, and how to make one read it.
func ExplainUse(ctx context.Context, own *settings.Settings, path string, out io.Writer) {
	serve := "subgate serve"
	if own.TokenFile != path {
		serve = "GATEWAY_TOKEN_FILE=" + path + " " + serve
	}
	agents, _ := instance.Machine{}.Select(ctx, own, nil) // The token is saved even if no gateway can be found.
	isUsed := false
	for _, agent := range agents {
		switch file, err := tokenFileOf(ctx, agent); {
		case err != nil:
		case file == path:
			fmt.Fprintf(out, "The gateway at %s uses it from its next request.\n", agent.URL)
			isUsed = true
		case agent.Instance == nil:
			fmt.Fprintf(out, "The gateway at %s was started with another credential. To use this one, stop it and run: %s\n", agent.URL, serve)
			return
		}
	}
	switch {
	case isUsed:
	case os.Geteuid() != 0:
		fmt.Fprintf(out, "To start a gateway with it, run: %s\n", serve)
	case path == settings.DefaultTokenFile:
		fmt.Fprintln(out, "Agents that you create with `subgate agent add` will use it.")
	default:
		fmt.Fprintf(out, "To use it, give `subgate agent add` the flag --token-file %s, and for an API key also --auth api-key.\n", path)
	}
}

// tokenFileOf returns the file from which a running gateway reads its credential, or "" if it uses the engine's sign-in.
func tokenFileOf(ctx context.Context, agent *instance.Agent) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, instance.CallTimeout)
	defer cancel()
	client := agent.Client()
	defer client.Close()
	status, err := client.Status(ctx)
	if err != nil || status.Credential.Kind == string(credential.Login) {
		return "", err
	}
	return agentstream.FindSetting(status.Settings, "GATEWAY_TOKEN_FILE").Value, nil
}
