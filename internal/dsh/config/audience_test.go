package config_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/subgate/subgate/internal/dsh/config"
)

const (
	subagent, nested = "0f8fad5b-d9cb-469f-a165-70867728950e", "7c9e6679-7425-40de-944b-e07fc1f90ae7"
	page, pageFork   = "session-" + subagent, "session-" + nested
)

func TestWhoIsAGuest(t *testing.T) {
	t.Parallel()
	const owner = ""
	type variables = map[string]string
	for name, setup := range map[string]struct {
		row string
		env variables
	}{
		"in the profile": {`{"public": true, "guests": {"tg-": []}, "ownerPrefixes": ["tg-42-", "me-*", "telegram-"]}`, nil},
		"in variables that the profile contradicts": {`{"public": false, "guests": {"tg-": false}}`, variables{
			config.PublicVariable: "True\r", config.GuestPrefixesVariable: " tg-*,", config.OwnerPrefixesVariable: "tg-42-, me- telegram-,tg-",
		}},
	} {
		c, err := parse(t, setup.row, setup.env)
		if err != nil {
			t.Fatal(err)
		}
		// Each lineage starts with the session itself, which is a sub-agent if it is marked with "+".
		for lineage, want := range map[string]string{
			page: owner, pageFork + " " + page: owner, "me-1": owner, "tg-42-1": owner, pageFork + " me-1": owner,
			"+" + subagent + " " + page: owner, "+worker-1 " + page: owner, "+" + nested + " " + subagent + " me-1": owner,

			"webchat-fay": "*", "session-fay": "*", page + "-2": "*", subagent: "*", "+" + subagent: "*", "ME-1": "*",
			"tg-421-1": "tg-", "telegram-gost-1": "telegram-gost-",
			// Neither side of a fork can make a guest the owner.
			pageFork + " webchat-fay": "*", "me-1 tg-7": "tg-", "webchat-fay " + page: "*", subagent + " " + page: "*",
			"+" + subagent + " webchat-fay": "*", "+" + nested + " webchat-fay " + page: "*", "+" + nested + " " + subagent: "*",
		} {
			ids, isSubagent := strings.CutPrefix(lineage, "+")
			got := owner
			if guest := c.FindGuest(strings.Fields(ids), isSubagent); guest != nil {
				got = guest.Prefix
			}
			if got != want {
				t.Errorf("%s: %q has the guest prefix %q, want %q", name, lineage, got, want)
			}
		}
	}
}

func TestVariablesKeepTheProfilesTools(t *testing.T) {
	t.Parallel()
	c, err := parse(t, `{"guests": {"*": ["faq"], "shop-*": ["lookup"]}}`, map[string]string{config.GuestPrefixesVariable: "shop-,chat-", config.PublicVariable: "true"})
	if err != nil {
		t.Fatal(err)
	}
	for id, want := range map[string][]string{"shop-1": {"lookup"}, "chat-1": nil, "other": {"faq"}} {
		if guest := c.FindGuest([]string{id}, false); guest == nil || !slices.Equal(guest.Tools, want) {
			t.Errorf("%s gave %+v, want the tools %v", id, guest, want)
		}
	}
}

func TestOnlyAnExplicitSettingEndsPublicService(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		row, variable string
		// wasPublic is true if the lineage file remembers the agent as public.
		wasPublic, want bool
	}{
		{`{}`, "", false, false},
		{`{}`, "", true, true},
		{`{}`, "yes", false, true},
		{`{"Public": true}`, "", false, true},
		{`{"public": true}`, "false", false, true},
		{`{}`, "false", true, false},
		{`{"public": false}`, "", true, false},
	} {
		c, err := parse(t, test.row, map[string]string{config.PublicVariable: test.variable})
		if test.wasPublic {
			c.AddUnlistedGuest(config.Everyone)
		}
		if got := c.FindGuest([]string{"webchat-fay"}, false) != nil; err != nil || got != test.want {
			t.Errorf("%+v: a stranger is a guest: %t, %v", test, got, err)
		}
	}
}

func TestVariablesAreReadInAnyCase(t *testing.T) {
	t.Parallel()
	c, _ := parse(t, `{}`, nil)
	for range 2 {
		c.ApplyVariables(config.GetenvIn([]string{"SUBGATE_PUBLIC=false", "Subgate_Public=true", "subgate_owner_prefixes=me-"}))
	}
	if c.FindGuest([]string{"webchat-fay"}, false) == nil || !slices.Equal(c.OwnerPrefixes, []string{"me-"}) {
		t.Errorf("the guests are %v, and the owner's prefixes %v", c.Guests, c.OwnerPrefixes)
	}
}
