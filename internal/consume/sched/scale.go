package sched

import (
	"math"
	"time"
)

const (
	// ScaleInterval is how often the backlog is counted.
	ScaleInterval = 500 * time.Millisecond
	// loadPerSlot is how much weighted backlog calls for one more slot.
	loadPerSlot = 10
	// Slots are given up only after the need for them has stayed below
	// shrinkRatio of their number for shrinkDelay.
	shrinkDelay = 30 * time.Second
	shrinkRatio = 0.75
)

// Range is the least and the most messages that are handled at once.
type Range struct{ Min, Max int }

// Counted is the event that a source's ready messages have been counted, which a worker with a range of slots does every ScaleInterval.
type Counted struct{ Source, Ready int }

// Resize is the command to note a new number of slots.
type Resize struct {
	From, To int
	Load     float64
}

// EnoughToCount returns the number of ready messages past which a source of that weight would get no more slots.
func (r Range) EnoughToCount(weight float64) int {
	const cheap = 20_000
	return int(min(math.Ceil(float64(r.Max)*max(1, loadPerSlot/weight)), cheap))
}

func (e Counted) apply(s *Scheduler) {
	s.sources[e.Source].ready = e.Ready
	var d demand
	for _, src := range s.sources {
		if src.Weight > 0 {
			d.busy, d.ready, d.load = d.busy+src.running, d.ready+src.ready, d.load+src.Weight*float64(src.ready)
		}
	}
	// Work for a source without weight is no reason to keep slots. But while
	// weighted messages wait, every busy slot counts, because it cannot take them.
	d.busy = min(d.busy, s.busy)
	if d.load > 0 {
		d.busy = s.busy
	}
	before := s.scale.slots
	s.scale, s.scaledAt = s.scale.next(s.config.Slots, d, s.now.Sub(s.scaledAt)), s.now
	if s.scale.slots != before {
		s.do(Resize{before, s.scale.slots, d.load})
	}
}

// demand is one measurement of the work that there is.
type demand struct {
	busy  int     // slots at work
	ready int     // messages waiting
	load  float64 // the sum of their transports' weights
}

// scale is the state of the scaling policy.
type scale struct {
	slots int
	calm  time.Duration // how long fewer slots would have done
	peak  int           // the most that were needed in that time
}

// next is the whole scaling policy, as a pure function. It adds slots at once. It removes
// them only after a delay and by a clear margin, so that a load which wavers changes nothing.
func (s scale) next(limits Range, d demand, elapsed time.Duration) scale {
	need := d.busy + int(min(math.Ceil(d.load/loadPerSlot), float64(d.ready)))
	need = max(limits.Min, min(need, limits.Max))
	switch {
	case need >= s.slots:
		return scale{slots: need}
	case need > limits.Min && float64(need) > shrinkRatio*float64(s.slots):
		return scale{slots: s.slots}
	}
	s.calm, s.peak = s.calm+elapsed, max(s.peak, need)
	if s.calm >= shrinkDelay {
		return scale{slots: s.peak}
	}
	return s
}
