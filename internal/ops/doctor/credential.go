package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/fileio"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/ops/fileperm"
)

// The vendor's two kinds of secret start with these prefixes.
const (
	tokenPrefix  = "sk-ant-oat"
	apiKeyPrefix = "sk-ant-api"
)

// credentialOf returns the kind of the gateway's credential and its token file, or zero values if we can't tell.
func (g gateway) credentialOf() (kind credential.Kind, tokenFile string) {
	switch {
	case g.Status != nil:
		return credential.Kind(g.Status.Credential.Kind), g.Setting("GATEWAY_TOKEN_FILE")
	case g.config != nil && !g.Forbidden:
		return g.config.Auth, g.config.TokenFile
	default:
		return "", ""
	}
}

func (g gateway) checkCredential() finding {
	kind, path := g.credentialOf()
	remedy := kind.Remedy()
	if g.Instance != nil && kind != "" {
		remedy = g.Instance.CredentialRemedy(kind, path)
	}
	secret, unreadable := peek(kind, path)
	if kind == credential.Login && g.Health == nil {
		path = loginFile(g.agent().UID)
		_, unreadable = credential.NewSource(kind, path, nil).Current()
	}

	switch {
	case g.Instance != nil && g.Health != nil && g.Health.Token == agentstream.CredentialMissing && unreadable == nil:
		return fail("%s holds one, which the gateway can't see: the file was replaced, or is not handed to it", path).withFix("%s", g.addAgain())
	case g.Status != nil && g.Health.Token != agentstream.CredentialPresent:
		return fail("%s: %s", g.Health.Token, g.Status.Credential.Problem).withFix("%s", remedy)
	case g.Health != nil && g.Health.Token != agentstream.CredentialPresent:
		return fail("it is %s", g.Health.Token).withFix("%s", remedy)
	case kind == credential.Token && strings.HasPrefix(secret, apiKeyPrefix):
		return fail("%s holds an API key, and GATEWAY_AUTH is token", path).withFix("set GATEWAY_AUTH=api-key, or: %s", remedy)
	case kind == credential.APIKey && strings.HasPrefix(secret, tokenPrefix):
		return fail("%s holds a plan's token, and GATEWAY_AUTH is api-key", path).withFix("set GATEWAY_AUTH=token, or: %s", remedy)
	case g.Health != nil:
		return pass("%s present, and not refused so far", cmp.Or(kind, "it is"))
	case errors.Is(unreadable, fs.ErrPermission), errors.Is(unreadable, errNoTokenFile):
		return g.unseen()
	case unreadable != nil:
		return fail("%v", unreadable).withFix("%s", remedy)
	default:
		return pass("%s present in %s", kind, path)
	}
}

var errNoTokenFile = errors.New("the credential is not in a token file that we know of")

// peek reads a token file. Another user's gateway may have named the path, so it must be a small regular file.
func peek(kind credential.Kind, path string) (string, error) {
	const maxBytes = 1 << 20
	if kind != credential.Token && kind != credential.APIKey {
		return "", errNoTokenFile
	}
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > maxBytes) {
		return "", fmt.Errorf("%s is not a token file", path)
	}
	return fileio.ReadSecret(path)
}

// checkSecrecy finds out who can read the credential.
func (g gateway) checkSecrecy() finding {
	kind, path := g.credentialOf()
	agent := g.agent()
	switch kind {
	case "":
		return g.unseen()
	case credential.Login:
		path = loginFile(agent.UID)
	}
	info, err := os.Stat(path)
	if err != nil {
		return skip("%v", err)
	}
	readable, err := agent.CanRead(path)
	if err != nil {
		return skip("%v", err)
	}
	opening, _ := agent.Opening(path)

	switch isShared := info.Mode()&0o077 != 0; {
	case isShared && g.Instance != nil && kind != credential.Login:
		return fail("%s has mode %04o, so users other than its owner can read it", path, info.Mode().Perm()).
			withFix("move every agent to the shipped unit (%s), then: sudo chmod 600 %s", g.addAgain(), path)
	case isShared:
		return fail("%s has mode %04o, so users other than its owner can read it", path, info.Mode().Perm()).withFix("chmod 600 %s", path)
	case kind == credential.Login:
		return pass("%s is readable only by its owner, which includes the agent's shell", path)
	case readable && g.Instance != nil:
		return fail("the agent's shell can read %s", path).
			withFix("keep it in %s, owned by root, then: %s", filepath.Dir(g.Instance.SettingsFile), g.addAgain())
	case readable:
		return warn("%s is readable only by its owner, which includes the agent's shell", path).withFix("under `sudo subgate agent add USER`, the agent can't read it")
	case opening != "" && g.Instance != nil:
		return fail("the agent's shell can replace %s, through %s", path, opening).withFix("make that writable by root alone")
	default:
		return pass("the agent can't read %s (owner %s)", path, userName(fileperm.Owner(info)))
	}
}

// loginFile returns where the engine keeps a user's sign-in by default.
func loginFile(uid int) string {
	home := os.Getenv("HOME")
	if account, err := user.LookupId(strconv.Itoa(uid)); err == nil && uid != os.Geteuid() {
		home = account.HomeDir
	}
	return filepath.Join(home, credential.EngineDir, credential.LoginFile)
}
