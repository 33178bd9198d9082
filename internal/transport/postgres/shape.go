package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/config"
	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// shapeSQL reads only the catalog, so it waits for no lock on the table. A domain counts as its base type.
// It lists the commands from which row security may hide rows: those that a policy restricts, and those for which none allows every row.
const shapeSQL = `
SELECT c.relkind IN ('r', 'p'), c.relkind = 'p' OR EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid), c.relpersistence = 'u',
  ARRAY(SELECT command FROM unnest('{r,w,d}'::text[]) command WHERE row_security_active(c.oid) AND NOT coalesce((
    SELECT bool_and(polpermissive) AND bool_or(pg_get_expr(polqual, polrelid) = 'true') FROM pg_policy
    WHERE polrelid = c.oid AND polcmd::text IN ('*', command)
      AND EXISTS (SELECT FROM unnest(polroles) r WHERE r = 0 OR pg_has_role(r, 'USAGE'))), false)),
  EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = 'notify_trigger'),
  (SELECT jsonb_object_agg(attname, format_type(coalesce(nullif(typbasetype, 0), atttypid), NULL))
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = c.oid AND NOT attisdropped)
FROM pg_class c WHERE c.oid = to_regclass($1)`

// shapeRecheck is how long it takes a worker to notice that a table has been replaced.
const shapeRecheck = 30 * time.Second

// Column gives the types, as format_type names them, that a column may have.
type Column struct {
	Name  string
	Types []string
}

// The types of Messenger's columns.
var (
	TextTypes = []string{"text", "character varying"}
	TimeTypes = []string{"timestamp without time zone"}
)

var queueColumns = []Column{
	{"id", []string{"bigint", "integer"}}, {"body", TextTypes}, {"headers", TextTypes}, {"queue_name", TextTypes},
	{"created_at", TimeTypes}, {"available_at", TimeTypes}, {"delivered_at", TimeTypes},
}

// Shape is what kind of table has a name. Every command judges a table by it.
type Shape struct {
	HasTrigger bool

	name                       config.Table
	isTable, divided, unlogged bool
	hiddenFrom                 []string          // commands, as pg_policy names them
	types                      map[string]string // by column
	readAt                     time.Time
}

// ReadShape returns nil if there is no such table.
func ReadShape(ctx context.Context, tx pgx.Tx, table config.Table) (*Shape, error) {
	s := &Shape{name: table, readAt: time.Now()}
	err := tx.QueryRow(ctx, shapeSQL, table.SQL()).Scan(&s.isTable, &s.divided, &s.unlogged, &s.hiddenFrom, &s.HasTrigger, &s.types)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	return s, err
}

// CheckColumns refuses a table that lacks one of the columns, or has it in another type.
func (s *Shape) CheckColumns(columns []Column) error {
	for _, c := range columns {
		if !slices.Contains(c.Types, s.types[c.Name]) {
			return s.problem("has no column %s of type %s, so it is not Messenger's: alter it, or choose another table_name", c.Name, c.Types[0])
		}
	}
	return nil
}

// checkReadable refuses a table of which a count or a listing would be wrong.
func (s *Shape) checkReadable() error {
	switch {
	case !s.isTable:
		return s.problem("is a view or a foreign table, which msgctl does not support: give table_name a plain table")
	case slices.Contains(s.hiddenFrom, "r"):
		return s.hidesRows()
	default:
		return s.CheckColumns(queueColumns)
	}
}

// CheckQueue refuses a table whose rows msgctl cannot change. It addresses locked rows by their ctid, which must mean one row only.
func (s *Shape) CheckQueue() error {
	if s.divided {
		return s.problem("is a partitioned or inherited table, whose messages msgctl can only read: give table_name a plain table")
	}
	if len(s.hiddenFrom) > 0 {
		return s.hidesRows()
	}
	return s.checkReadable()
}

func (s *Shape) hidesRows() error {
	return s.problem("has row security, which may hide messages from this role: " +
		"give the role BYPASSRLS, or a policy FOR ALL with USING (true)")
}

// checkDurable refuses a table that could forget a message's only copy.
func (s *Shape) checkDurable() error {
	if s.unlogged {
		return s.problem("is unlogged, so a crash would empty it: run ALTER TABLE with SET LOGGED, or %s", transport.AcceptLoss)
	}
	return s.CheckQueue()
}

func (s *Shape) problem(format string, args ...any) error {
	return pg.Problem("table %q %s", string(s.name), fmt.Sprintf(format, args...))
}

// require begins every transaction on a queue, so that no command has to remember it. It reads the catalog only now and then.
func (q *Queue) require(ctx context.Context, tx pgx.Tx, check func(*Shape) error) error {
	known, _ := q.db.shapes.Load(q.table)
	if shape, _ := known.(*Shape); shape != nil && time.Since(shape.readAt) < shapeRecheck && check(shape) == nil {
		return nil
	}
	shape, err := ReadShape(ctx, tx, q.settings.Table)
	if err != nil {
		return err
	} else if shape == nil {
		return q.db.Missing(q.settings.Table)
	}
	q.db.shapes.Store(q.table, shape)
	return check(shape)
}

// requireForInsert is require for a queue that is written to.
func (q *Queue) requireForInsert(ctx context.Context, tx pgx.Tx) error {
	if q.durable {
		return q.require(ctx, tx, (*Shape).checkDurable)
	}
	return q.require(ctx, tx, (*Shape).CheckQueue)
}
