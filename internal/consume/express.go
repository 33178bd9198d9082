package consume

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"msgctl/internal/transport"
)

// An outbox with a backlog is drained by an express: lanes beside the loop that lock,
// forward and delete in one transaction. They stop at the first message that is
// anything but forwarded, and leave it untouched for the loop to claim and settle.
const (
	// Two lanes keep both servers at work.
	expressLanes = 2
	// expressAfter is how many forwards in a row show that there is a backlog, and that it flows.
	expressAfter = 64
	expressBytes = 2 << 20 // of one batch
)

// express is the lanes of one source.
type express struct {
	source    *source
	stop      atomic.Bool
	progress  atomic.Int64 // the time of the last batch, in Unix nanoseconds
	forwarded atomic.Int64
}

// mayExpress leaves out a worker that counts messages or sizes its own batches.
func (w *Worker) mayExpress(s *source) bool {
	_, ships := s.receiver.(transport.Shipper)
	closed, _ := s.closedTargets()
	return ships && s.forwards >= expressAfter && s.fullClaim && len(closed) == 0 &&
		!s.route.inOrder && s.origins == nil && !s.suspicious && w.opts.Limit == 0 && w.opts.FetchSize == 0
}

func (w *Worker) startExpress(ctx context.Context, s *source) {
	x := &express{source: s}
	x.progress.Store(time.Now().UnixNano())
	s.express, s.forwards = x, 0
	w.expresses++
	w.background.Go(func() {
		// A stopping worker gives up on a slow target while it can still delete what the others have taken.
		sending, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(w.taking, func() { time.AfterFunc(settleGrace/2, cancel) })()
		var lanes sync.WaitGroup
		for range expressLanes {
			lanes.Go(func() { w.runLane(ctx, sending, x) })
		}
		lanes.Wait()
		w.arrived <- x
	})
}

// runLane ships until it or another lane has to stop. A batch grows while it
// is quick, so that a slow target never keeps rows locked for long.
func (w *Worker) runLane(ctx, sending context.Context, x *express) {
	defer x.stop.Store(true)
	for count := 4 * expressAfter; !x.stop.Load() && w.taking.Err() == nil; {
		start := time.Now()
		if !w.ship(ctx, sending, x, count) {
			return
		}
		if time.Since(start) < stallTime/3 {
			count = min(2*count, MaxBatch)
		}
	}
}

// ship sends one batch, and reports whether to go on.
func (w *Worker) ship(ctx, sending context.Context, x *express, count int) bool {
	s := x.source
	outcomes := map[*transport.Message]outcome{}
	shipped, more, _ := s.receiver.(transport.Shipper).Ship(ctx, sending, transport.Limit{Count: count, Bytes: expressBytes}, func(m *transport.Message) (transport.Sender, transport.Outgoing) {
		o, _ := w.decide(&job{source: s, message: m})
		if o.fate != forwarded {
			return nil, o.next
		} else if w.opts.Log.Enabled(ctx, slog.LevelDebug) {
			outcomes[m] = o
		}
		return o.to.sender, o.next
	})
	for _, m := range shipped {
		if o, logged := outcomes[m]; logged {
			w.opts.Log.Debug("forwarded", "transport", s.Name, "id", m.ID, "type", o.messageType, "to", o.to.name)
		}
		if w.opts.Observe != nil {
			w.opts.Observe(Observation{Transport: s.Name, Outcome: "forwarded", Waited: m.Waited})
		}
	}
	x.progress.Store(time.Now().UnixNano())
	x.forwarded.Add(int64(len(shipped)))
	w.processed.Add(int64(len(shipped)))
	return more
}

// stallsAt is when other targets and later transports stop waiting for their turn behind it.
func (x *express) stallsAt() time.Time { return time.Unix(0, x.progress.Load()).Add(stallTime) }

// giveWayTo stops the expresses of the sources that come after one that has work.
func (w *Worker) giveWayTo(first *source) {
	for _, s := range w.sources[slices.Index(w.sources, first)+1:] {
		if s.express != nil {
			s.express.stop.Store(true)
		}
	}
}

func (w *Worker) endExpress(x *express) {
	x.source.express, w.pollAt = nil, time.Time{}
	w.summary.Forwarded += int(x.forwarded.Load())
	w.expresses--
}
