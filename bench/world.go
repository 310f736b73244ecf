package main

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/subgate/subgate/internal/dsh/dshtest"
	"github.com/subgate/subgate/internal/gateway/credential"
	"github.com/subgate/subgate/internal/rig/scripted"
	"github.com/subgate/subgate/internal/rig/trial"
)

const (
	// callTime is how long each model call takes. It also keeps a wake-up that is set for an hour
	// later from racing the cache's expiry, in favour of the baseline.
	callTime = 20 * time.Second
	// shortTimers covers the delays with which the programs batch their work.
	shortTimers = 3 * time.Second
)

// world is a real DSH, bridge, gateway and engine that live through a [day] on the benchmark's clock.
type world struct {
	*stage
	clock    *sharedClock
	dsh      *dshtest.DSH
	bridge   int
	sessions map[string]*dshtest.Session
	agent    *agent
	diary    *diary
	// start is the first day's midnight.
	start time.Time
}

// live plays a day through subgate, and returns the model calls that it made.
func (b *bench) live(h *harness, binary string, d day, keepWarm bool) *diary {
	w := &world{clock: startClock(h), sessions: map[string]*dshtest.Session{}, agent: &agent{planned: map[string][]scripted.Reply{}}}
	w.start = w.clock.now().UTC().Truncate(oneDay).Add(oneDay)
	w.diary = newDiary(d, w.start)

	// No engine outlives its run, as none would outlive a real sleep. Spares only save time.
	env := append([]string{w.clock.env, "GATEWAY_MAX_LIVE=0", "GATEWAY_SPARES=0"}, d.gatewayEnv...)
	options := trial.Options{Binary: binary, Engine: b.engine, Env: env, Script: w.answer}
	if d.hasAPIKey {
		options.Auth = credential.APIKey
	}
	w.stage = b.prepareStageWith(h, options)
	w.Model.SetCacheClock(w.clock.now)
	w.Model.CutCacheLife(d.cacheLife)
	h.check(w.Start(b.ctx))

	dsh := w.dshOptions()
	dsh.Binary, dsh.Env, dsh.Plugins["clock"] = binary, []string{w.clock.env}, clockPlugin
	dsh.Files = map[string]string{"limits/agent.yml": fmt.Sprintf("keepWarm: %t\ncompactBeforeSleep: %t\n", keepWarm, d.compacts)}
	w.dsh = w.bootDSH(dsh)
	w.bridge = w.dsh.BridgePID()
	addDSHTool(w.dsh, sceneTool)
	h.check(syscall.Mkfifo(filepath.Join(w.dsh.Work, buildPipe), 0o666))

	for i := range time.Duration(d.days) {
		d.play(w, w.start.Add(i*oneDay))
	}
	w.passUntil(w.diary.end())
	return w.diary
}

// answer is the model's script.
func (w *world) answer(call *scripted.Call) scripted.Reply {
	reply, kind := w.agent.reply(call)
	w.diary.add(w.clock.now(), call, reply, kind)
	w.clock.advance(callTime)
	return reply
}

// say has a person send a session one message for each task, each when the last has been answered.
func (w *world) say(id string, tasks ...task) {
	if w.sessions[id] == nil {
		w.sessions[id] = w.dsh.NewSessionOn(id, "subgate", sceneModel)
	}
	for _, t := range tasks {
		calls := w.diary.count()
		w.sessions[id].Send(fmt.Sprint(id, fill(questionBytes), t))
		w.awaitTurn(calls)
	}
}

// endBuild lets the background job end, and waits for the turn that this starts.
func (w *world) endBuild() {
	calls := w.diary.count()
	w.h.check(os.WriteFile(filepath.Join(w.dsh.Work, buildPipe), []byte("Built.\n"), 0))
	w.awaitTurn(calls)
}

// awaitTurn waits for a turn that is sure to come, and for its end. calls is the number of model calls before it.
func (w *world) awaitTurn(calls int) {
	for deadline := time.Now().Add(dshtest.Timeout); w.diary.count() == calls; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.h.Fatalf("a turn that was due did not begin, %s into the run", w.clock.now().Sub(w.start))
		}
	}
	w.settle()
}

// passUntil moves the clock on, and stops it for each thing that the programs have to do meanwhile.
func (w *world) passUntil(end time.Time) {
	for w.clock.now().Before(end) {
		w.h.check(w.ctx.Err())
		calls, wakeUp := w.diary.count(), w.agent.nextWakeUp(end)
		if w.clock.advanceToward(wakeUp); wakeUp.Before(end) && !w.clock.now().Before(wakeUp) {
			w.clock.advance(shortTimers) // DSH's timer may be a little later than the reminder.
			w.awaitTurn(calls)
		} else {
			w.settle()
		}
	}
}

// settle waits until nothing more will happen before the clock is moved.
func (w *world) settle() {
	for calls := -1; calls != w.diary.count(); {
		calls = w.diary.count()
		w.awaitNoRun()
		w.clock.advance(shortTimers)
		w.awaitNoRun()
	}
	w.Model.Play(w.answer) // This frees the calls so far.
	w.diary.condense()
}

func (w *world) awaitNoRun() {
	// The second look finds any work that the end of a run has just begun.
	for looks := 0; looks < 2; {
		awaitIdle(w.h, w.dsh.PID(), w.bridge, w.PID())
		status, err := w.Client.Status(w.ctx)
		if w.h.check(err); status.Runs.Active > 0 {
			looks = 0
			time.Sleep(20 * time.Millisecond)
		} else {
			looks++
		}
	}
}
