package tickets_test

import (
	"strings"
	"testing"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/dsh/config"
	"github.com/subgate/subgate/internal/dsh/tickets"
)

func TestCatalog(t *testing.T) {
	var tools []agentstream.Tool
	for name := range strings.FieldsSeq("bash create_goal ostrov_api read read_image telegram_send_file") {
		tools = append(tools, agentstream.Tool{Name: name})
	}
	guests := tickets.DefaultGuests()
	guests["telegram-site-vip-"] = []string{"read"}

	for _, test := range []struct {
		lineage string
		hands   tickets.Hands
		want    string
	}{
		{"owner", tickets.PlatformHands, "bash create_goal ostrov_api read read_image telegram_send_file"},
		{"owner", tickets.EngineHands, "create_goal ostrov_api read_image telegram_send_file"},
		{"my-telegram-site-1", tickets.EngineHands, "create_goal ostrov_api read_image telegram_send_file"},
		{"telegram-site-1", tickets.PlatformHands, "ostrov_api"},
		{"telegram-gost-1", tickets.EngineHands, "ostrov_api telegram_send_file"},
		{"telegram-site-vip-1", tickets.EngineHands, "read"},
		{"grandchild child telegram-site-1", tickets.PlatformHands, "ostrov_api"},
		{"telegram-gost-2 telegram-site-1", tickets.PlatformHands, "ostrov_api"},
	} {
		var got []string
		for _, tool := range tickets.NewCatalog(tools, test.hands, (&config.Config{Guests: guests}).FindGuest(strings.Fields(test.lineage), false)) {
			got = append(got, tool.Name)
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s with %s hands has %v, want %s", test.lineage, test.hands, got, test.want)
		}
	}
}
