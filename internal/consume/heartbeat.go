package consume

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"msgctl/internal/consume/sched"
	"msgctl/internal/transport"
)

const (
	// rateWindow is roughly the time over which the rate that `msgctl workers` shows is averaged.
	rateWindow = 5 * time.Second
	// recoveryPatience is how long the first claim waits for a dead worker's messages, so that a short run gets them too.
	recoveryPatience = time.Second
)

// heartbeats are the worker's signs of life in one database.
type heartbeats struct {
	transport.Membership
	told  transport.Instructions // the latest
	heard bool                   // ever
	// These ask for a recovery and for a reconciliation.
	recovery, doubt chan struct{}

	rate      float64
	processed int64
	at        time.Time
}

// join makes the first heartbeats, so that no claim precedes them, and keeps them going until the worker ends.
func (w *Worker) join() (leave func()) {
	member := w.opts.Member
	member.Timeout = w.opts.HeartbeatTimeout
	for _, s := range w.plan.Sources {
		member.Transports = append(member.Transports, s.Name)
	}

	var joining sync.WaitGroup
	memberships := w.transports.Join(member, w.consumed())
	for _, membership := range memberships {
		h := &heartbeats{Membership: membership, recovery: make(chan struct{}, 1), doubt: make(chan struct{}, 1), at: time.Now()}
		joining.Go(func() {
			w.beat(h)
			recovered := make(chan struct{})
			// Recovery has a goroutine of its own, because heartbeats must not wait for a lock or a large table.
			w.goroutines.Go(func() {
				if len(h.recovery) > 0 {
					w.recover(h)
				}
				for close(recovered); sleep(w.ctx, h.recovery, 0); {
					w.recover(h)
				}
			})
			w.goroutines.Go(func() {
				for sleep(w.ctx, nil, min(time.Second, w.opts.HeartbeatTimeout/15)) {
					w.beat(h)
				}
			})
			w.goroutines.Go(func() {
				for sleep(w.ctx, h.doubt, 0) {
					w.reconcile(h)
				}
			})
			sleep(w.ctx, recovered, recoveryPatience)
		})
	}
	joining.Wait()
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		for _, membership := range memberships {
			membership.Leave(ctx)
		}
	}
}

func (w *Worker) beat(h *heartbeats) {
	now, processed := time.Now(), w.processed.Load()
	if elapsed := now.Sub(h.at); elapsed > 0 {
		h.rate += (float64(processed-h.processed)/elapsed.Seconds() - h.rate) * min(1, elapsed.Seconds()/rateWindow.Seconds())
	}
	h.at, h.processed = now, processed

	// A heartbeat that takes longer than this counts as a gap anyway, and a new connection may do better.
	ctx, cancel := context.WithTimeout(w.ctx, max(w.opts.HeartbeatTimeout/3, time.Second))
	defer cancel()
	told, err := h.Beat(ctx, transport.Heartbeat{Concurrency: w.Slots(), Rate: h.rate, Running: w.Running()})
	defer w.bar(h, err) // once the scheduler knows of the pauses
	if err != nil {
		if w.ctx.Err() == nil {
			w.logOutage("cannot send a heartbeat", "", err.Error())
		}
		return
	}
	h.heard = true
	if told.Stop && !h.told.Stop && !w.opts.Once {
		w.log.Info("asked to stop by stop-workers")
		w.life.requestStop()
		w.step(sched.Stop{}) // at once, since stop-workers waits to hear of it
	}
	if !slices.Equal(told.Paused, h.told.Paused) && !w.opts.Once {
		for i, s := range w.plan.Sources {
			if is := slices.Contains(told.Paused, s.Name); is != slices.Contains(h.told.Paused, s.Name) {
				w.step(sched.Paused{Source: i, Paused: is})
			}
		}
		w.log.Info("the paused transports are now", "transports", told.Paused)
	}
	if told.Recover {
		signal(h.recovery)
	}
	if told.Reconcile {
		signal(h.doubt)
	}
	h.told = told
	h.Tell(ctx, w.status())
}

// bar keeps the worker from taking messages while it would miss a pause or a stop: after it has lost the msgctl schema
// or a right on it, and on a broker until the first heartbeat. A claim on a table looks for a pause by itself.
func (w *Worker) bar(h *heartbeats, err error) {
	for i, s := range w.plan.Sources {
		switch {
		case !h.Has(s.Transport):
		case err == nil:
			w.barred[i].Store(nil)
		case errors.Is(err, transport.ErrNoFleet) || !h.heard && s.Broker != nil:
			w.barred[i].Store(&err)
		}
	}
}

// whyBarred returns what bar has found for a source.
func (w *Worker) whyBarred(source int) error { return *cmp.Or(w.barred[source].Load(), new(error)) }

// reconcile follows any sign that the database may have been replaced by a copy, or has given this worker up.
func (w *Worker) reconcile(h *heartbeats) {
	n, err := h.Reconcile(w.ctx, func() {
		var ordered []int
		for i, s := range w.plan.Sources {
			if !h.Has(s.Transport) {
				continue
			}
			w.step(sched.Confirm{Source: i})
			if s.Ordered {
				ordered = append(ordered, i)
			}
		}
		for _, i := range ordered {
			sleep(w.ctx, w.confirmed[i], 0)
		}
	})
	if n > 0 {
		w.log.Warn("released messages that a failover or a restore has brought back", "messages", n)
		w.step(sched.WokenAll{})
	}
	if err != nil && w.ctx.Err() == nil {
		w.logOutage("cannot check what this worker holds", "", err.Error())
	}
}

func (w *Worker) recover(h *heartbeats) {
	n, err := h.Recover(w.ctx)
	if n > 0 {
		w.log.Warn("released the messages of a dead worker", "messages", n)
		w.step(sched.WokenAll{})
	}
	if err != nil && w.ctx.Err() == nil {
		w.logOutage("cannot release the messages of a dead worker", "", err.Error())
	}
}
