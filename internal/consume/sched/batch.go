package sched

import (
	"math"
	"time"
)

const (
	// batchTime is how much work is claimed for a slot, and how long a finished message may wait to be written with others.
	batchTime = 50 * time.Millisecond
	// staleTime is how long a claimed message may wait for a slot. After that
	// the batch has proved too large, and its unstarted messages are released.
	staleTime = 3 * batchTime
	// If half a batch has at least streamCount messages, the batch is claimed in
	// halves. Each half is claimed while the slots work on the half before it.
	streamCount = 32
	// A worker with manySlots claims ahead for slower handlers too. A claim for each slot that falls idle would be one for each message.
	manySlots, fewestAhead = 12, 3

	// MaxBatch is the most messages in one claim.
	MaxBatch = 2000
	// MaxBytes is how much a worker holds, give or take a message for each slot and each write.
	MaxBytes = 16 << 20
)

// batchSizer sizes one source's claims by how long its recent messages took.
type batchSizer struct {
	average    time.Duration
	observedAt time.Time
	proven     int  // messages finished since the estimate was last wrong
	full       bool // the last claim got all that it asked for
	heldBack   bool // the last claim got nothing, and the source's order or its limits may be why
	singly     bool // the last claim held a message that may kill the worker, so the next is likely to
}

func (b *batchSizer) observe(now time.Time, took time.Duration) {
	b.observedAt = now
	if b.average == 0 {
		b.average = took
	}
	b.average = max(b.average+(took-b.average)/8, 1)
	b.proven = min(b.proven+1, MaxBatch)
	if took > batchTime {
		b.proven = 0
	}
}

// perSlot returns how many messages to claim for each slot. It starts at one, and is at
// most twice the number of messages that have finished since the estimate was last wrong.
func (b *batchSizer) perSlot() int {
	if b.proven == 0 {
		return 1
	}
	return max(1, min(int(batchTime/b.average), 2*b.proven))
}

// ahead returns how many messages to keep waiting for a worker with manySlots: as many as it starts in half of batchTime.
func (s *Scheduler) ahead(src *source) int {
	slots := s.slotsFor(src)
	if slots < manySlots || src.average == 0 || src.Limited {
		return 0
	}
	count := min(int(time.Duration(slots)*batchTime/src.average), src.perSlot()*slots, MaxBatch) / 2
	if count < fewestAhead {
		return 0
	}
	return count
}

func (s *Scheduler) sizeClaim(src *source) Claim {
	count := min(src.perSlot()*max(s.idleFor(src), 1), MaxBatch)
	switch half := min(src.perSlot()*s.slotsFor(src), MaxBatch) / 2; {
	case s.blocked(src):
		count = 0
	case src.singly || src.probing():
		count = 1
	case s.config.FetchSize > 0 && !src.Limited: // a message that waits for a slot would keep its permit from others
		count = s.config.FetchSize
	case src.full && s.ahead(src) > 0:
		count = min(s.ahead(src)+s.idleFor(src), MaxBatch)
	case src.full && half >= streamCount:
		count = half
	}
	c := Claim{Source: src.index, Count: min(count, s.room()-s.unfinished()), Bytes: max(MaxBytes-s.bytes, 1), Horizon: s.config.Sleep}
	c.Skip, c.PerKey = s.closedAmong(src, src.Skippable), src.perKey()
	c.CountSkipped = s.config.UntilEmpty && (len(c.Skip) > 0 || c.Count == 0)
	return c
}

// room returns how many more messages may be taken up before Limit is reached.
func (s *Scheduler) room() int {
	if s.config.Limit == 0 {
		return math.MaxInt32
	}
	return s.config.Limit - s.done - len(s.batches.jobs) - s.lent
}

func (s *Scheduler) stopAtLimit() {
	if s.room()+s.lent == 0 {
		Stop{}.apply(s)
	}
}
