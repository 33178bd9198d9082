package postgres

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/transport"
)

// Dispatch implements transport.Receiver. Follow-ups for this database commit
// with the delete. The others are sent first, while the rows are locked.
func (q *Queue) Dispatch(ctx context.Context, parents []*transport.Settlement) ([]*transport.Message, error) {
	messages, inserted := transport.MessagesOf(parents), false
	lost, err := q.fenced(ctx, messages, allowanceFor(transport.FollowUpsOf(parents)), func(ctx context.Context, tx pgx.Tx, ours held) error {
		parents := slices.DeleteFunc(slices.Clone(parents), func(p *transport.Settlement) bool { return !ours.has(p.Message) })
		var elsewhere []transport.Outbound
		for _, out := range transport.FollowUpsOf(parents) {
			if !IsQueueOf(q.db.DB, out.To) {
				elsewhere = append(elsewhere, out)
				continue
			}
			target := out.To.(*Queue)
			if err := target.asTarget(target.insert(ctx, tx, out.Messages)); err != nil {
				return err
			}
			inserted = true
		}
		for _, out := range elsewhere {
			if err := transport.SendFollowUps(ctx, parents, out); err != nil {
				return otherServersError(err)
			}
		}
		return q.delete(ctx, tx, ours)
	})
	if err == nil {
		q.forget(messages)
	}
	return lost, commitError(err, inserted)
}

// allowanceFor is the time that a write may take beyond the usual, for its size.
func allowanceFor(outbound []transport.Outbound) (more time.Duration) {
	for _, p := range outbound {
		for _, m := range p.Messages {
			more += allowance(1, len(m.Body))
		}
	}
	return more
}

func allowance(count, size int) time.Duration {
	return time.Duration(count)*250*time.Microsecond + time.Duration(size)*250*time.Nanosecond
}
