package sched

import "time"

// This file adds failovers to the simulation. The new server lacks some claims, and gives out no ordered message until the worker has confirmed its own.

// doubt is what a failover has left open for one source.
type doubt struct {
	closed bool // no ordered message can be claimed
	asked  bool // the scheduler has been told, and owes its Confirmed
}

func (w *world) failOver(table int) {
	for i, src := range w.sources {
		if src.Table != table {
			continue
		}
		for _, m := range src.messages {
			if m.holder != nil && !m.holder.writing && w.chance(70) {
				m.holder, m.readyAt, m.mayRepeat = nil, w.now, true
			}
		}
		src.closed = src.Ordered
		w.after(w.upTo(time.Second), func() {
			src.asked = true
			w.step(Confirm{i})
		})
	}
}

// addFailover counts as a brief fault of its table, after which a message may have to wait for a running handler's end.
func (w *world) addFailover() {
	table, at := w.random.IntN(len(w.tables)), w.upTo(busyTime)
	w.tables[table].faults = append(w.tables[table].faults, fault{refusing, epoch.Add(at), epoch.Add(at + time.Second)})
	w.after(at, func() { w.failOver(table) })
}

func (w *world) confirmed(c Confirmed) {
	src := w.sources[c.Source]
	w.require(src.asked, "a confirmation that nobody has asked for")
	for _, d := range w.held {
		w.require(!src.Ordered || d.source != c.Source || !d.running || d.holder == d, "an ordered message runs without its claim")
	}
	src.doubt, src.fullAt = doubt{}, w.now
	w.after(0, func() { w.step(Woken(c)) })
}

func (w *world) interrupt(c Interrupt) {
	d := deliveryOf(c.Job)
	w.require(d.holder != d && w.sources[d.source].Ordered, "a handler is interrupted for no reason")
	if d.interrupt != nil {
		w.after(w.upTo(2*time.Second), d.interrupt)
	}
}
