package sched

import (
	"fmt"
	"slices"
	"time"
)

const hangLimit = 10 * time.Second

func deliveryOf(j *Job) *delivery { return j.Data.(*delivery) }

// call has a server answer after a while. The call may take effect although it fails.
func (w *world) call(s *server, then func(works, failed bool)) {
	delay, works, failed := 200*time.Microsecond+w.upTo(3*time.Millisecond), true, false
	for _, f := range s.faults {
		switch left := f.to.Sub(w.now); {
		case w.now.Before(f.from) || left <= 0:
		case f.kind == refusing:
			works, failed = false, true
		case f.kind == hanging:
			delay, works, failed = min(left, hangLimit), left < hangLimit, left >= hangLimit
		case f.kind == slow:
			delay = w.upTo(3 * time.Second)
		case f.kind == uncertain:
			failed = w.chance(50)
		}
	}
	w.after(delay, func() { then(works, failed) })
}

func (w *world) tableOf(source int) *server { return w.tables[w.sources[source].Table] }

// claimLane returns what is set while a source is claimed from.
func (w *world) claimLane(source int) *bool {
	if src := w.sources[source]; src.OwnLocks {
		return &src.claiming
	}
	return &w.tableOf(source).busy
}

func (w *world) answer(command Command) {
	switch c := command.(type) {
	case Peek:
		w.peek(c)
	case Claim:
		w.claim(c)
	case Relay:
		w.relay(c)
	case Start:
		w.start(c.Jobs)
	case Flush:
		w.after(w.upTo(time.Second), func() {
			for _, src := range w.sources {
				w.resolve(src)
			}
			w.busy, w.idleAt = w.busy-1, w.now
			w.step(Flushed{})
		})
	case Refresh:
		w.refresh(c)
	case Report:
		w.report(c)
	case Confirmed:
		w.confirmed(c)
	case Interrupt:
		w.interrupt(c)
	case Settle:
		w.settle(c)
	case Probe:
		w.call(w.targets[c.Target], func(_, failed bool) { w.step(Probed{c, failed}) })
	}
}

// nextDue returns -1 if no message is due within the horizon.
func (w *world) nextDue(src *simSource, horizon time.Duration) time.Duration {
	wait := time.Duration(-1)
	for _, m := range src.messages {
		if d := max(m.readyAt.Sub(w.now), 0); !m.gone && d <= horizon && (wait < 0 || d < wait) {
			wait = d
		}
	}
	return wait
}

func (w *world) peek(c Peek) {
	table := w.tableOf(c.Sources[0])
	table.busy = true
	w.call(table, func(_, failed bool) {
		answer := Peeked{Peek: c}
		for _, i := range c.Sources {
			if !failed {
				answer.Waits = append(answer.Waits, w.nextDue(w.sources[i], c.Horizon))
			}
		}
		table.busy, table.failed = false, failed
		w.step(answer)
	})
}

func (w *world) claim(c Claim) {
	src, table := w.sources[c.Source], w.tableOf(c.Source)
	*w.claimLane(c.Source) = true
	w.call(table, func(works, failed bool) {
		answer, bytes := Claimed{Claim: c, Lease: src.lease, Failed: failed}, 0
		count := c.Count
		if src.Limited {
			room, rest := w.room(src)
			count, answer.Rest, answer.StartBy = min(count, room), rest, w.now.Add(startWithin)
		}
		jobOf := map[*message]*Job{}
		for _, m := range w.withFollowers(w.ready(src, count, c.MinAge, c.Skip), count, c) {
			if !works || bytes >= c.Bytes {
				break
			}
			if m.holder != nil {
				w.judgeLease(m.holder)
				m.mayRepeat = true
			}
			m.holder = &delivery{message: m}
			w.extend(m.holder)
			if src.Limited {
				w.grant(src, m.holder)
			}
			jobOf[m] = &Job{Source: c.Source, Size: m.size, Deaths: m.deaths, Suspect: m.deaths > 0, After: jobOf[m.before], Data: m.holder}
			answer.Jobs, bytes = append(answer.Jobs, jobOf[m]), bytes+m.size
			w.held, w.bytes, w.yieldedAt = append(w.held, m.holder), w.bytes+m.size, w.now
		}
		if len(answer.Jobs) == 0 && c.MinAge == 0 {
			answer.NextDue, answer.Unsure = max(w.nextDue(src, c.Horizon), 0), (c.CountSkipped || count < c.Count) && len(w.ready(src, 1, 0, nil)) > 0
			answer.Unsure = answer.Unsure || src.closed
		}
		*w.claimLane(c.Source), table.failed, src.claimFailed = false, failed, failed
		w.step(answer)
	})
}

func (w *world) extend(d *delivery) {
	d.expiresAt = w.now.Add(w.sources[d.source].lease)
	d.readyAt = d.expiresAt
}

func (w *world) relay(c Relay) {
	w.call(w.tableOf(c.Source), func(works, _ bool) {
		w.call(w.targets[1], func(arrived, _ bool) {
			src, count, sent := w.sources[c.Source], c.Count, 0
			if src.Limited {
				room, _ := w.room(src)
				count = min(count, room)
			}
			for _, m := range w.ready(src, count, 0, c.Skip) {
				if works && arrived && !m.refused {
					m.mayRepeat, m.holder, sent = true, nil, sent+1
					w.remove(m, 0)
					if src.Limited {
						src.permits = append(src.permits, &permit{of: &delivery{over: true}, startedAt: w.now})
					}
				}
			}
			w.startedAt, w.counted = w.now, w.counted+sent
			src.relaysUnderWay--
			w.require(w.config.Limit == 0 || w.counted-w.unwrittenForwards() <= w.config.Limit, "more messages are relayed than the limit allows")
			w.step(Relayed{c, sent, sent > 0 && sent == count})
		})
	})
}

// start has a slot run the jobs: all at once if they share a transaction, and otherwise in turn.
func (w *world) start(jobs []*Job) {
	src, rest := w.sources[jobs[0].Source], []*Job(nil)
	if !src.sharesCommit {
		jobs, rest = jobs[:1], jobs[1:]
	}
	var took time.Duration
	for _, j := range jobs {
		took += deliveryOf(j).took
		w.begin(j)
	}
	giveBack := func(answer Finished) {
		answer.BatchSize = max(src.BatchSize, 1+src.prefetch)
		if !answer.More {
			w.leaveProcess(src)
		}
		for _, j := range rest {
			d := deliveryOf(j)
			d.started, d.running = false, false
			answer.Jobs, answer.Results = append(answer.Jobs, j), append(answer.Results, Result{Kind: Unstarted})
		}
		rest = nil
		w.noteFinished(answer)
		w.step(answer)
	}
	ended := false
	finish := func(interrupted bool) {
		if ended || w.exited {
			return
		}
		answer := Finished{Jobs: slices.Clone(jobs)}
		for _, j := range jobs {
			d := deliveryOf(j)
			d.running = false
			switch {
			case interrupted:
			case src.batchOf > 0:
				d.result, src.batch = Result{Kind: Deferred, Took: d.took}, append(src.batch, j)
			case w.now.Before(src.tokenAt):
				d.result, src.postponedAt = Result{Rest: src.tokenAt.Sub(w.now)}, w.now
			default:
				d.result, src.tokenAt = w.handle(d), w.now.Add(src.tokenEvery)
			}
			answer.Results = append(answer.Results, d.result)
		}
		ended = true
		if kind := answer.Results[0].Kind; len(rest) > 0 && kind == Handled && !w.chance(1) {
			next := rest
			answer.More, rest = true, nil
			defer w.start(next)
		}
		giveBack(answer)
		if len(src.batch) >= src.batchOf {
			w.resolve(src)
		}
	}
	w.after(took, func() { finish(false) })
	deliveryOf(jobs[0]).interrupt = func() { finish(true) }
	w.interrupts = append(w.interrupts, deliveryOf(jobs[0]).interrupt)
	if len(w.interrupts) > 10_000 {
		w.interrupts = w.interrupts[5000:]
	}
}

func (w *world) resolve(src *simSource) {
	for len(src.batch) > 0 {
		j, d := src.batch[0], deliveryOf(src.batch[0])
		d.result, src.batch, w.running = w.handle(d), src.batch[1:], w.running-1
		w.idleAt = w.now
		w.countStart(src, j)
		if d.result.Kind >= Handled {
			w.counted++
		}
		w.step(Resolved{j, d.result})
	}
}

func (w *world) handle(d *delivery) Result {
	src, r := w.sources[d.source], Result{Kind: Handled, Target: d.target, Took: d.took}
	switch {
	case src.relays:
		r.Kind = Forwarded
	case w.now.Before(d.unavailableTill):
		r.Kind, r.PostponedAt, src.postponedAt = Postponed, d.postponedAt, w.now
		r.Culprit = fmt.Sprintf("%p", d.message)
	case d.failures > 0:
		d.failures--
		if d.failures == 1 { // to the failure transport
			return Result{Kind: Failed, Target: 0, Took: d.took}
		}
		r.Kind, r.Target, r.Culprit = Failed, NoTarget, fmt.Sprintf("%p", d.message)
	case src.sharesCommit && d.holder == d:
		r.Kind, d.succeeded = Committed, true
		w.remove(d.message, 0)
		w.drop(d)
	default:
		d.succeeded = true
	}
	return r
}

func (w *world) drop(d *delivery) {
	d.over, d.overAt, w.bytes = true, w.now, w.bytes-d.size
	if d.holder == d {
		d.holder = nil
	}
}

func (w *world) refresh(c Refresh) {
	w.call(w.tableOf(c.Source), func(works, failed bool) {
		answer := Refreshed{Refresh: c, Failed: failed}
		for _, j := range c.Jobs {
			d := deliveryOf(j)
			d.refreshing = false
			if d.holder != d {
				answer.Lost = append(answer.Lost, j)
			} else if works {
				w.extend(d)
			}
		}
		w.step(answer)
	})
}

func (w *world) settle(c Settle) {
	write := func(works, sourceFailed, targetFailed bool) {
		answer := Settled{Settle: c, Left: map[*Job]Result{}, SourceFailed: sourceFailed, TargetFailed: targetFailed}
		for _, j := range c.Jobs {
			d := deliveryOf(j)
			d.writing = false
			if c.GiveBack {
				d.result = Result{Kind: GivenBack}
			}
			if works && d.holder == d && d.refused && d.result.Kind == Forwarded {
				d.refused, d.result = false, Result{Kind: Failed, Target: NoTarget}
				answer.Left[j] = d.result
				continue
			}
			lost := d.holder != d
			if works && !lost {
				w.store(d)
			}
			if lost && !sourceFailed && !targetFailed {
				answer.Lost = append(answer.Lost, j)
			}
			if sourceFailed || targetFailed {
				answer.Left[j] = d.result
			} else {
				w.drop(d)
			}
		}
		w.held = slices.DeleteFunc(w.held, func(d *delivery) bool { return d.over })
		w.step(answer)
	}
	w.call(w.tableOf(c.Source), func(works, failed bool) {
		if c.Target == NoTarget || !works {
			write(works, failed, false)
			return
		}
		w.call(w.targets[c.Target], func(_, targetFailed bool) { write(!targetFailed, failed && !targetFailed, targetFailed) })
	})
}

func (w *world) store(d *delivery) {
	d.holder, d.readyAt = nil, w.now
	switch r := d.result; {
	case r.Kind == Handled || r.Kind == Forwarded:
		w.remove(d.message, 0)
	case r.Kind == Failed && r.Target != NoTarget:
		w.remove(d.message, oneOf(w, 0, 10*time.Second))
	case r.Kind == Failed:
		d.readyAt, d.deaths = w.now.Add(oneOf(w, 0, time.Second)), 0
	case r.Kind == Postponed:
		d.readyAt, d.postponedAt = w.now.Add(2*time.Second), w.now
		src := w.sources[d.source]
		src.messages = append(slices.DeleteFunc(src.messages, func(m *message) bool { return m == d.message }), d.message)
	}
}
