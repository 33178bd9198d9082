package inbox

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

const summarySQL = `
SELECT count(*), (SELECT count(*) ` + expiredSQL + `), min(handled_at), max(handled_at) FROM {table} WHERE consumer = $1`

const findSQL = `SELECT message_id, handled_at FROM {table} WHERE consumer = $1 AND message_id = ANY($2) ORDER BY handled_at`

// Summary describes all the entries of an inbox.
type Summary struct {
	Entries, Expired int64
	Oldest, Newest   *time.Time // nil if there are none
}

// Summarize counts the entries.
func (in *Inbox) Summarize(ctx context.Context) (s Summary, err error) {
	err = in.DB.Read(ctx, func(tx pgx.Tx) error {
		return in.explain(tx.QueryRow(ctx, in.sql(summarySQL), in.Consumer, in.Retention).Scan(&s.Entries, &s.Expired, &s.Oldest, &s.Newest))
	})
	return s, err
}

// exactSize is how many entries are counted. Past that, Size takes the planner's estimate.
const exactSize = 200_000

// Size counts the entries quickly.
func (in *Inbox) Size(ctx context.Context) (n int64, err error) {
	const entriesSQL = `SELECT FROM {table} WHERE consumer = $1`
	err = in.DB.Read(ctx, func(tx pgx.Tx) error {
		err := tx.QueryRow(ctx, in.sql(`SELECT count(*) FROM (`+entriesSQL+` LIMIT $2) some_entries`), in.Consumer, exactSize).Scan(&n)
		if err != nil || n < exactSize {
			return err
		}
		var plans [1]struct {
			Plan struct {
				Rows int64 `json:"Plan Rows"`
			}
		}
		err = tx.QueryRow(ctx, in.sql(`EXPLAIN (FORMAT JSON) `+entriesSQL), in.Consumer).Scan(&plans)
		n = max(n, plans[0].Plan.Rows)
		return err
	})
	return n, err
}

// Match is an entry that Find has found.
type Match struct {
	Type      string // whose key it is; empty for a message id
	HandledAt time.Time
}

// Find looks for text as a message id, and as the key of each listed type.
func (in *Inbox) Find(ctx context.Context, text string) (matches []Match, err error) {
	types := map[string]string{StoredID(text): ""}
	for messageType := range in.Keys {
		types[KeyID(messageType, text)] = messageType
	}
	err = in.DB.Read(ctx, func(tx pgx.Tx) error {
		var id string
		var at time.Time
		rows, _ := tx.Query(ctx, in.sql(findSQL), in.Consumer, slices.Collect(maps.Keys(types)))
		_, err := pgx.ForEachRow(rows, []any{&id, &at}, func() error {
			matches = append(matches, Match{Type: types[id], HandledAt: at})
			return nil
		})
		return in.explain(err)
	})
	return matches, err
}
