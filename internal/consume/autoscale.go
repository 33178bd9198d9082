package consume

import (
	"context"
	"math"
	"time"
)

const (
	scaleInterval = 500 * time.Millisecond
	// maxCounted keeps the measurement cheap, whatever the backlog.
	maxCounted = 20_000
)

// autoscale applies the scaling policy until ctx ends.
func (w *Worker) autoscale(ctx context.Context) {
	state, last := scale{slots: w.opts.Concurrency.Min}, time.Now()
	for ok := true; ok; ok = sleep(ctx, nil, scaleInterval) {
		d, err := w.measureDemand(ctx)
		now := time.Now()
		elapsed := now.Sub(last)
		if last = now; err != nil { // the loop reports outages
			continue
		}
		before := state.slots
		if state = state.next(w.opts.Concurrency, d, elapsed); state.slots != before {
			w.opts.Log.Info("concurrency changed", "from", before, "to", state.slots, "load", d.load)
			w.slots.resize(state.slots)
			w.wake()
		}
		for _, h := range w.handlers {
			h.Trim(state.slots)
		}
	}
}

func (w *Worker) measureDemand(ctx context.Context) (d demand, err error) {
	weightless := 0
	for _, s := range w.sources {
		if s.Weight == 0 {
			weightless += int(s.busy.Load())
			continue
		}
		enough := float64(w.opts.Concurrency.Max) * max(1, loadPerSlot/s.Weight)
		ready, err := s.receiver.CountReady(ctx, int(min(math.Ceil(enough), maxCounted)))
		if err != nil {
			return d, err
		}
		d.busy += int(s.busy.Load())
		d.ready += ready
		d.load += s.Weight * float64(ready)
	}
	if d.load > 0 { // they keep no slot open, but are in the way of what waits
		d.busy += weightless
	}
	return d, nil
}
