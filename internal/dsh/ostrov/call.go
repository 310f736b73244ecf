package ostrov

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/subgate/subgate/internal/dsh/tools"
	"github.com/subgate/subgate/internal/jsonx"
)

// These are the routes on which the service is called, and the role of anyone who is not staff.
const (
	guestRoute = "guest-telegram"
	staffRoute = "staff-private"
	guestRole  = "guest"
)

var staffRoles = []string{"manager", "leader", "hospitality"}

// exchange holds the state of one tool call, from its validation to its last request.
type exchange struct {
	*Client
	call   tools.Call
	caller caller
	op     operation
	params members

	requestKey string
	// from is the sender that the requests name. It is empty for a guest's public
	// calls, and is the first attempt's sender for a repeated write.
	from        sender
	route, role string
}

// prepare performs the checks that need no request to the service.
func (e *exchange) prepare(ctx context.Context) *Failure {
	session := e.call.Session
	if session.ID == "" || session.IsSubagent() {
		return refused("only a root agent may call this tool, not a sub-agent", nil)
	}
	var err error
	if e.op, e.params, err = parseCall(e.call.Args); err != nil {
		return refused(err.Error(), nil)
	}
	if e.caller, err = e.identify(ctx); err != nil {
		return refused("the sender can't be identified at the moment", err)
	}
	e.route, e.role = guestRoute, guestRole
	if e.caller.class == ownClass || e.op.personal() {
		e.from = e.caller.sender
	}
	// Only the service knows who is staff, so at this stage anyone who might be staff passes.
	if failure := e.checkRight(e.mightBeStaff()); failure != nil {
		return failure
	}
	store := storeAt(e.settings.requestKeyDir, session.Cwd)
	if err := store.checkApart(); err != nil {
		return refused("requestKeyDir is inside this agent's folder", err)
	}
	if e.op.write {
		if err := e.chooseKey(store); err != nil {
			return &Failure{Code: RecoveryRequired, reason: "the store of request keys is unprepared or damaged", cause: err}
		}
	}
	return nil
}

func (e *exchange) identify(ctx context.Context) (caller, error) {
	channel, err := e.call.Channel(ctx)
	return identify(e.call, channel), err
}

func (e *exchange) mightBeStaff() bool { return e.caller.class == ownClass && e.from.id != 0 }

func (e *exchange) checkRight(isStaff bool) *Failure {
	needs, what := e.op.rightFor(e.params)
	hasSender := e.from.id != 0
	switch {
	case e.caller.class == unpinned:
		return refused("the Telegram channel has no record of this session's chat", nil)
	case needs >= notSite && e.caller.class == siteClass:
		return refused(what+" is not open to a guest of the site, nor to a session that can't be traced", nil)
	case needs >= anySender && !hasSender:
		return refused(what+" needs a turn that comes from one person's private Telegram chat", nil)
	case needs == staffOnly && !isStaff:
		return refused(what+" is only for staff", nil)
	case e.params["clientProfile"] != nil && hasSender && !isStaff:
		return refused("a guest's plan goes to their own card, so leave out clientProfile", nil)
	}
	return nil
}

// chooseKey gives a write its idempotency key, by which the service recognises a repeat. Any change to
// the digest's inputs could let a write with an unknown outcome take effect twice.
func (e *exchange) chooseKey(store store) error {
	epoch, err := store.epoch()
	if err != nil {
		return err
	}
	identity := map[string]any{
		"botId":          e.settings.botID,
		"guest":          e.call.Guest != nil,
		"operation":      e.op.name,
		"params":         e.params,
		"session":        map[string]any{"createdAt": e.call.Session.CreatedAt, "id": e.call.Session.ID},
		"telegramUpdate": nil,
	}
	if e.from.id != 0 {
		identity["guest"] = e.caller.class == guestClass
		identity["telegramUpdate"] = map[string]any{"chat": e.from.id, "chatType": privateChat, "sender": e.from.id}
	}
	text, err := canonical(identity)
	if err != nil {
		return err
	}
	digest := hexSHA256(text)
	e.requestKey = requestKey(epoch, digest)
	if e.from.id != 0 {
		e.requestKey, e.from, err = store.firstAttempt(digest, e.requestKey, e.from)
	}
	return err
}

// perform sends the call's requests, and returns the service's result.
func (e *exchange) perform(ctx context.Context) (jsontext.Value, *Failure) {
	ctx, cancel := context.WithTimeout(ctx, e.timeout)
	defer cancel()
	if e.mightBeStaff() {
		if failure := e.askRole(ctx); failure != nil {
			return nil, failure
		}
	}
	if failure := e.checkRight(e.route == staffRoute); failure != nil {
		return nil, failure
	}
	for _, field := range []string{"profile", "clientProfile"} {
		if e.params[field] != nil {
			if failure := e.completeProfile(ctx, field); failure != nil {
				return nil, failure
			}
		}
	}
	return e.send(ctx, &request{Operation: e.op.name, Params: e.params, Context: e.context(e.route), RequestKey: e.requestKey}, e.call.Proceed)
}

func (e *exchange) context(route string) *requestContext {
	if e.from.id == 0 {
		return nil
	}
	id := strconv.FormatInt(e.from.id, 10)
	return &requestContext{
		Route: route, BotID: e.settings.botID, SenderID: id, ChatID: id, ChatType: privateChat,
		UpdateID: strconv.FormatInt(e.from.update, 10), MessageID: strconv.FormatInt(e.from.message, 10),
	}
}

// askRole asks the service whether the sender is staff.
func (e *exchange) askRole(ctx context.Context) *Failure {
	reply, failure := e.send(ctx, &request{Operation: "identity", Context: e.context(staffRoute)}, e.call.Proceed)
	if failure != nil {
		return failure
	}
	var identity members
	_ = json.Unmarshal(reply, &identity, jsonx.Options) // Anything else has no role.
	switch e.role = unquote(identity["role"]); {
	case slices.Contains(staffRoles, e.role):
		e.route = staffRoute
	case e.role != guestRole:
		return unknown(fmt.Sprintf("the service gave the sender no known role, but %.80q", e.role), nil)
	}
	return nil
}

// completeProfile converts a profile to the form that the service accepts. Only staff
// may specify a Telegram id, and only on someone else's card.
func (e *exchange) completeProfile(ctx context.Context, field string) *Failure {
	var p profile
	err := json.Unmarshal(e.params[field], &p)
	own := e.op.name == "client.save" && e.params["id"] == nil
	switch {
	case err != nil:
	case own && e.params["version"].Kind() == 'n':
		err = p.bindNew(e.from)
	case own:
		stored, failure := e.readOwnCard(ctx)
		if failure != nil {
			return failure
		}
		p.keepBindings(e.from, stored)
	case e.route != staffRoute && p.namesTelegramID():
		return refused("only staff may name a Telegram userId", nil)
	}
	if err == nil {
		e.params[field], err = p.encode()
	}
	if err != nil {
		return refused(err.Error(), nil)
	}
	return nil
}

func (e *exchange) readOwnCard(ctx context.Context) (profile, *Failure) {
	reply, failure := e.send(ctx, &request{Operation: readClient, Context: e.context(e.route)}, e.call.Proceed)
	if failure != nil {
		return profile{}, failure
	}
	var card struct {
		Profile *struct {
			Messengers []messenger `json:"messengers"`
		} `json:"profile"`
	}
	if err := json.Unmarshal(reply, &card, jsonx.Options); err != nil || card.Profile == nil {
		return profile{}, refused("the sender has no card that can be read; read it again, and save a first one with a null version", err)
	}
	return profile{Messengers: card.Profile.Messengers}, nil
}

// checkCaller withholds a result if the turn or its sender has changed, since it would then reach someone who didn't ask for it.
func (e *exchange) checkCaller(ctx context.Context) *Failure {
	now, err := e.identify(ctx)
	if was := e.caller; err == nil && now.turn == was.turn && now.class == was.class && now.sender.id == was.sender.id {
		return nil
	}
	const reason = "the turn or its sender changed during the call, so the result is withheld"
	if e.op.write {
		return unknown(reason, err)
	}
	return refused(reason, err)
}
