package credential

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/subgate/subgate/agentstream"
)

func write(t *testing.T, path, secret string) {
	t.Helper()
	if err := WriteSecret(path, secret); err != nil {
		t.Fatal(err)
	}
}

func TestAHeldFileSeesEachRotation(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	write(t, path, "first")
	held, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer held.Close()
	if info, _ := held.Stat(); info.Mode().Perm() != 0o600 {
		t.Errorf("the file's mode is %s", info.Mode())
	}
	source := NewSource(Token, path, held)
	for _, secret := range []string{"a-much-longer-one", "short", "other"} {
		write(t, path, secret)
		saved, _ := os.ReadFile(path)
		if got, err := source.Current(); got.Token() != secret || got.APIKey() != "" || string(saved) != secret+"\n" {
			t.Errorf("got %+v, %v from %q, want %s", got, err, saved, secret)
		}
	}
}

func TestALateVerdictOnAnOldCredentialIsIgnored(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	source := NewSource(Token, path, nil)
	write(t, path, "old")
	old, _ := source.Current()
	write(t, path, "new")
	current, _ := source.Current()

	source.Reject(current, "refused")
	source.Reject(old, "refused")
	source.Accepted(old)
	if state := source.Status().State; state != agentstream.CredentialRejected {
		t.Errorf("the state is %s", state)
	}
}

func TestWhatIsWrongWithAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	for _, c := range []struct {
		kind          Kind
		content, want string
	}{
		{APIKey, "\r\n", "no api-key: " + path + ": it is empty"},
		{Token, strings.Repeat("x", 20_000), "too long for a secret"},
		{Login, `{"mcpOAuth":{}}`, "not signed in"},
		{Login, `{"claudeAiOauth":{"accessToken":"","refreshToken":" ","expiresAt":0}}`, "not signed in"},
	} {
		write(t, path, c.content)
		if status := NewSource(c.kind, path, nil).Status(); status.State != agentstream.CredentialMissing || !strings.Contains(status.Problem, c.want) {
			t.Errorf("got %+v, want %q", status, c.want)
		}
	}
}

func TestASignInKeepsItsAccountWhenItsTokensAreRenewed(t *testing.T) {
	for folder, profile := range map[string]string{EngineDir: profileFile, "chosen": "chosen/" + profileFile} {
		home := t.TempDir()
		if err := os.Mkdir(filepath.Join(home, folder), 0o700); err != nil {
			t.Fatal(err)
		}
		path := filepath.Join(home, folder, LoginFile)
		source := NewSource(Login, path, nil)
		signIn := func(token, noted string) string {
			write(t, path, `{"claudeAiOauth":{"accessToken":"`+token+`"}}`)
			write(t, filepath.Join(home, profile), noted)
			current, err := source.Current()
			if err != nil {
				t.Fatal(err)
			}
			return current.Account
		}
		first := signIn("one", `{"oauthAccount":{"accountUuid":"ada"}}`)
		renewed := signIn("two", `{"numStartups":2,"oauthAccount":{"accountUuid":"ada"}}`)
		damaged := signIn("two", `{"oauthAcc`)
		other := signIn("three", `{"oauthAccount":{"accountUuid":"bob"}}`)
		if renewed != first || damaged != first || other == first {
			t.Errorf("in %s the accounts are %s, renewed %s, with a damaged file %s, and another's %s", folder, first, renewed, damaged, other)
		}
	}
}
