// Package inbox records which messages have been handled, in the table of
// Symfony 8.2's DoctrineInbox, so that a redelivery changes nothing.
package inbox

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/config"
	"msgctl/internal/pg"
	"msgctl/internal/transport/postgres"
)

// nowSQL is the current time in UTC. An inbox always stores UTC, while a queue table follows the timezone setting.
const nowSQL = `date_trunc('second', now() AT TIME ZONE 'UTC')`

// checkSQL touches no row, but fails if a privilege, a column or the primary key is missing.
const checkSQL = `
INSERT INTO {table} (consumer, message_id, handled_at) SELECT '', '', ` +
	nowSQL + ` WHERE false ON CONFLICT (consumer, message_id) DO NOTHING;
SELECT FROM {table} WHERE false FOR UPDATE; DELETE FROM {table} WHERE false`

// Inbox is one transport's entries.
type Inbox struct {
	*config.Inbox
	DB *pg.DB
}

// Databases opens connections by name.
type Databases interface {
	DB(connection string) (*pg.DB, error)
}

// Open returns the inbox of a transport, or nil if it has none. It does not connect.
func Open(t *config.Transport, databases Databases) (*Inbox, error) {
	if t.Inbox == nil || t.InboxErr != nil {
		return nil, t.InboxErr
	}
	db, err := databases.DB(t.Inbox.Connection)
	if err != nil {
		return nil, fmt.Errorf("the inbox of %q: %w", t.Name, err)
	}
	return &Inbox{Inbox: t.Inbox, DB: db}, nil
}

func (in *Inbox) sql(statement string) string {
	return strings.ReplaceAll(statement, "{table}", in.Table.SQL())
}

// CheckShape refuses a table that is not an inbox.
func CheckShape(shape *postgres.Shape) error {
	return shape.CheckColumns([]postgres.Column{
		{Name: "consumer", Types: postgres.TextTypes}, {Name: "message_id", Types: postgres.TextTypes},
		{Name: "handled_at", Types: postgres.TimeTypes},
	})
}

// Check reports why entries could not be recorded or pruned, and writes nothing.
func (in *Inbox) Check(ctx context.Context) error {
	return in.DB.Write(ctx, func(ctx context.Context, tx pgx.Tx) error {
		shape, err := postgres.ReadShape(ctx, tx, in.Table)
		if err == nil && shape != nil {
			err = CheckShape(shape)
		}
		if err == nil {
			_, err = tx.Exec(ctx, in.sql(checkSQL))
		}
		return in.explain(err)
	})
}

func (in *Inbox) explain(err error) error {
	const noUniqueKey = "42P10"
	if pg.SQLState(err) == noUniqueKey {
		return pg.Problem("the inbox %q has no primary key on (consumer, message_id), so it would stop no duplicate: add one", string(in.Table))
	}
	return in.DB.ExplainTable(in.Table, err)
}
