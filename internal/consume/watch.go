package consume

import (
	"context"
	"errors"
	"maps"
	"sync/atomic"
	"time"

	"msgctl/internal/transport"
)

const probeInterval = time.Second

// startWatching starts what runs beside the loop until ctx ends.
func (w *Worker) startWatching(ctx context.Context) {
	for _, d := range w.destinations {
		if d.down.Load() {
			w.background.Go(func() { w.probeTarget(ctx, d) })
		}
	}
	if w.opts.Concurrency.Min < w.opts.Concurrency.Max {
		w.background.Go(func() { w.autoscale(ctx) })
	}
	if w.opts.Once {
		return
	}
	for in := range w.recording {
		w.background.Go(func() { w.prune(ctx, in) })
	}
	w.background.Go(func() { w.watchClocks(ctx) })
	w.background.Go(func() {
		w.transports.Watch(ctx, w.consumed(), w.wake, func(text, name string, err error) { w.logOutage(text, name, err.Error()) })
	})
}

// watchClocks warns once about each table that has rows from the future.
func (w *Worker) watchClocks(ctx context.Context) {
	warned := map[string]bool{}
	for {
		done := maps.Clone(warned)
		for _, s := range w.sources {
			table := s.Queue.Connection + "/" + string(s.Queue.Table)
			if clocked, ok := s.receiver.(transport.Clocked); ok && !done[table] {
				done[table] = true
				// The loop reports outages.
				limited, cancel := context.WithTimeout(ctx, clockCheckInterval)
				warning, _ := clocked.ClockWarning(limited, transport.ClockSample)
				if cancel(); warning != "" {
					warned[table] = true
					w.opts.Log.Warn(warning)
				}
			}
		}
		if !sleep(ctx, nil, clockCheckInterval) {
			return
		}
	}
}

// noteOutcome backs a source off after an error. Once the worker has started,
// every error of a transport is an outage to wait out.
func (w *Worker) noteOutcome(ctx context.Context, s *source, err error) {
	if s.down.Store(err != nil); err == nil {
		if s.outage.delay > 0 {
			w.opts.Log.Info("the transport works again", "transport", s.Name)
		}
		s.outage.reset()
		return
	}
	s.outage.fail()
	if ctx.Err() == nil {
		w.logOutage("waiting for the transport", s.Name, err.Error())
	}
	if errors.Is(err, context.DeadlineExceeded) && s.silent.CompareAndSwap(false, true) {
		w.background.Go(func() {
			w.probe(ctx, "waiting for the transport", s.Name, &s.silent, func(ctx context.Context) error {
				_, err := s.receiver.CountReady(ctx, 1)
				if errors.Is(err, context.DeadlineExceeded) {
					return err
				}
				return nil
			})
		})
	}
}

func (s *source) waiting(now time.Time) bool { return s.silent.Load() || s.outage.waiting(now) }

// markDown keeps the loop away from a destination, so that waiting for it holds up no other.
func (w *Worker) markDown(ctx context.Context, d *destination, err error) {
	w.logOutage("waiting for the target", d.name, err.Error())
	if d.down.CompareAndSwap(false, true) {
		w.background.Go(func() { w.probeTarget(ctx, d) })
	}
}

func (w *Worker) probeTarget(ctx context.Context, d *destination) {
	w.probe(ctx, "waiting for the target", d.name, &d.down, d.sender.CheckSend)
}

// probe clears a flag once check passes.
func (w *Worker) probe(ctx context.Context, text, name string, flag *atomic.Bool, check func(context.Context) error) {
	for sleep(ctx, nil, probeInterval) {
		err := check(ctx)
		if err == nil {
			flag.Store(false)
			w.wake()
			return
		}
		if ctx.Err() == nil {
			w.logOutage(text, name, err.Error())
		}
	}
}

func (w *Worker) logOutage(text, transportName, cause string) {
	if !w.outages.allow() {
		return
	}
	args := []any{"error", brief(cause)}
	if transportName != "" {
		args = append([]any{"transport", transportName}, args...)
	}
	w.opts.Log.Warn(text, args...)
}
