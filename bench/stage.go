package main

import (
	"os"
	"path/filepath"

	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/gateway/engine/withheld"
	"github.com/subgate/subgate/internal/rig/trial"
)

type object = map[string]any

// stage is a gateway, and the model that all the contenders share.
type stage struct {
	*bench
	*trial.Gateway
	h *harness
}

// newStage starts a gateway with its default settings.
func (b *bench) newStage(h *harness) *stage {
	s := b.prepareStage(h)
	h.check(s.Start(b.ctx))
	return s
}

// prepareStage is for a contender that needs only the model and the gateway's folders.
func (b *bench) prepareStage(h *harness) *stage {
	return b.prepareStageWith(h, trial.Options{Binary: b.binary, Engine: b.engine})
}

func (b *bench) prepareStageWith(h *harness, options trial.Options) *stage {
	gateway, err := trial.New(options)
	h.check(err)
	h.Cleanup(func() { h.check(gateway.Close()) })
	return &stage{b, gateway, h}
}

// settle waits until every contender has parked its spares and the machine is quiet.
func (s *stage) settle() {
	s.h.check(s.AwaitSpares(s.ctx, 1))
	awaitQuiet(s.h)
}

// engineEnv is the environment of an engine that subgate doesn't start, with the same features switched off.
func (s *stage) engineEnv() []string {
	return append(withheld.Remove(s.Env),
		"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS=1", "CLAUDE_CODE_DISABLE_CRON=1")
}

// startDSH starts a DSH on the gateway that never compacts by itself.
func (s *stage) startDSH(builtinTools bool) *dshtest.DSH {
	options := s.dshOptions()
	if options.Config["contextWindow"] = 100_000_000; builtinTools {
		options.Config["hands"] = "engine"
	}
	return s.bootDSH(options)
}

// dshOptions describes a DSH on the gateway, with the benchmark's plugin. It makes no titles.
func (s *stage) dshOptions() dshtest.Options {
	return dshtest.Options{
		Binary:  s.binary,
		Config:  object{"gateway": s.URL, "gatewayUser": s.Owner(), "serverName": "dsh", "hands": "platform"},
		Plugins: map[string]string{"bench": dshPlugin},
		Patch:   []object{{"id": "session-title-llm", "disabled": true}},
	}
}

func (s *stage) bootDSH(options dshtest.Options) *dshtest.DSH {
	dsh := dshtest.Start(s.h, options)
	// The gateway's user must be able to enter the session's folder.
	s.h.check(os.Chmod(filepath.Dir(dsh.Work), 0o755))
	return dsh
}
