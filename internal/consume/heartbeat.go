package consume

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"slices"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/transport"
)

// rateWindow is roughly how far back the rate that workers shows looks.
const rateWindow = 5 * time.Second

// heart beats in one database.
type heart struct {
	transport.Presence
	orders   transport.Orders // the latest
	noFleet  bool
	recovery chan struct{}

	rate    float64
	counted int64
	at      time.Time
}

// join makes the first heartbeats, so that no claim precedes them, and keeps them going until ctx ends.
func (w *Worker) join(ctx context.Context, stop func()) []*heart {
	host, _ := os.Hostname() // it is only shown
	member := transport.Member{ID: rand.Text(), Host: host, PID: os.Getpid(), Timeout: w.opts.HeartbeatTimeout}
	for _, s := range w.sources {
		member.Transports = append(member.Transports, s.Name)
		if s.Broker == nil && s.receiver.Lease() <= w.opts.HeartbeatTimeout {
			w.opts.Log.Warn("redeliver_timeout is not above --heartbeat-timeout, so a message that kills msgctl would come back for ever: raise it", "transport", s.Name)
		}
	}
	var hearts []*heart
	for _, presence := range w.transports.Join(member, w.consumed()) {
		h := &heart{Presence: presence, recovery: make(chan struct{}, 1), at: time.Now()}
		hearts = append(hearts, h)
		w.beat(ctx, h, stop)
		w.background.Go(func() {
			for sleep(ctx, nil, w.beatInterval(h)) {
				w.beat(ctx, h, stop)
			}
		})
		// Apart from the heartbeats, which must not wait for a lock or a large table.
		w.background.Go(func() {
			for sleep(ctx, h.recovery, 0) {
				w.recover(ctx, h)
			}
		})
	}
	return hearts
}

func (w *Worker) consumed() []*config.Transport {
	var transports []*config.Transport
	for _, s := range w.sources {
		transports = append(transports, s.Transport)
	}
	return transports
}

func (w *Worker) beatInterval(h *heart) time.Duration {
	if h.noFleet { // only to notice a later setup-transports
		return w.opts.HeartbeatTimeout
	}
	return min(time.Second, w.opts.HeartbeatTimeout/15)
}

func (w *Worker) beat(ctx context.Context, h *heart, stop func()) {
	now, counted := time.Now(), w.processed.Load()
	if elapsed := now.Sub(h.at); elapsed > 0 {
		h.rate += (float64(counted-h.counted)/elapsed.Seconds() - h.rate) * min(1, elapsed.Seconds()/rateWindow.Seconds())
	}
	h.at, h.counted = now, counted

	// A beat that takes longer is a gap anyway, and a new connection may do better.
	limited, cancel := context.WithTimeout(ctx, max(w.opts.HeartbeatTimeout/3, time.Second))
	defer cancel()
	orders, err := h.Beat(limited, transport.Pulse{Concurrency: w.slots.count(), Rate: h.rate})
	noFleet := errors.Is(err, transport.ErrNoFleet)
	switch {
	case noFleet && !h.noFleet:
		w.opts.Log.Warn("running without crash recovery, pause and stop-workers", "reason", err)
	case err != nil && !noFleet && ctx.Err() == nil:
		w.logOutage("cannot send a heartbeat", "", err.Error())
	}
	if h.noFleet = noFleet; err != nil {
		return
	}

	if orders.Stop && !h.orders.Stop && !w.opts.Once {
		w.opts.Log.Info("asked to stop by stop-workers")
		stop()
	}
	if !slices.Equal(orders.Paused, h.orders.Paused) && !w.opts.Once {
		w.opts.Log.Info("the paused transports are now", "transports", orders.Paused)
		for _, s := range w.sources {
			if was, is := slices.Contains(h.orders.Paused, s.Name), slices.Contains(orders.Paused, s.Name); was != is && s.Broker != nil {
				s.ordered.Store(is)
			}
		}
		w.wake()
	}
	if orders.Recover && len(h.recovery) == 0 {
		h.recovery <- struct{}{}
	}
	h.orders = orders
}

func (w *Worker) recover(ctx context.Context, h *heart) {
	n, err := h.Recover(ctx)
	if n > 0 {
		w.opts.Log.Warn("released the messages of a dead worker", "messages", n)
		w.wake()
	}
	if err != nil && ctx.Err() == nil {
		w.logOutage("cannot release the messages of a dead worker", "", err.Error())
	}
}
