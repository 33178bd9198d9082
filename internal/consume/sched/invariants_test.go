package sched

import (
	"fmt"
	"slices"
	"time"
)

const (
	// idleLimit is how long a slot may idle beside a ready message. It covers a poll, and waiting in vain for each earlier table.
	idleLimit = 6 * time.Second
	// afterFault is how long a fault may still be felt: a call that hangs, and the back-off after it.
	afterFault = hangLimit + 5*time.Second
)

// record is what the simulation has seen, apart from what the scheduler thinks.
type record struct {
	held                            []*delivery
	bytes, slots, busy              int
	counted, running                int
	arrivedAt, yieldedAt, startedAt time.Time
	stoppedAt, idleAt               time.Time
	askedToStop, exited             bool
	interrupts                      []func()
}

type violation string

func (w *world) require(holds bool, invariant string) {
	if !holds {
		panic(violation(fmt.Sprintf("after %v: %s", w.now.Sub(epoch), invariant)))
	}
}

// sound reports whether servers have shown no sign of a fault since a time.
func (w *world) sound(since time.Time, servers ...*server) bool {
	return !slices.ContainsFunc(servers, func(s *server) bool {
		return slices.ContainsFunc(s.faults, func(f fault) bool { return !f.from.After(w.now) && f.to.Add(afterFault).After(since) })
	})
}

func (w *world) allSound(since time.Time) bool {
	return w.sound(since, slices.Concat(w.tables, w.targets)...)
}

func (w *world) judge(command Command) {
	stopping := !w.stoppedAt.IsZero()
	switch c := command.(type) {
	case Peek:
		w.require(!w.tableOf(c.Sources[0]).busy, "a table is asked twice at once")
	case Relay:
		w.require(!stopping, "a stopping worker relays")
		src := w.sources[c.Source]
		src.relaysUnderWay++
		w.require(src.relaysUnderWay == 1 || !src.OneAtATime, "a relay may overtake another")
		w.require(c.Count > 0 && (w.config.FetchSize == 0 || c.Count <= w.config.FetchSize), "a relay is past the fetch size")
	case Claim:
		w.require(!stopping, "a stopping worker claims")
		w.require(!*w.claimLane(c.Source), "a table is asked twice at once")
		w.require(c.Count <= MaxBatch && c.Bytes <= max(MaxBytes-w.bytes, 1), "a claim is past the limit on count or bytes")
		w.require(w.poolOf(c.Source).ready > 0, "a message is claimed while no process is ready")
		w.judgeOrder(c)
	case Start:
		w.busy, w.running, w.startedAt = w.busy+1, w.running+len(c.Jobs), w.now
		w.require(!stopping, "a stopping worker starts a message")
		w.require(w.busy <= w.slots, "more slots are busy than there are")
		w.require(w.config.Limit == 0 || w.counted+w.running-w.unwrittenForwards() <= w.config.Limit, "more messages run than the limit allows")
		src := w.sources[c.Jobs[0].Source]
		w.require(len(c.Jobs) <= max(src.BatchSize, 1+src.prefetch), "a slot gets more messages than its handler takes")
		w.takeProcess(c.Jobs[0].Source)
		w.judgeProbe(src, c.Jobs)
		for _, j := range c.Jobs {
			w.require(j.Source == c.Jobs[0].Source, "a slot gets messages of several sources")
			w.require(len(c.Jobs) == 1 || !j.Suspect, "a suspect runs in a batch")
			w.judgeStart(deliveryOf(j))
		}
	case Flush:
		w.busy++
		w.require(w.busy <= w.slots, "more slots are busy than there are")
	case Refresh:
		for _, j := range c.Jobs {
			d := deliveryOf(j)
			w.require(!d.writing && !d.refreshing && !d.over, "two calls about one message overlap")
			w.judgeLease(d)
			d.refreshing = true
		}
	case Settle:
		for _, j := range c.Jobs {
			w.judgeWrite(c, deliveryOf(j))
		}
	case Tripped:
		w.sources[c.Source].isTripped = c.Open
	case Resize:
		w.slots = c.To
	case Stopping:
		w.stoppedAt = w.now
		w.judgeEnd()
	case Exit:
		w.exited = true
		w.require(stopping && w.busy == 0 && w.running == 0, "the worker exits while it is at work")
		w.require(w.scheduler.Held() == 0 || !w.allSound(w.stoppedAt), "the worker exits with outcomes that it could have recorded")
	}
}

// unwrittenForwards may have been given back already, and so no longer count toward the limit.
func (w *world) unwrittenForwards() (n int) {
	for _, d := range w.held {
		if d.result.Kind == Forwarded && !d.writing && !w.allSound(w.now) {
			n++
		}
	}
	return n
}

func (w *world) judgeStart(d *delivery) {
	w.require(!d.started && !d.writing && !d.over, "a message starts that is not waiting to")
	w.require(!d.succeeded || d.mayRepeat, "a message runs again after its success")
	w.require(!w.now.After(d.expiresAt), "a message starts after its claim has lapsed")
	if d.deaths >= 2 && w.allSound(w.now) {
		w.require(!slices.ContainsFunc(w.held, func(other *delivery) bool { return other != d && !other.over }), "a message that may kill the worker has company")
	}
	w.judgeKeyAndLimits(d)
	d.started, d.running, d.startedAt = true, true, w.now
}

func (w *world) judgeWrite(c Settle, d *delivery) {
	w.require(!d.running && d.result.Kind != Deferred, "a message is settled before its handler has finished")
	w.require(!d.writing && !d.refreshing && !d.over, "two calls about one message overlap")
	if c.GiveBack && d.result.Kind != GivenBack {
		w.require(d.result.Kind == Forwarded, "an outage costs a message its outcome")
		w.counted--
	} else if d.result.Kind >= Handled {
		w.require(c.Target == d.result.Target, "a message is written to the wrong transport")
	}
	w.judgeLease(d)
	d.writing = true
}

// A write locks its rows while it waits for a target, so a claim may be old by the end of one.
func (w *world) judgeLease(d *delivery) {
	since, servers := d.expiresAt.Add(-w.sources[d.source].lease), []*server{w.tableOf(d.source)}
	if d.started && !d.running {
		servers = append(servers, w.targets...)
	}
	w.require(w.now.Before(d.expiresAt) || !w.sound(since, servers...), "a claim has lapsed while its source is healthy")
}

func (w *world) judgeOrder(c Claim) {
	if c.MinAge > 0 || !w.allSound(w.now) {
		return
	}
	for i, src := range w.sources[:c.Source] {
		if src.Pool != w.sources[c.Source].Pool && w.poolOf(i).shortAt.After(w.yieldedAt.Add(-claimPatience)) {
			continue
		}
		waited := func(m *message) bool {
			return !m.gone && m.holder == nil && m.readyAt.Before(w.yieldedAt) && w.isNext(m) && m.freeAt.Before(w.yieldedAt)
		}
		excused := !src.postponedAt.IsZero() || w.tables[src.Table].failed || src.OwnLocks && src.claimFailed || !src.fullAt.IsZero()
		w.require(excused || !slices.ContainsFunc(src.messages, waited), "a later source is served before an earlier one")
	}
}

// judgeEnd checks a stop that the scheduler has decided on by itself.
func (w *world) judgeEnd() {
	if w.askedToStop || w.config.Limit > 0 || w.config.FailureLimit > 0 {
		return
	}
	w.require(w.config.UntilEmpty, "the worker stops for no reason")
	for i, src := range w.sources {
		if w.poolOf(i).failing {
			continue
		}
		missed := func(m *message) bool {
			return m.readyAt.Before(w.startedAt) && m.postponedAt.IsZero() && m.readyAt.After(w.arrivedAt) && m.freeAt.Before(w.startedAt)
		}
		w.require(!src.postponedAt.IsZero() || !slices.ContainsFunc(w.ready(src, MaxBatch, 0, nil), missed), "a run ends while a message is ready")
	}
}

func (w *world) noteFinished(e Finished) {
	w.running -= len(e.Jobs)
	if !e.More {
		w.busy, w.idleAt = w.busy-1, w.now
	}
	for i, r := range e.Results {
		if r.Kind >= Handled {
			w.counted++
		} else if r.Kind == Deferred {
			w.running++
			deliveryOf(e.Jobs[i]).batched = true
		}
	}
	if e.Results[0].Kind == Committed || len(e.Jobs) > 1 {
		w.held = slices.DeleteFunc(w.held, func(d *delivery) bool { return d.over })
	}
}

func (w *world) judgeStep() {
	w.noteShortPools()
	w.judgeBreakers()
	w.require(w.scheduler.Held() == len(w.held), "the scheduler has lost track of a message")
	w.require(w.scheduler.Deadline().IsZero() || w.scheduler.Deadline().After(w.now), "the scheduler spins")
	limit := 4*MaxBytes + w.config.Slots.Max<<20
	w.require(w.bytes <= limit || w.bytes-w.bytesInBatches() <= limit, "the worker holds too many bytes")
}

// bytesInBatches are not the scheduler's choice, since a batch handler gets full batches.
func (w *world) bytesInBatches() (bytes int) {
	for _, d := range w.held {
		if d.batched {
			bytes += d.size
		}
	}
	return bytes
}

// audit checks that the worker makes progress, and stops it once all is done.
func (w *world) audit() {
	w.noteShortPools()
	w.require(w.now.Sub(epoch) < 3*time.Hour, "the messages are never finished")
	if !w.stoppedAt.IsZero() {
		w.require(w.busy > 0 || w.now.Sub(w.idleAt) <= SettleGrace || w.now.Sub(w.stoppedAt) <= SettleGrace, "a stop does not end")
		return
	}
	left := 0
	for i, src := range w.sources {
		src.messages = slices.DeleteFunc(src.messages, func(m *message) bool { return m.gone })
		left += len(src.messages)
		since := w.now.Add(-idleLimit)
		if w.busy == w.slots || w.startedAt.After(since) || w.idleAt.After(since) || w.config.Limit > 0 || !w.sound(since, append(slices.Clone(w.targets), w.tableOf(i))...) {
			continue
		}
		if w.poolOf(i).shortAt.After(since) {
			continue
		}
		resting := !src.postponedAt.IsZero() && (w.config.UntilEmpty || w.now.Sub(src.postponedAt) < 9*time.Second+idleLimit)
		resting = resting || src.isTripped && src.probe != nil && src.probe.running || w.now.Sub(src.openAt) < longestProbeRest+9*time.Second+idleLimit
		apart := slices.ContainsFunc(w.held, func(d *delivery) bool { return d.deaths >= 2 }) // one death slows nothing down
		w.require(resting || apart || src.fullAt.After(since) || len(w.ready(src, 1, idleLimit, nil)) == 0, "a slot idles while a healthy source has a message")
	}
	if left == 0 && w.now.Sub(epoch) > busyTime {
		w.require(!w.config.UntilEmpty || !w.allSound(w.now) || w.now.Sub(w.idleAt) < idleLimit+longestBoot, "a run does not end when nothing is left")
		if !w.config.UntilEmpty {
			w.stop(0)
		}
	}
}

func (w *world) stop(interruptAfter time.Duration) {
	w.askedToStop = true
	w.step(Stop{})
	if interruptAfter > 0 {
		w.after(interruptAfter, func() {
			for _, interrupt := range w.interrupts {
				w.after(0, interrupt)
			}
		})
	}
}
