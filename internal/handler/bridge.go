package handler

import (
	"context"
	"slices"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/inbox"
)

// BridgeOptions are passed on to Symfony's worker.
type BridgeOptions struct {
	Env, Bus string
	Symfony  config.Version // as the settings give it
	// NoReset is the whole flag, such as --no-reset, or empty.
	NoReset   string
	Verbosity int
	// Transactional lists, by connection, the transports to which the application can send in a transaction there.
	Transactional map[string][]string
	// Once turns rate limiters off, as messenger:failed:retry does.
	Once bool
	Stop *Stop // may be nil
}

// bridgeHandler runs the application's own handlers, in its msgctl:bridge command.
type bridgeHandler struct {
	*workerPool
	bridge *bridgeProtocol
	broken *brokenConnections
}

func newBridge(l *launcher) Handler {
	p := &bridgeProtocol{launcher: l}
	return &bridgeHandler{workerPool: &workerPool{launcher: l, protocol: p}, bridge: p, broken: newBrokenConnections()}
}

// Start waits for the first process's hello, so that a broken application claims nothing.
func (b *bridgeHandler) Start(ctx context.Context, workload Workload) error {
	if len(workload.Receivers) == 0 {
		return nil
	}
	b.bridge.Workload = workload
	w, result, err := b.spawn(ctx)
	if w != nil {
		b.put(w)
	} else if err == nil && result.Verdict != NotStarted {
		err = b.cannotStart("%s", result.Error.Message)
	}
	return err
}

func (b *bridgeHandler) Handle(ctx context.Context, r *Request) (Result, error) {
	if !slices.Contains(b.bridge.Receivers, r.Receiver) {
		return failure(Fail, refusedClass, "the application has no transport %.200q: use failed:retry --to with one that it has", r.Receiver), nil
	}
	result, err := b.handle(ctx, r)
	if result.Verdict == Retry && result.Error.Class == diedClass && r.BrokeOffBefore {
		result.BrokeOff = true // so that the message stays out of batches, and cannot kill another
	}
	return result, err
}

func (b *bridgeHandler) handle(ctx context.Context, r *Request) (Result, error) {
	return b.broken.run(r, func() (Result, error) {
		result, err := b.workerPool.Handle(ctx, r)
		if result.Verdict == Unavailable && result.last {
			b.Trim(0) // the idle processes have lost their connections too
		}
		if died := err != nil && ctx.Err() != nil || result.Error.Class == diedClass && result.Verdict == Retry; died && r.Entry.Inbox != nil && b.bridge.firstRelease.Load() {
			if kept, doubtful := doubtEntry(ctx, r.Entry); doubtful {
				return kept, nil
			}
		}
		return result, err
	})
}

// doubtEntry fails a message whose attempt did not finish, if its inbox entry exists or cannot be looked up. Under the
// bridge of the first release, a handler's own COMMIT also commits the entry, so a retry would be skipped as a duplicate.
func doubtEntry(ctx context.Context, entry inbox.Entry) (Result, bool) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if found, err := entry.Find(ctx, entry.ID); err == nil && len(found) == 0 {
		return Result{}, false
	}
	return failure(Fail, diedClass, "PHP ended before it replied, and the inbox may have the message's entry, so a retry could be skipped: check its effects, and %s", updateBridge), true
}
