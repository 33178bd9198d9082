package pg

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const ownSettingsSQL = `SET LOCAL lock_timeout = '5s';` + PinPlansSQL

// usersSettingsSQL undoes ownSettingsSQL. NULL means the session's own value.
const usersSettingsSQL = `SET LOCAL lock_timeout TO DEFAULT; SELECT set_config(name, NULL, true) FROM ` + plannerSettings

// Work is a transaction that stays open while a handler runs, on a connection
// of its own. Its methods must not overlap.
type Work struct {
	db      *DB
	options WorkOptions
	conn    *pgxpool.Conn
	tx      pgx.Tx
	// restorePooler is set if a user's statement runs on a pooler's connection. It brings back the settings that the connection came with.
	restorePooler string
}

// WorkOptions describe a Work.
type WorkOptions struct {
	// IdleLimit is the silence after which the server ends it, so that a frozen holder lets go.
	IdleLimit time.Duration
	// ForUser is for a transaction that runs a user's statements. It keeps the database's isolation level, in place of READ COMMITTED.
	ForUser bool
	// Durable is for a commit after which a message is deleted elsewhere.
	Durable bool
}

// settingsSQL gives the settings under which our own statements run.
func (o WorkOptions) settingsSQL() string {
	return o.idleLimitSQL() + ";" + ownSettingsSQL + o.commitSQL()
}

func (o WorkOptions) commitSQL() string {
	if o.Durable {
		return DurableSQL
	}
	return ""
}

func (o WorkOptions) idleLimitSQL() string {
	return fmt.Sprint("SET LOCAL idle_in_transaction_session_timeout = ", o.IdleLimit.Milliseconds())
}

// BeginWork starts a Work, which End must follow.
func (db *DB) BeginWork(ctx context.Context, opts WorkOptions) (*Work, error) {
	begin := "BEGIN ISOLATION LEVEL READ COMMITTED;"
	if opts.ForUser {
		begin = "BEGIN;"
	}
	w := &Work{db: db, options: opts}
	err := w.Do(ctx, func(ctx context.Context, _ pgx.Tx) (err error) {
		w.conn, err = db.acquireForWork(ctx)
		if err != nil {
			return err
		}
		if !opts.ForUser || !db.pooled.Load() {
			w.tx, err = w.conn.BeginTx(ctx, pgx.TxOptions{BeginQuery: begin + opts.settingsSQL()})
			return err
		}
		w.tx, err = w.conn.Begin(ctx)
		if err != nil {
			return err
		}
		if err := w.tx.QueryRow(ctx, poolersSettingsSQL).Scan(&w.restorePooler); err != nil {
			return err
		}
		_, err = w.tx.Exec(ctx, opts.settingsSQL())
		return err
	})
	return w, err
}

// Do runs statements of our own, within a time limit.
func (w *Work) Do(ctx context.Context, fn func(context.Context, pgx.Tx) error) error {
	return w.DoWithin(ctx, 0, fn)
}

// DoWithin is Do with more added to the usual limit.
func (w *Work) DoWithin(ctx context.Context, more time.Duration, fn func(context.Context, pgx.Tx) error) error {
	return w.db.patiently(ctx, more, func(ctx context.Context) error { return explain(w.db.Database(), fn(ctx, w.tx)) })
}

// poolersSettingsSQL gives a statement that restores what a pooler has set on its connection, such as the parameters of our login.
const poolersSettingsSQL = `
SELECT 'SELECT ' || string_agg(format('set_config(%L, %L, false)', name, current_setting(name)), ', ') FROM (
  SELECT name FROM pg_settings WHERE source = 'session' AND name NOT LIKE 'transaction\_%'
  UNION ALL SELECT 'role') settings`

// ForUser returns the transaction, free of our settings but for the time limit of a statement, if that is not 0. cleanSlate has
// the statements that undo what a user's statement has left in the session: its settings, its role, its cursors and its temporary tables.
func (w *Work) ForUser(ctx context.Context, limit time.Duration) (tx pgx.Tx, cleanSlate []string, err error) {
	cleanSlate = []string{"RESET SESSION AUTHORIZATION", "RESET ROLE", "RESET ALL", "CLOSE ALL", "DISCARD TEMP"}
	if w.restorePooler != "" {
		cleanSlate = append(cleanSlate, w.restorePooler)
	}
	cleanSlate = append(cleanSlate, w.options.idleLimitSQL())
	if limit > 0 {
		cleanSlate = append(cleanSlate, limitSQL(limit))
	}
	return w.tx, cleanSlate, w.exec(ctx, usersSettingsSQL+limitSQL(limit))
}

func limitSQL(limit time.Duration) string {
	if limit == 0 {
		return "SET LOCAL statement_timeout TO DEFAULT"
	}
	return fmt.Sprintf("SET LOCAL statement_timeout = %d", min(max(limit.Milliseconds(), 1), math.MaxInt32))
}

func (w *Work) exec(ctx context.Context, sql string) error {
	return w.Do(ctx, func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, sql)
		return err
	})
}

// Reclaim brings our settings back after ForUser, once the slate is clean.
func (w *Work) Reclaim(ctx context.Context) error {
	return w.exec(ctx, limitSQL(0)+";"+w.options.settingsSQL())
}

// Ping keeps the server from ending the transaction.
func (w *Work) Ping(ctx context.Context) error { return w.exec(ctx, "SELECT") }

// Commit ends the transaction.
func (w *Work) Commit(ctx context.Context) error {
	if w.restorePooler != "" { // a SET LOCAL that follows a RESET would leave its setting marked as the session's own
		if err := w.exec(ctx, "RESET ALL;"+w.restorePooler+";"+w.options.commitSQL()); err != nil {
			return err
		}
	}
	return w.Do(ctx, func(ctx context.Context, tx pgx.Tx) error { return tx.Commit(ctx) })
}

// End rolls back what is not committed, and gives the connection back.
func (w *Work) End() {
	if w.tx != nil {
		_ = within(context.Background(), time.Second, w.tx.Rollback) // if it fails, pgx closes the connection
	}
	if w.conn != nil {
		w.conn.Release()
	}
}
