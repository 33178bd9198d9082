// Package supervise keeps processes running. Pools does so with a msgctl worker for each pool. Worker does so with Symfony's
// own worker, for the transports that msgctl has no driver for: one for each schedule,
// which ticks in one place at a time, and one for the rest.
package supervise

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"

	"msgctl/internal/config"
)

// A worker that keeps failing is started again after a delay that grows from the first of these to the second.
const shortestRespite, longestRespite = time.Second, 30 * time.Second

// steadyAfter is how long a process has to stay up before its worker no longer counts as failing.
const steadyAfter = 15 * time.Second

// Groups returns the transports of each worker.
func Groups(transports []*config.Transport) (groups [][]*config.Transport) {
	var rest []*config.Transport
	for _, t := range transports {
		if t.IsSchedule() {
			groups = append(groups, []*config.Transport{t})
		} else {
			rest = append(rest, t)
		}
	}
	if len(rest) > 0 {
		groups = append(groups, rest)
	}
	return groups
}

// Member is a worker's place in the fleet.
type Member interface {
	Beat(ctx context.Context, pid int, wantsToRun bool, failure string) (mayRun, stop bool, err error)
	Leave(ctx context.Context)
}

// Worker is one supervised messenger:consume.
type Worker struct {
	Transports []string
	Schedule   bool
	Member     Member        // nil if there is no database, which a schedule needs
	Timeout    time.Duration // the silence after which another worker takes a schedule over
	Log        *slog.Logger

	// Consume runs the process until it ends, or is asked to by stop, and reports whether it ended well.
	Consume func(stop context.Context, started func(pid int), turnEnds <-chan time.Time) bool
	// StopsAll is asked after a process has ended by itself, and reports whether that stops the whole of msgctl.
	StopsAll func(well bool) bool
	// RequestStop stops the whole of msgctl.
	RequestStop func()

	state
}

// state is where a Worker stands.
type state struct {
	pid       atomic.Int64
	stoodBy   atomic.Bool            // it has waited for its turn, or after a failure
	failure   atomic.Pointer[string] // from a bad exit until the next process has stayed up for a while
	mayRun    bool
	renewedAt time.Time
	turnEnds  chan time.Time // has the latest that the process has not been told; nil unless it is a schedule's
	lastNote  string
}

// Workers is all that one msgctl supervises.
type Workers []*Worker

// Failure names a worker whose process does not stay up.
func (all Workers) Failure() error {
	for _, w := range all {
		if failure := w.failure.Load(); failure != nil {
			return fmt.Errorf("the worker of %s is failing: %s", strings.Join(w.Transports, " "), *failure)
		}
	}
	return nil
}

// Run returns once stop has ended and the process is gone.
func (w *Worker) Run(stop context.Context) {
	var ended chan bool // nil while no process runs
	var endProcess context.CancelFunc
	respite := &backoff.ExponentialBackOff{InitialInterval: shortestRespite, MaxInterval: longestRespite, Multiplier: 2}
	var startAt, startedAt time.Time
	defer w.leave()
	if w.Schedule {
		w.turnEnds = make(chan time.Time, 1)
	}
	for stopping := stop.Done(); ended != nil || stop.Err() == nil; {
		wantsToRun := ended != nil || !time.Now().Before(startAt)
		// Until then, the process has either stayed up, or another worker has taken its schedule over.
		if time.Since(startedAt) > steadyAfter && (ended != nil || time.Since(startAt) > steadyAfter) {
			w.failure.Store(nil)
		}
		w.beat(wantsToRun)
		if ended == nil && (!wantsToRun || !w.mayRun) {
			w.stoodBy.Store(true)
		}
		switch {
		case ended != nil && !w.mayRun:
			endProcess()
		case ended == nil && wantsToRun && w.mayRun && stop.Err() == nil:
			ended, startedAt = make(chan bool, 1), time.Now()
			endProcess = w.start(stop, ended)
		}
		select {
		case <-time.After(min(time.Second, w.Timeout/15)):
		case <-stopping:
			stopping = nil
		case well := <-ended:
			endProcess()
			if well || time.Since(startedAt) > longestRespite {
				respite.Reset()
			}
			if !well {
				w.failure.Store(new("messenger:consume has ended with an error, which is in its log"))
			}
			ended, startAt = nil, startedAt.Add(respite.NextBackOff())
			w.pid.Store(0)
		}
	}
}

// start runs the process on a goroutine, so that the heartbeats go on.
func (w *Worker) start(stop context.Context, ended chan<- bool) context.CancelFunc {
	ctx, cancel := context.WithCancel(stop)
	go func() { ended <- w.consume(ctx) }()
	return cancel
}

func (w *Worker) consume(ctx context.Context) (well bool) {
	if w.stoodBy.Swap(false) && w.StopsAll(false) || ctx.Err() != nil { // no process has been here to hear of a stop
		return true
	}
	well = w.Consume(ctx, func(pid int) {
		w.pid.Store(int64(pid))
		w.Log.Info("started messenger:consume", "transports", strings.Join(w.Transports, ","), "pid", pid)
	}, w.turnEnds)
	if ctx.Err() == nil && w.StopsAll(well) {
		w.RequestStop()
	}
	return well
}

// beat writes a heartbeat and sets mayRun. If the worker of a schedule cannot renew
// its turn, it gives the turn up well before another worker may take it.
func (w *Worker) beat(wantsToRun bool) {
	ctx, cancel := context.WithTimeout(context.Background(), w.Timeout/3)
	defer cancel()
	now := time.Now()
	var mayRun, stop bool
	var err error
	if w.Member != nil {
		mayRun, stop, err = w.Member.Beat(ctx, int(w.pid.Load()), wantsToRun, *cmp.Or(w.failure.Load(), new("")))
	}
	if stop && err == nil {
		w.RequestStop()
	}
	switch {
	case !w.Schedule:
		w.mayRun = true
	case err == nil:
		w.mayRun, w.renewedAt = mayRun, now
		if mayRun {
			w.lastNote = ""
			w.extendTurn(now.Add(w.Timeout * 2 / 3))
		} else if wantsToRun {
			w.note(slog.LevelInfo, "another worker runs this schedule, so this one stands by")
		}
	case time.Since(w.renewedAt) > w.Timeout/3:
		w.mayRun = false
		w.note(slog.LevelWarn, "this schedule waits for the database, which says whose turn it is", "error", err)
	}
}

func (w *Worker) extendTurn(until time.Time) {
	select {
	case <-w.turnEnds:
	default:
	}
	w.turnEnds <- until
}

// note logs a change of state once.
func (w *Worker) note(level slog.Level, text string, more ...any) {
	if text != w.lastNote {
		w.lastNote = text
		w.Log.Log(context.Background(), level, text, append([]any{"transport", w.Transports[0]}, more...)...)
	}
}

func (w *Worker) leave() {
	if w.Member != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		w.Member.Leave(ctx)
	}
}
