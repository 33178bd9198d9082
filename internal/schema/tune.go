package schema

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/config"
	"msgctl/internal/pg"
)

// autovacuum suits a table whose every row soon dies. By default, vacuum waits
// for a fifth of the table to be dead, and then works at a throttled pace.
var autovacuum = []string{"autovacuum_vacuum_scale_factor=0.01", "autovacuum_vacuum_threshold=5000", "autovacuum_vacuum_cost_delay=0"}

// tuningSQL gives a table's options, its valid indexes by their columns, and the
// index named $2 if a build of it was cut short.
const tuningSQL = `
SELECT coalesce(reloptions, '{}'),
  ARRAY(SELECT (SELECT string_agg(pg_get_indexdef(indexrelid, n, true), ', ') FROM generate_series(1, indnkeyatts) n)
    FROM pg_index WHERE indrelid = c.oid AND indisvalid AND indpred IS NULL),
  coalesce((SELECT indexrelid::regclass::text FROM pg_index JOIN pg_class i ON i.oid = indexrelid
    WHERE indrelid = c.oid AND i.relname = lower($2) AND NOT indisvalid), ''),
  EXISTS (SELECT FROM pg_stat_progress_create_index WHERE relid = c.oid AND datname = current_database())
FROM pg_class c WHERE oid = to_regclass($1)`

// Tuning is how far a queue table is tuned.
type Tuning struct {
	options, indexes []string
	broken           string
	building         bool
}

// HasIndex reports whether an index starts with these columns.
func (t Tuning) HasIndex(columns string) bool {
	return slices.ContainsFunc(t.indexes, func(index string) bool { return strings.HasPrefix(index+",", columns+",") })
}

// ReadTuning looks at a table that exists.
func ReadTuning(ctx context.Context, db *pg.DB, table config.Table) (t Tuning, err error) {
	err = db.Read(ctx, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, tuningSQL, table.SQL(), indexName(string(table), ClaimIndex))
		_, err := pgx.ForEachRow(rows, []any{&t.options, &t.indexes, &t.broken, &t.building}, func() error { return nil })
		return err
	})
	return t, err
}

// statements returns what is left to do. An option that someone has set stays as it is.
func (t Tuning) statements(table config.Table) (all []string) {
	if !t.HasIndex(ClaimIndex) {
		if t.broken != "" {
			all = append(all, "DROP INDEX CONCURRENTLY IF EXISTS "+t.broken)
		}
		all = append(all, fmt.Sprintf("CREATE INDEX CONCURRENTLY IF NOT EXISTS %s ON %s (%s)",
			indexName(string(table), ClaimIndex), table.SQL(), ClaimIndex))
	}
	missing := slices.DeleteFunc(slices.Clone(autovacuum), func(option string) bool {
		name, _, _ := strings.Cut(option, "=")
		return slices.ContainsFunc(t.options, func(set string) bool { return strings.HasPrefix(set, name+"=") })
	})
	if len(missing) > 0 {
		all = append(all, fmt.Sprintf("ALTER TABLE %s SET (%s)", table.SQL(), strings.Join(missing, ", ")))
	}
	return all
}

// TuningSQL returns the statements that would tune the plan's queue tables, or all of them if db is nil.
func (p *Plan) TuningSQL(ctx context.Context, db *pg.DB) (all []string, err error) {
	for _, table := range p.tables {
		var t Tuning
		if table.isInbox() {
			continue
		} else if db != nil {
			t, err = ReadTuning(ctx, db, config.Table(table.Name))
		}
		if err != nil {
			return nil, err
		} else if t.building {
			return nil, fmt.Errorf("an index of %q is being built: run this again once it is done", table.Name)
		}
		all = append(all, t.statements(config.Table(table.Name))...)
	}
	return all, nil
}

// Tune runs the statements from TuningSQL. None of them holds up a producer or a worker, though they may wait for older transactions.
func (p *Plan) Tune(ctx context.Context, db *pg.DB) error {
	statements, err := p.TuningSQL(ctx, db)
	for i := 0; i < len(statements) && err == nil; i++ {
		err = db.Exec(ctx, statements[i])
	}
	return err
}
