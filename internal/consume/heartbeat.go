package consume

import (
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
	told     transport.Instructions // the latest
	noFleet  bool
	recovery chan struct{}

	rate      float64
	processed int64
	at        time.Time
}

// join makes the first heartbeats, so that no claim precedes them, and keeps them going until the worker ends.
func (w *Worker) join(requestStop func()) (leave func()) {
	member := w.opts.Member
	member.Timeout = w.opts.HeartbeatTimeout
	for _, s := range w.plan.Sources {
		member.Transports = append(member.Transports, s.Name)
		if s.Broker == nil && s.Receiver.Lease() <= w.opts.HeartbeatTimeout {
			w.log.Warn("redeliver_timeout is not above --heartbeat-timeout, so a message that kills msgctl would come back for ever: raise it", "transport", s.Name)
		}
	}
	var joining sync.WaitGroup
	memberships := w.transports.Join(member, w.consumed())
	for _, membership := range memberships {
		h := &heartbeats{Membership: membership, recovery: make(chan struct{}, 1), at: time.Now()}
		joining.Go(func() {
			w.beat(h, requestStop)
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
				for sleep(w.ctx, nil, w.beatInterval(h)) {
					w.beat(h, requestStop)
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

func (w *Worker) beatInterval(h *heartbeats) time.Duration {
	if h.noFleet {
		// Without the fleet tables, a heartbeat serves only to notice that setup-transports has since made them.
		return w.opts.HeartbeatTimeout
	}
	return min(time.Second, w.opts.HeartbeatTimeout/15)
}

func (w *Worker) beat(h *heartbeats, requestStop func()) {
	now, processed := time.Now(), w.processed.Load()
	if elapsed := now.Sub(h.at); elapsed > 0 {
		h.rate += (float64(processed-h.processed)/elapsed.Seconds() - h.rate) * min(1, elapsed.Seconds()/rateWindow.Seconds())
	}
	h.at, h.processed = now, processed

	// A heartbeat that takes longer than this counts as a gap anyway, and a new connection may do better.
	ctx, cancel := context.WithTimeout(w.ctx, max(w.opts.HeartbeatTimeout/3, time.Second))
	defer cancel()
	told, err := h.Beat(ctx, transport.Heartbeat{Concurrency: w.Slots(), Rate: h.rate, Running: w.Running()})
	noFleet := errors.Is(err, transport.ErrNoFleet)
	switch {
	case noFleet && !h.noFleet:
		w.log.Warn("running without crash recovery, pause and stop-workers", "reason", err)
	case err != nil && !noFleet && w.ctx.Err() == nil:
		w.logOutage("cannot send a heartbeat", "", err.Error())
	}
	h.noFleet = noFleet
	if err != nil {
		return
	}

	if told.Stop && !h.told.Stop && !w.opts.Once {
		w.log.Info("asked to stop by stop-workers")
		requestStop()
	}
	if !slices.Equal(told.Paused, h.told.Paused) && !w.opts.Once {
		for i, s := range w.plan.Sources {
			if is := slices.Contains(told.Paused, s.Name); is != slices.Contains(h.told.Paused, s.Name) {
				w.step(sched.Paused{Source: i, Paused: is})
			}
		}
		w.log.Info("the paused transports are now", "transports", told.Paused)
	}
	if told.Recover && len(h.recovery) == 0 {
		h.recovery <- struct{}{}
	}
	h.told = told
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
