package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// Locked is claimed messages of one queue, whose rows a handler's transaction has locked.
type Locked struct {
	work              *pg.Work
	queue             *Queue
	messages, deleted []*transport.Message
	rows              held
}

// Lock is the fence, for messages that are rows of the work's database. End must follow, even after an error.
func Lock(ctx context.Context, work *pg.Work, messages []*transport.Message) (l *Locked, lost []*transport.Message, err error) {
	for _, m := range messages {
		receiptOf(m).inUse.Lock()
	}
	l = &Locked{work: work, queue: receiptOf(messages[0]).queue, messages: messages}
	err = work.Do(ctx, func(ctx context.Context, tx pgx.Tx) (err error) {
		l.rows, lost, err = l.queue.lock(ctx, tx, messages)
		return l.queue.explain(err)
	})
	return l, lost, err
}

// Delete removes some of the messages.
func (l *Locked) Delete(ctx context.Context, messages []*transport.Message) error {
	ours := held{}
	for _, m := range messages {
		ours[receiptOf(m)] = l.rows[receiptOf(m)]
	}
	l.deleted = messages
	return l.work.Do(ctx, func(ctx context.Context, tx pgx.Tx) error {
		return l.queue.explain(l.queue.delete(ctx, tx, ours))
	})
}

// Committed notes that the deleted messages are held no longer.
func (l *Locked) Committed() { l.queue.forget(l.deleted) }

// End is called once the work has ended. The claims are then refreshed again.
func (l *Locked) End() { stopUsing(l.messages) }

// Insert writes to queues of the work's database.
func Insert(ctx context.Context, work *pg.Work, outbound []transport.Outbound) error {
	return work.DoWithin(ctx, allowanceFor(outbound), func(ctx context.Context, tx pgx.Tx) error {
		for _, p := range outbound {
			q := p.To.(*Queue)
			if err := q.explain(q.insert(ctx, tx, p.Messages)); err != nil {
				return err
			}
		}
		return nil
	})
}
