package sched

import (
	"slices"
	"time"

	"msgctl/internal/keyed"
)

// This file adds keys and limits to the simulation. Claims go by the rules of package keyed, as those of PostgreSQL do.

const startWithin = 5 * time.Second

// inLine is a message's place among those of its key.
type inLine struct {
	before, next *message
	freeAt       time.Time // when the one before it was gone, and held the key no longer
}

// limits are those of a source, with the permits that its table has granted.
type limits struct {
	concurrency, rate int
	permits           []*permit
	starts            []time.Time
	fullAt            time.Time // when a claim last found no room
}

type permit struct {
	of        *delivery
	startedAt time.Time
	running   bool
}

func (w *world) addKeysAndLimits(src *simSource) {
	src.Ordered = w.chance(20)
	if src.Ordered {
		src.OwnLocks, src.lastOfKey = src.CanPeek, map[int]*message{}
	}
	src.Limited = w.chance(15)
	if src.Limited {
		src.concurrency, src.rate = oneOf(w, 1, 3, MaxBatch), oneOf(w, 5, 200)
		src.Window = oneOf(w, 0, time.Second)
	}
	src.OneAtATime = src.Ordered || src.Limited
}

func (w *world) joinLine(src *simSource, m *message) {
	key := m.target
	if !src.relays {
		key = w.random.IntN(5)
	}
	m.before, src.lastOfKey[key] = src.lastOfKey[key], m
	if m.before != nil {
		m.before.next = m
	}
}

// withFollowers fills a claim with the next messages of the keys, one of each at a time.
func (w *world) withFollowers(taken []*message, count int, c Claim) []*message {
	place := map[*message]int{}
	for i := 0; i < len(taken) && len(taken) < count; i++ {
		m := taken[i].next
		if m != nil && place[taken[i]]+1 < c.PerKey && m.holder == nil && !m.readyAt.After(w.now) {
			taken, place[m] = append(taken, m), place[taken[i]]+1
		}
	}
	return taken
}

// remove takes a message out of its source. It may hold its key for a while.
func (w *world) remove(m *message, hold time.Duration) {
	m.gone = true
	if m.next != nil {
		m.next.freeAt = w.now.Add(hold)
	}
}

// isNext reports whether a message that is available may be claimed, given the one before it.
func (w *world) isNext(m *message) bool {
	if m.before == nil {
		return true
	}
	first := keyed.Entry{ID: 1}
	switch b := m.before; {
	case b.gone:
		first.State = keyed.Gone
	case b.holder != nil:
		first.State = keyed.Claimed
	case b.readyAt.After(w.now):
		first.State = keyed.Waiting
	}
	line := keyed.Line{Ordered: true, Entries: []keyed.Entry{first, {ID: 2}}, Held: w.now.Before(m.freeAt), Room: MaxBatch}
	take := line.Choose(1).Take
	return len(take) > 0 && take[0].ID == 2
}

// room returns how many permits a source has left and, if its rate allows none, for how long.
func (w *world) room(src *simSource) (count int, rest time.Duration) {
	since, running, started := w.now.Add(-src.Window), 0, 0
	src.permits = slices.DeleteFunc(src.permits, func(p *permit) bool {
		return p.of.over && !p.running && !p.startedAt.After(since)
	})
	for _, p := range src.permits {
		if p.running {
			running++
			w.require(!p.of.over || w.now.Sub(p.of.overAt) < time.Second || !w.sound(p.of.overAt, w.tableOf(p.of.source)), "a permit is kept after its message is settled")
		}
		if src.Window > 0 && p.startedAt.After(since) {
			started++
		}
	}
	count = min(src.concurrency-running, src.rate-started)
	if count <= 0 {
		src.fullAt = w.now
	}
	if started >= src.rate {
		rest = src.Window / 4
	}
	return max(count, 0), rest
}

func (w *world) grant(src *simSource, d *delivery) {
	d.permit = &permit{d, w.now.Add(startWithin), true}
	src.permits = append(src.permits, d.permit)
}

func (w *world) report(c Report) {
	w.call(w.tableOf(c.Source), func(works, failed bool) {
		for _, told := range c.Permits {
			p := deliveryOf(told.Job).permit
			switch {
			case !works:
			case told.Done:
				p.startedAt, p.running = told.StartedAt, false
			case told.StartedAt.IsZero():
				p.startedAt = w.now.Add(startWithin)
			default:
				p.startedAt = told.StartedAt
			}
		}
		w.step(Reported{c, failed})
	})
}

// begin is the moment at which a handler gets a message.
func (w *world) begin(j *Job) {
	src := w.sources[j.Source]
	if !src.Limited {
		return
	}
	if src.batchOf == 0 {
		w.countStart(src, j)
	}
	w.after(0, func() { w.step(Began{j}) })
}

// countStart is the moment at which the work on a message begins.
func (w *world) countStart(src *simSource, j *Job) {
	src.starts = append(slices.DeleteFunc(src.starts, func(at time.Time) bool { return w.now.Sub(at) >= src.Window }), w.now)
	// A message that waits for its turn in a batch relies on the reports that it has not started.
	excused := (src.prefetch > 0 || src.batchOf > 0) && !w.sound(w.now.Add(-time.Minute), w.tableOf(j.Source))
	w.require(!src.Limited || len(src.starts) <= src.rate || excused, "more messages start than the rate allows")
}

func (w *world) judgeKeyAndLimits(d *delivery) {
	inTurn := d.before == nil || d.before.gone && !w.now.Before(d.freeAt)
	w.require(inTurn, "a message overtakes an earlier one of its key")
	src := w.sources[d.source]
	if !src.Limited {
		return
	}
	running := 0
	for _, other := range w.held {
		if other.source == d.source && other.running {
			running++
		}
	}
	w.require(running < src.concurrency, "more messages run than the limit on concurrency allows")
}
