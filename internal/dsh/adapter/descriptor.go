package adapter

import (
	"context"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/host"
	"github.com/subgate/subgate/internal/dsh/rpc"
	"github.com/subgate/subgate/internal/dsh/tickets"
)

// Other plugins get tickets from the service mcpBridge, in plugin/descriptor.js. It must
// answer at once, so it makes them itself, and is asked about each when it is used.

var (
	noteOffer     = rpc.NewNotification[bridgeOffer](rpc.Plugin, "descriptor/offer")
	methodHolder  = rpc.NewMethod[string, *ticketHolder](rpc.Plugin, "descriptor/holder")
	methodExecute = rpc.NewMethod[directCall, directResult](rpc.Plugin, "descriptor/execute")
)

// bridgeOffer is what that service needs in order to describe the bridge.
type bridgeOffer struct {
	Name      string         `json:"name"`
	URL       string         `json:"url"`
	TicketTTL int64          `json:"ticketTtlMs"`
	Replaced  []string       `json:"replaced"`
	Guests    tickets.Guests `json:"guests"`
	// OwnerPrefixes start the IDs of sessions that are the owner's even if the agent is public.
	OwnerPrefixes []string `json:"ownerPrefixes"`
}

// ticketHolder is the agent for which one of those tickets acts.
type ticketHolder struct {
	Session host.Session `json:"session"`
	Tools   []toolSchema `json:"tools"`
}

// directCall is a call that DSH's registry of tools runs outside the agent's loop.
type directCall struct {
	Ticket string `json:"ticket"`
	CallID string `json:"callId,omitzero"`
	Tool   string `json:"tool"`
	Args   string `json:"args"`
}

// directResult is a call's result, and the messages that its tool adds to the turn.
type directResult struct {
	Content  []block   `json:"content"`
	IsError  bool      `json:"isError"`
	Messages []message `json:"messages"`
}

func (a *Adapter) announceBridge() {
	config := a.host.Config
	// If this can't be sent, DSH is gone.
	_ = noteOffer.Send(a.host.Conn, bridgeOffer{
		config.ServerName, a.tickets.URL(), config.TicketTTL.Milliseconds(), config.Hands.Replaced(), config.Guests, config.OwnerIDPrefixes(),
	})
}

func (a *Adapter) redeem(ctx context.Context, ticket string) *tickets.Grant {
	holder, err := methodHolder.Call(ctx, a.host.Conn, ticket)
	if err != nil || holder == nil {
		return nil
	}
	return &tickets.Grant{
		Session: holder.Session.ID,
		Catalog: a.catalog(holder.Session, toolsOf(holder.Tools)),
		Run: func(ctx context.Context, call agentstream.Invocation) (agentstream.Reply, error) {
			return a.runDirectly(ctx, holder.Session, ticket, call)
		},
	}
}

func (a *Adapter) runDirectly(ctx context.Context, session host.Session, ticket string, call agentstream.Invocation) (agentstream.Reply, error) {
	if err := checkNumbers(call.Args); err != nil {
		return agentstream.Reply{}, err
	}
	args, note := a.rewrite(ctx, session, call)
	result, err := methodExecute.Call(ctx, a.host.Conn, directCall{ticket, call.CallID, call.Tool, string(args)})
	if err != nil {
		return agentstream.Reply{}, err
	}
	if !result.IsError {
		result.Content = append(result.Content, block{Type: blockText, Text: &note})
	}
	history := append([]message{{Content: []block{{Type: blockToolResult, Content: result.Content, IsError: result.IsError}}}}, result.Messages...)
	if _, err := a.loadPictures(ctx, history); err != nil {
		return agentstream.Reply{}, err
	}
	translated := a.translator(session).messages(history)
	reply := replyOf(translated[0].Content[0])
	if len(translated) > 1 {
		reply.Messages = translated[1:]
	}
	return reply, nil
}
