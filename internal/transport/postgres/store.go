// Package postgres is Symfony's Doctrine transport on PostgreSQL. It claims and settles rows, with or without keys.
package postgres

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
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
	limiters    []*Limiter       // likewise
	name        atomic.Pointer[string]
	lineages    sync.Map // by epoch
}

// NewStore returns the queues of a database whose times are stored in the given zone.
func NewStore(db *pg.DB, location *time.Location) *Store { return &Store{DB: db, location: location} }

// storedNameSQL is allowed to every role, and says whether the name that setup-transports has stored can be read.
const storedNameSQL = `
SELECT current_database(), EXISTS (
  SELECT FROM pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid JOIN pg_attribute ON attrelid = c.oid
  WHERE nspname = 'msgctl' AND relname = 'schema_version' AND attname = 'database_name'
    AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'))`

const firstNameSQL = `SELECT coalesce((SELECT database_name FROM msgctl.schema_version ORDER BY version LIMIT 1), current_database())`

// learnName reads the name that the database had when it was set up, which a copy under another name keeps. Fingerprints need it.
func (db *Store) learnName(ctx context.Context) error {
	if db.name.Load() != nil {
		return nil
	}
	return db.TransactWithin(ctx, pg.BeginReadSQL, 0, func(ctx context.Context, tx pgx.Tx) error {
		var name string
		var stored bool
		err := tx.QueryRow(ctx, storedNameSQL).Scan(&name, &stored)
		if stored {
			err = tx.QueryRow(ctx, firstNameSQL).Scan(&name)
		}
		if err == nil {
			db.name.Store(&name)
		}
		return err
	})
}

// lineageIn returns the database's pg.Lineage, given the epoch that a transaction is in.
func (db *Store) lineageIn(ctx context.Context, tx pgx.Tx, epoch string) (string, error) {
	if known, found := db.lineages.Load(epoch); found {
		return known.(string), nil
	}
	lineage, err := pg.Lineage(ctx, tx)
	if err == nil {
		db.lineages.Store(epoch, lineage)
	}
	return lineage, err
}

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
