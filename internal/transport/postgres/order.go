package postgres

import (
	"context"
	"strings"
	"time"

	"msgctl/internal/pg"

	"github.com/jackc/pgx/v5"
)

const claimIndexSQL = `
SELECT EXISTS (SELECT FROM pg_index WHERE indrelid = to_regclass($1) AND indisvalid
  AND pg_get_indexdef(indexrelid) LIKE '%btree (queue_name, available_at, delivered_at, id)')`

// indexRecheck is how long it takes to notice that the index was added or dropped.
const indexRecheck = 30 * time.Second

type claimOrder struct {
	columns string
	at      time.Time
}

// ordered fills in {order}. Symfony orders by available_at alone, and so do we, since a tie-break would sort all
// the rows of one second. But where Symfony's composite index exists, we ask for an order that only that index
// has. Otherwise the planner might prefer the index on available_at, and pass through another queue's backlog.
func (q *Queue) ordered(ctx context.Context, statement string) (string, error) {
	known, _ := q.db.claimOrders.Load(q.table)
	order, _ := known.(claimOrder)
	if time.Since(order.at) > indexRecheck {
		var indexed bool
		if err := q.transact(ctx, pg.BeginReadSQL, func(ctx context.Context, tx pgx.Tx) error {
			return tx.QueryRow(ctx, claimIndexSQL, q.table).Scan(&indexed)
		}); err != nil {
			return "", err
		}
		order = claimOrder{"available_at", time.Now()}
		if indexed {
			order.columns += ", delivered_at"
		}
		q.db.claimOrders.Store(q.table, order)
	}
	return strings.Replace(statement, "{order}", order.columns, 1), nil
}
