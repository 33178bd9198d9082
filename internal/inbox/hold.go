package inbox

import (
	"context"
	"errors"
	"time"

	"msgctl/internal/pg"
	"msgctl/internal/transport"
	"msgctl/internal/transport/postgres"
)

// Hold is an entry that is not committed yet. It makes duplicates wait while a
// handler runs whose effects are outside the transaction.
type Hold struct {
	entry     Entry
	idleLimit time.Duration
	work      *pg.Work // nil once it has ended
	stopPings func()
}

// Hold takes the entry, waiting for another holder for as long as ctx allows. It
// returns nil if the message has been handled. If this process falls silent for
// idleLimit, the server lets go of the entry.
func (e Entry) Hold(ctx context.Context, idleLimit time.Duration) (*Hold, error) {
	h := &Hold{entry: e, idleLimit: idleLimit}
	if fresh, err := h.take(ctx); !fresh {
		return nil, err
	}
	return h, nil
}

func (h *Hold) take(ctx context.Context) (bool, error) {
	for {
		var fresh map[Entry]bool
		work, err := h.entry.DB.BeginWork(ctx, pg.WorkOptions{IdleLimit: h.idleLimit, Durable: true})
		if err == nil {
			fresh, err = Record(ctx, work, []Entry{h.entry})
		}
		if err == nil && fresh[h.entry] {
			h.work = work
			h.startPings()
			return true, nil
		}
		work.End()
		if !pg.GaveUpWaiting(err) {
			return false, err
		}
	}
}

// startPings keeps the transaction from reaching its idle limit. It starts no
// goroutine until the first ping is due, since most handlers are done by then.
func (h *Hold) startPings() {
	stop, stopped, interval := make(chan struct{}), make(chan struct{}), h.idleLimit/4
	timer := time.AfterFunc(interval, func() {
		defer close(stopped)
		for h.work.Ping(context.Background()) == nil { // Commit meets the error again
			select {
			case <-stop:
				return
			case <-time.After(interval):
			}
		}
	})
	h.stopPings = func() {
		if !timer.Stop() {
			close(stop)
			<-stopped
		}
	}
}

// Commit records the entry, together with follow-ups for queues of its database.
// After transport.ErrUnreachable it can be called again: it then takes the entry
// anew, and writes nothing if that has been committed meanwhile.
func (h *Hold) Commit(ctx context.Context, followUps []transport.Outbound) error {
	if h.work == nil {
		if fresh, err := h.take(ctx); !fresh {
			return err
		}
	}
	h.stopPings()
	work := h.work
	defer work.End()
	h.work = nil
	if len(followUps) > 0 {
		if err := postgres.Insert(ctx, work, followUps); errors.Is(err, transport.ErrUnreachable) {
			return err
		} else if err != nil {
			return &transport.TargetError{Err: err}
		}
	}
	return work.Commit(ctx)
}

// Release lets go of an entry that is not committed.
func (h *Hold) Release() {
	if h.work != nil {
		h.stopPings()
		h.work.End()
		h.work = nil
	}
}

// CommitsWith reports whether follow-ups for a transport can commit together with an entry.
func (in *Inbox) CommitsWith(to transport.Sender) bool { return postgres.IsQueueOf(in.DB, to) }
