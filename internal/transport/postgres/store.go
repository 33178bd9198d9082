// Package postgres is Symfony's Doctrine transport on PostgreSQL. It claims and settles rows, with or without keys.
package postgres

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/history"
	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// Store is the queues of one database.
type Store struct {
	*pg.DB
	location    *time.Location   // of the stored times
	claimOrders sync.Map         // a claimOrder for each table
	shapes      sync.Map         // a *Shape for each table
	claims      *Claims          // of the worker, if this process is one
	history     *history.History // likewise, if it keeps one
}

// NewStore returns the queues of a database whose times are stored in the given zone.
func NewStore(db *pg.DB, location *time.Location) *Store { return &Store{DB: db, location: location} }

// IsQueueOf reports whether a transport is a queue of a database.
func IsQueueOf(db *pg.DB, s transport.Sender) bool {
	q, ok := s.(*Queue)
	return ok && q.db.DB == db
}

// IsRowOf reports whether a message is a row of a database.
func IsRowOf(db *pg.DB, m *transport.Message) bool {
	r, ok := m.Receipt.(*receipt)
	return ok && r.queue.db.DB == db
}

// KeepHistory has the queues write the entries of the messages that they settle from now on.
func (db *Store) KeepHistory(log *slog.Logger) *history.History {
	if db.history == nil {
		db.history = history.New(db.DB, log)
	}
	return db.history
}

// writeHistory adds the entries of the messages that a transaction has settled.
func (q *Queue) writeHistory(ctx context.Context, tx pgx.Tx, settled held) error {
	if q.db.history == nil {
		return nil
	}
	entries := make([]*transport.HistoryEntry, 0, len(settled))
	for r := range settled {
		if r.message.History != nil {
			entries = append(entries, r.message.History)
		}
	}
	return q.db.history.Write(ctx, tx, entries)
}
