package postgres

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/transport"
)

const beginWorkSQL = `BEGIN %s; SET LOCAL idle_in_transaction_session_timeout = %d;` + ownSettingsSQL

const ownSettingsSQL = `SET LOCAL lock_timeout = '5s';` + pinPlansSQL

// usersSettingsSQL undoes ownSettingsSQL. NULL means the session's own value.
const usersSettingsSQL = `SET LOCAL lock_timeout TO DEFAULT; SELECT set_config(name, NULL, true) FROM ` + plannerSettings

// Work is a transaction that stays open while a handler runs, on a connection
// of its own. Its methods must not overlap.
type Work struct {
	db      *DB
	tx      pgx.Tx
	limit   time.Duration // of the user's statements
	users   bool          // the settings are the user's
	using   []*transport.Message
	locked  held
	deleted []*transport.Message
}

// WorkOptions describe a Work.
type WorkOptions struct {
	// IdleLimit is the silence after which the server ends it, so that a frozen holder lets go.
	IdleLimit time.Duration
	// UsersIsolation keeps the database's default level, in place of READ COMMITTED.
	UsersIsolation bool
	// Durable is for a commit after which a message is deleted elsewhere.
	Durable bool
}

// BeginWork starts a Work, which End must follow.
func (db *DB) BeginWork(ctx context.Context, opts WorkOptions) (*Work, error) {
	level := "ISOLATION LEVEL READ COMMITTED"
	if opts.UsersIsolation {
		level = ""
	}
	begin := fmt.Sprintf(beginWorkSQL, level, opts.IdleLimit.Milliseconds())
	if opts.Durable {
		begin += durableSQL
	}
	w := &Work{db: db}
	err := w.Do(ctx, func(ctx context.Context, _ pgx.Tx) (err error) {
		w.tx, err = db.workPool.BeginTx(ctx, pgx.TxOptions{BeginQuery: begin})
		return err
	})
	return w, err
}

// Do runs statements of our own, within a time limit.
func (w *Work) Do(ctx context.Context, fn func(context.Context, pgx.Tx) error) error {
	return w.do(ctx, 0, fn)
}

func (w *Work) do(ctx context.Context, more time.Duration, fn func(context.Context, pgx.Tx) error) error {
	return w.db.patiently(ctx, more, func(ctx context.Context) error { return explain(w.db.Database(), fn(ctx, w.tx)) })
}

// ForUser returns the transaction, free of our settings but for the time limit of a statement, if that is not 0.
func (w *Work) ForUser(ctx context.Context, limit time.Duration) (pgx.Tx, error) {
	sql := usersSettingsSQL
	if w.users, w.limit = true, limit; limit > 0 {
		sql += fmt.Sprintf("SET LOCAL statement_timeout = %d", min(max(limit.Milliseconds(), 1), 1<<31-1))
	}
	return w.tx, w.exec(ctx, sql)
}

func (w *Work) exec(ctx context.Context, sql string) error {
	return w.Do(ctx, func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, sql)
		return err
	})
}

// Reclaim brings our settings back after ForUser.
func (w *Work) Reclaim(ctx context.Context) error {
	return w.exec(ctx, "SET LOCAL role TO DEFAULT; SET LOCAL search_path TO DEFAULT; SET LOCAL statement_timeout TO DEFAULT;"+ownSettingsSQL)
}

// Ping keeps the server from ending the transaction.
func (w *Work) Ping(ctx context.Context) error { return w.exec(ctx, "SELECT") }

// Stores reports whether a message is a row of this database.
func (db *DB) Stores(m *transport.Message) bool {
	r, ok := m.Receipt.(*receipt)
	return ok && r.queue.db == db
}

// Has reports whether a transport is a queue of this database.
func (db *DB) Has(s transport.Sender) bool {
	q, ok := s.(*Queue)
	return ok && q.db == db
}

// Lock is the fence, for claimed messages of one queue that the database Stores.
func (w *Work) Lock(ctx context.Context, messages []*transport.Message) (lost []*transport.Message, err error) {
	for _, m := range messages {
		receiptOf(m).inUse.Lock()
	}
	q := receiptOf(messages[0]).queue
	w.using = messages
	err = w.Do(ctx, func(ctx context.Context, tx pgx.Tx) (err error) {
		w.locked, lost, err = q.lock(ctx, tx, messages)
		return q.explain(err)
	})
	return lost, err
}

// Delete removes messages that Lock holds.
func (w *Work) Delete(ctx context.Context, messages []*transport.Message) error {
	ours, q := held{}, receiptOf(messages[0]).queue
	for _, m := range messages {
		ours[receiptOf(m)] = w.locked[receiptOf(m)]
	}
	w.deleted = slices.Clone(messages)
	return w.Do(ctx, func(ctx context.Context, tx pgx.Tx) error { return q.explain(q.delete(ctx, tx, ours)) })
}

// Insert writes to queues that the database Has.
func (w *Work) Insert(ctx context.Context, outbound []transport.Outbound) error {
	return w.do(ctx, allowanceFor(outbound), func(ctx context.Context, tx pgx.Tx) error {
		for _, p := range outbound {
			q := p.To.(*Queue)
			if err := q.explain(q.insert(ctx, tx, p.Messages)); err != nil {
				return err
			}
		}
		return nil
	})
}

// Commit ends the transaction. The user's deferred triggers run under the user's settings and time limit.
func (w *Work) Commit(ctx context.Context) (err error) {
	if !w.users {
		err = w.Do(ctx, func(ctx context.Context, tx pgx.Tx) error { return tx.Commit(ctx) })
	} else if _, err = w.ForUser(ctx, w.limit); err == nil {
		if w.limit > 0 { // COMMIT itself has no time limit
			_, err = w.tx.Exec(ctx, "SET CONSTRAINTS ALL IMMEDIATE")
		}
		if err == nil {
			err = w.tx.Commit(ctx)
		}
		err = w.db.Explain(err)
	}
	if err == nil && len(w.deleted) > 0 {
		receiptOf(w.deleted[0]).queue.forget(w.deleted)
	}
	return err
}

// End rolls back what is not committed, and gives the connection back.
func (w *Work) End() {
	if w.tx != nil {
		_ = within(context.Background(), time.Second, w.tx.Rollback) // if it fails, pgx closes the connection
	}
	stopUsing(w.using)
	w.using = nil
}
