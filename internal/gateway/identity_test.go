package gateway

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/subgate/subgate/internal/peer"
)

func TestConversationsFollowTheGatewaysUserToANewID(t *testing.T) {
	t.Parallel()
	used, damaged := filepath.Join(t.TempDir(), "new"), t.TempDir()
	if err := os.WriteFile(filepath.Join(damaged, firstUserFile), []byte("{"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, dir := range []string{used, damaged} {
		if got := loadIdentities(dir, 1001).of(1001); got != 1001 {
			t.Errorf("before a move, the gateway's user is kept as %d", got)
		}
	}
	for _, dir := range []string{used, damaged, "testdata/first-user-v1"} {
		moved := loadIdentities(dir, 1002)
		for user, want := range map[peer.User]peer.User{1002: 1001, 1001: 1002, 0: 0} {
			if got := moved.of(user); got != want {
				t.Errorf("in %s, user %d is kept as %d, want %d", dir, user, got, want)
			}
		}
	}
}
