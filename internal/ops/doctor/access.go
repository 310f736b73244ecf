package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/gateway/credential"
)

const gatewayTimeout = 10 * time.Second

// route is how a profile reaches one of its gateways.
type route struct {
	url, user, keyFile string
	// flag is the flag of `subgate dsh install` that sets url.
	flag string
}

func (p dshProfile) ownGateway() route {
	return route{p.Config.Gateway, p.Config.GatewayUser, p.Config.KeyFile, "--gateway"}
}

func (p dshProfile) guestGateway() route {
	return route{p.Config.GuestGateway, p.Config.GuestGatewayUser, p.Config.GuestKeyFile, "--guest-gateway"}
}

// client returns a client that calls the gateway as the bridge would. The caller must close it.
func (r route) client() (client *agentstream.Client, err error) {
	client = &agentstream.Client{URL: r.url, Owner: r.user}
	if r.keyFile != "" {
		if client.Key, err = fileio.ReadSecret(r.keyFile); err != nil {
			return nil, fmt.Errorf("the profile's keyFile: %w", err)
		}
	}
	return client, nil
}

// reach returns a gateway's status, and a finding that says whether it could be reached.
func (p dshProfile) reach(ctx context.Context, r route) (agentstream.Status, finding) {
	ctx, cancel := context.WithTimeout(ctx, gatewayTimeout)
	defer cancel()
	us := userName(os.Geteuid())
	client, err := r.client()
	if err != nil {
		return agentstream.Status{}, fail("%v", err).withFix("put the gateway's key there, for %s to read", us)
	}
	defer client.Close()
	state, err := client.Status(ctx)
	switch _, refused := errors.AsType[*agentstream.Refusal](err); {
	case errors.Is(err, agentstream.ErrWrongOwner):
		return state, fail("%v", errors.Unwrap(err)).withFix("%s %s URL %[2]s-user USER", p.install(), r.flag)
	case refused:
		return state, fail("%s does not admit DSH's user, %s", r.url, us).
			withFix("sudo subgate agent add %s --allow %s, or add that user to GATEWAY_ALLOW_USERS", r.user, us)
	case err != nil:
		return state, fail("%v", err).withFix("start that gateway, or: %s %s URL", p.install(), r.flag)
	default:
		return state, pass("%s is %s's, and admits %s", r.url, state.Process.User, us)
	}
}

func (p dshProfile) checkGateway(ctx context.Context) finding {
	_, reached := p.reach(ctx, p.ownGateway())
	return reached
}

// checkGuests checks whether guests can be served, which requires an API key.
func (p dshProfile) checkGuests(ctx context.Context) finding {
	r := p.guestGateway()
	isShared := r.url == p.Config.Gateway
	state, reached := p.reach(ctx, r)
	switch hasKey := state.Credential.Kind == string(credential.APIKey); {
	case reached.outcome == Failed && isShared:
		return skip("guests use the gateway above")
	case reached.outcome == Failed:
		return reached
	case !hasKey && isShared:
		return pass("guests have no gateway with an API key, so each guest is refused")
	case !hasKey:
		return fail("%s pays with a plan, which serves no guest", r.url).withFix("give it GATEWAY_AUTH=api-key and a key")
	case !state.Health.OK:
		return fail("%s can't serve: %s%s%s", r.url, state.Credential.Problem, state.Engines.Problem, state.Health.Problem).
			withFix("sudo subgate doctor %s", state.Process.User)
	default:
		return pass("%s serves guests with an API key", r.url)
	}
}
