// Package trial runs a real gateway and the real engine against a scripted model, in a scratch folder,
// with a fake credential and an environment that inherits nothing. It needs no account and can't spend
// anything. The demo, the doctor, the tests and the benchmark use it.
package trial

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/subgate/subgate/agentstream"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/logging"
	"github.com/subgate/subgate/internal/rig/scripted"
)

// These are the fake credentials, which only a scripted model accepts.
const (
	Token      = "sk-ant-oat01-made-up-token"
	APIKey     = "sk-ant-api03-made-up-key"
	LoginToken = "sk-ant-oat01-made-up-sign-in"
)

// Nobody is the user that a trial gateway runs as when root starts it, since the engine won't run tools as root.
const Nobody = 65534

// Options describes a trial gateway.
type Options struct {
	// Binary is the subgate executable, and Engine the engine's.
	Binary, Engine string
	// Script defaults to [scripted.Echo].
	Script scripted.Script
	// Model, if set, is used instead of starting a new model with Script, and Close leaves it
	// running. Gateways that use one model share its cache and its plan.
	Model *scripted.Model
	// Auth defaults to [credential.Token].
	Auth credential.Kind
	// Env adds to the gateway's environment, as NAME=value.
	Env []string
	// KeepRoot keeps the gateway running as root if root starts it.
	KeepRoot bool
}

// Gateway is a real gateway, with its scratch folders and its scripted model.
type Gateway struct {
	// URL and Client are set by Start.
	URL    string
	Client *agentstream.Client
	Model  *scripted.Model
	// UID is the user who runs the gateway and owns the paths below, all of which survive a restart.
	UID                                int
	Home, TempDir, StateDir, TokenFile string
	// Env is the gateway's environment. A change takes effect at the next Start.
	Env []string
	// Stdin, if set, is the gateway's standard input.
	Stdin *os.File

	dir, binary string
	ownModel    bool
	port        string
	process     *process
	log         logging.Buffer
}

// New prepares a gateway's folders and starts its model. It must be closed, even if it is never started.
func New(options Options) (*Gateway, error) {
	g := &Gateway{UID: os.Geteuid(), binary: options.Binary, port: "0"}
	parent := ""
	if g.UID == 0 && !options.KeepRoot {
		g.UID, parent = Nobody, "/tmp" // Root's own TMPDIR may be closed to others.
	}
	var err error
	if g.dir, err = os.MkdirTemp(parent, "subgate-trial-"); err != nil {
		return nil, err
	}
	if err := g.prepare(options); err != nil {
		return nil, errors.Join(fmt.Errorf("prepare a trial gateway: %w", err), g.Close())
	}
	return g, nil
}

func (g *Gateway) prepare(options Options) (err error) {
	g.Home, g.TempDir, g.TokenFile = filepath.Join(g.dir, "home"), filepath.Join(g.dir, "tmp"), filepath.Join(g.dir, "token")
	g.StateDir = filepath.Join(g.dir, "state")
	if err := errors.Join(os.Chmod(g.dir, 0o755), g.Mkdir(g.Home), g.Mkdir(g.TempDir), g.Mkdir(g.StateDir)); err != nil {
		return err
	}
	if g.UID != os.Geteuid() {
		g.binary = filepath.Join(g.dir, "subgate")
		if err := copyProgram(options.Binary, g.binary); err != nil {
			return err
		}
	}

	auth := cmp.Or(options.Auth, credential.Token)
	switch auth {
	case credential.Token:
		err = g.WriteFile(g.TokenFile, Token+"\n")
	case credential.APIKey:
		err = g.WriteFile(g.TokenFile, APIKey+"\n")
	case credential.Login:
		err = g.SignIn(LoginToken)
	}
	if err != nil {
		return err
	}

	script := options.Script
	if script == nil {
		script = scripted.Echo
	}
	if g.Model = options.Model; g.Model == nil {
		if g.Model, err = scripted.Start(script); err != nil {
			return err
		}
		g.ownModel = true
	}
	g.Env = append([]string{
		"PATH=/usr/local/bin:/usr/bin:/bin", "HOME=" + g.Home, "TMPDIR=" + g.TempDir, "LANG=C.UTF-8",
		"ANTHROPIC_BASE_URL=" + g.Model.URL, "GATEWAY_STATE_DIR=" + g.StateDir,
		"GATEWAY_ENGINE=" + options.Engine, "GATEWAY_AUTH=" + string(auth), "GATEWAY_TOKEN_FILE=" + g.TokenFile,
	}, options.Env...)
	return nil
}

// Close stops the gateway and the model, and removes the scratch folders.
// A request that broke one of the model's rules makes it return an error; see [scripted.Model.Close].
func (g *Gateway) Close() error {
	err := g.Stop()
	if g.ownModel {
		err = errors.Join(err, g.Model.Close())
	}
	return errors.Join(err, os.RemoveAll(g.dir))
}

// Owner returns the gateway's user, in the form that [agentstream.Client] accepts.
func (g *Gateway) Owner() string { return strconv.Itoa(g.UID) }

// SignIn writes the file that the engine's own sign-in would write, with a fake token.
func (g *Gateway) SignIn(token string) error {
	const format = `{"claudeAiOauth":{"accessToken":%q,"refreshToken":"made-up","expiresAt":4000000000000,` +
		`"scopes":["user:inference","user:profile"],"subscriptionType":"max"}}`
	return g.WriteFile(".claude/.credentials.json", fmt.Sprintf(format, token))
}

// WriteFile writes a file for the gateway's user, and creates its parent folders. A relative
// path starts at Home. A file that starts with "#!" is made executable.
func (g *Gateway) WriteFile(path, content string) error {
	path = g.Path(path)
	mode := os.FileMode(0o600)
	if strings.HasPrefix(content, "#!") {
		mode = 0o700
	}
	if err := g.Mkdir(filepath.Dir(path)); err != nil {
		return err
	}
	return errors.Join(writeFile(path, strings.NewReader(content), mode), os.Chown(path, g.UID, -1))
}

// Mkdir creates a folder and its parents for the gateway's user. A relative path starts at Home.
func (g *Gateway) Mkdir(path string) error {
	path = g.Path(path)
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	return errors.Join(g.Mkdir(filepath.Dir(path)), os.Mkdir(path, 0o700), os.Chown(path, g.UID, -1))
}

// Path makes a relative path absolute, starting from Home.
func (g *Gateway) Path(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(g.Home, path)
}

// copyProgram copies a program out of a folder that only root can read, such as the one that `go run` uses.
func copyProgram(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	return writeFile(to, source, 0o755)
}

func writeFile(path string, content io.Reader, mode os.FileMode) error {
	// A child that is forked meanwhile would hold the file open for writing, which would prevent executing it.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(mode), file.Close())
}
