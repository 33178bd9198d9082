package consume

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"msgctl/internal/consume/outcome"
	"msgctl/internal/tracing"
	"msgctl/internal/transport"
)

const (
	historyInterval, historyPruneInterval = 100 * time.Millisecond, 10 * time.Second
	// maxUnwritten entries of a broker's messages may wait for their database. Further ones are dropped.
	maxUnwritten = 10_000
	// historyGrace is how long unwritten entries may keep a worker from exiting.
	historyGrace = 2 * time.Second
)

// startSpan is called after Prepare. o is the outcome that Prepare gave, if the job needs no handler.
func (w *Worker) startSpan(j *job, o outcome.Outcome) {
	if w.opts.Tracer == nil {
		return
	}
	a, at := &j.about, j.about.Origin
	if o.Fate == outcome.Forwarded {
		at = o.To.Transport
	}
	j.span = w.opts.Tracer.Start(tracing.Operation{
		Forward: o.Fate == outcome.Forwarded, Transport: at.Name, Kind: at.Kind,
		MessageID: cmp.Or(a.MessageID, j.Receipt.Fingerprint(j.Body), j.ID),
		Type:      a.Type, Attempt: a.Attempt, Parent: a.Parent, Start: j.startedAt,
	})
}

// historyEntry returns nil if the job's transport keeps no history, or the fate was no attempt.
func (w *Worker) historyEntry(j *job, fate outcome.Fate) *transport.HistoryEntry {
	a, o := &j.about, &j.outcome
	if j.Source.Entries == nil || fate == outcome.Released || fate == outcome.Postponed || a.Origin.History == nil {
		return nil
	}
	e := &transport.HistoryEntry{
		Attempt: a.Attempt, Transport: a.Origin.Name, MessageID: a.MessageID, Type: a.Type, Fields: a.Fields,
		Worker: w.name, TraceID: j.span.TraceID(),
		Timing:  transport.Timing{FinishedAt: j.startedAt.Add(j.took), Took: j.took},
		Ending:  transport.Ending{Outcome: string(fate), ErrorClass: o.Cause.Class, Error: outcome.Brief(o.Cause.Message)},
		Resumed: fate == outcome.Duplicate && (j.Deaths > 0 || a.Attempt > 1 || !j.Postponement().First.IsZero()),
	}
	if e.MessageID == "" {
		e.MessageID = j.Receipt.Fingerprint(j.Body)
	}
	if j.Waited > 0 {
		e.Waited = j.Waited + j.startedAt.Sub(j.TakenAt)
	}
	if o.To != nil && o.To != j.Source.Self {
		e.Target = o.To.Name
	}
	return e
}

func workerName(m transport.Member) string { return fmt.Sprintf("%s:%d", m.Host, m.PID) }

// keepHistory prunes each database's history, and writes the entries of brokers' messages, which have no transaction to share.
func (w *Worker) keepHistory() {
	for history, unwritten := range w.unwritten {
		w.goroutines.Go(func() { w.writeEntries(history, unwritten) })
		w.every(historyPruneInterval, func() { w.prune(history) })
	}
}

func (w *Worker) writeEntries(history transport.History, unwritten chan *transport.HistoryEntry) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(w.ctx))
	defer cancel()
	context.AfterFunc(w.ctx, func() { time.AfterFunc(historyGrace, cancel) })
	var entries []*transport.HistoryEntry
	for open, pause := true, historyInterval; open; {
		open, pause = sleep(w.ctx, nil, pause), historyInterval
		for len(unwritten) > 0 && len(entries) < maxUnwritten {
			entries = append(entries, <-unwritten)
		}
		if len(entries) == 0 {
			continue
		} else if err := history.Add(ctx, entries); err != nil {
			w.log.Warn("waiting to write the history", "entries", len(entries), "error", err)
			pause = 2 * time.Second
		} else {
			entries = nil
		}
	}
}

// prune removes old entries. It rests for as long as each round took, so that handlers have the database for half of the time.
func (w *Worker) prune(history transport.History) {
	for {
		start := time.Now()
		more, err := history.Prune(w.ctx)
		if err != nil && w.ctx.Err() == nil {
			w.logOutage("cannot prune the history", "", err.Error())
		}
		if !more || !sleep(w.ctx, nil, time.Since(start)) {
			return
		}
	}
}
