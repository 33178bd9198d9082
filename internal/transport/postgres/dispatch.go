package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/transport"
)

// Dispatch implements transport.Receiver. Follow-ups for this database commit
// with the delete. The others are sent first, while the rows are locked.
func (q *Queue) Dispatch(ctx context.Context, parents []transport.Parent) ([]*transport.Message, error) {
	messages, more := make([]*transport.Message, len(parents)), time.Duration(0)
	for i, p := range parents {
		messages[i], more = p.Message, more+allowanceFor(p.FollowUps)
	}
	lost, err := q.fenced(ctx, messages, more, func(ctx context.Context, tx pgx.Tx, ours held) error {
		var near, far []transport.Parcel
		for _, parent := range parents {
			for _, p := range parent.FollowUps {
				switch {
				case !ours.has(parent.Message):
				case q.db.Has(p.To):
					near = transport.Pack(near, p.To, p.Messages...)
				case !parent.Sent:
					far = transport.Pack(far, p.To, p.Messages...)
				}
			}
		}
		for _, p := range near {
			target := p.To.(*Queue)
			if err := target.blame(target.insert(ctx, tx, p.Messages)); err != nil {
				return err
			}
		}
		for _, p := range far {
			if err := sendOutside(ctx, p.To, p.Messages); err != nil {
				return err
			}
		}
		for _, m := range messages {
			m.Sent = m.Sent || len(far) > 0
		}
		return q.delete(ctx, tx, ours)
	})
	if err == nil {
		q.forget(messages)
	}
	return lost, blameCommit(err, messages)
}

// allowanceFor is the time that a write may take beyond the usual, for its size.
func allowanceFor(parcels []transport.Parcel) (more time.Duration) {
	for _, p := range parcels {
		for _, m := range p.Messages {
			more += 250*time.Microsecond + time.Duration(len(m.Body))*250*time.Nanosecond
		}
	}
	return more
}
