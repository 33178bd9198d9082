package failed

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"msgctl/internal/browse"
	"msgctl/internal/config"
	"msgctl/internal/transport"
)

// CheckMove reports why pending messages cannot go from one transport to another.
func CheckMove(cfg *config.Config, from, to *config.Transport) error {
	switch {
	case cfg.TakesFailures(from.Name):
		return fmt.Errorf("%q is a failure transport: use failed:retry --to", from.Name)
	case cfg.TakesFailures(to.Name):
		return fmt.Errorf("%q is a failure transport, and these messages have not failed: move them to a paused transport instead", to.Name)
	case from.RelayTo != "":
		return fmt.Errorf("%q is an outbox, whose messages are for %q: let msgctl consume forward them first", from.Name, from.RelayTo)
	case cfg.SameQueue(from, to):
		return fmt.Errorf("%q and %q are the same queue: pass --to with another transport", from.Name, to.Name)
	}
	return cmp.Or(from.ConsumeErr, to.ConsumeErr, to.ClassErr)
}

// Move shifts the cursor's pending messages, in the manner of Retry. They keep
// their stamps, their id, what is left of their delay, and their inbox.
func Move(ctx context.Context, c *browse.Cursor, to *config.Transport, dryRun bool, report *Report) error {
	r := &retrier{Cursor: c, RetryOptions: RetryOptions{To: to, DryRun: dryRun}, report: report, targets: map[way]*target{}}
	r.prepare = r.moved
	return r.run(ctx)
}

func (r *retrier) moved(e *browse.Entry, to *target) (next transport.Outgoing, err error) {
	from := r.Transport
	message, err := e.Decode(from.Opaque, from.DefaultType)
	err = cmp.Or(to.err, err)
	if err != nil {
		return next, err
	}
	e.Envelope = message
	if _, stamped := message.OutboxTarget(); stamped {
		return next, errors.New("it waits in an outbox for its own target: let the relay forward it first")
	}
	if err := cmp.Or(r.checkSerializer(e, to), message.Verify(from.Signing)); err != nil {
		return next, err
	}
	if from.Inbox != nil {
		message.KeepConsumer(from.Name)
	}
	next.Delay, next.Hints = max(-e.Waited, 0), hintsFor(e, to)
	next.Encoded, err = message.Encode(to.settings.Signing)
	return next, err
}
