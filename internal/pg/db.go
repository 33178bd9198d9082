// Package pg owns the connections to PostgreSQL, bounds their transactions, and explains their errors.
//
// It keeps no session state but LISTEN, on a connection of its own, so it works
// behind a pooler in transaction mode.
package pg

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"msgctl/internal/config"
)

const (
	connectTimeout = 5 * time.Second
	// Patience bounds a transaction, so that a silent connection is noticed.
	// It doubles after each time-out, so that slow work still gets done.
	Patience     = 10 * time.Second
	maxDoublings = 5
	// Few connections are ever in use at once, but each locked table keeps some of them waiting.
	maxConns = 32
	// The connections of the work pool are bounded by the number of slots, and by the server's room.
	maxWorkConns = 1 << 20
	// idleTime is when a connection that is not in use goes back to the server.
	idleTime = 20 * time.Second
)

// PinPlansSQL keeps the planner on the indexes. A queue table swings between empty and huge, so its statistics are often wrong.
const PinPlansSQL = `SELECT set_config(name, 'off', true) FROM ` + plannerSettings

// PostgreSQL 12 has no incremental sort.
const plannerSettings = `unnest(ARRAY['enable_seqscan', 'enable_bitmapscan', 'enable_sort', 'enable_incremental_sort', 'jit']) name
WHERE current_setting(name, true) IS NOT NULL;`

// DurableSQL is for a commit after which a copy elsewhere is deleted, so that it must be on disk.
const DurableSQL = `SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';`

// BeginLockingSQL has time-outs that make a frozen or cut-off client let go of its row locks.
const BeginLockingSQL = `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '5s';
SET LOCAL idle_in_transaction_session_timeout = '15s'; SET LOCAL tcp_user_timeout = '15s';`

// BeginWriteSQL begins a transaction of Write.
const BeginWriteSQL = BeginLockingSQL + PinPlansSQL

// BeginReadSQL begins a transaction of Read.
const BeginReadSQL = `BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY; SET LOCAL lock_timeout = '5s'; SET LOCAL jit = off;`

// DB is a pool of connections to one database. It connects on first use.
type DB struct {
	settings  *config.Connection
	pool      *pgxpool.Pool
	workPool  *pgxpool.Pool // so that slow handlers cannot keep claims and acks waiting
	timeouts  atomic.Int32  // in a row
	logins    *loginTracer
	pooled    atomic.Bool   // CheckRoom has found a pooler in front of the server
	acquiring chan struct{} // is the turn to take a connection of workPool
	fullAt    time.Time     // when the server last had no room; it belongs to whoever has that turn
}

// Open prepares a pool.
func Open(settings *config.Connection) (*DB, error) {
	cfg, err := poolConfig(settings.Database)
	if err != nil {
		return nil, err
	}
	// A pooler may hand us notifications meant for another client. By default pgx would keep them all.
	cfg.ConnConfig.OnNotification = func(*pgconn.PgConn, *pgconn.Notification) {}
	logins := &loginTracer{database: settings.Database}
	cfg.ConnConfig.Tracer = logins
	pool, err := pgxpool.NewWithConfig(context.Background(), cfg)
	if err != nil {
		return nil, err
	}
	cfg = cfg.Copy()
	cfg.MaxConns = maxWorkConns
	workPool, err := pgxpool.NewWithConfig(context.Background(), cfg)
	db := &DB{settings: settings, pool: pool, workPool: workPool, logins: logins}
	db.acquiring = make(chan struct{}, 1)
	return db, err
}

func poolConfig(database config.Database) (*pgxpool.Config, error) {
	cfg, err := pgxpool.ParseConfig(database.ConnString())
	if err != nil {
		// pgx's own message quotes the connection string.
		cause := errors.Unwrap(err)
		if cause == nil {
			cause = errors.New("a parameter is not valid")
		}
		return nil, fmt.Errorf("%s: %w: correct the URL", database.Source, cause)
	}
	cfg.MaxConns = maxConns
	cfg.AfterConnect = sizeTextArrays
	cfg.PingTimeout, cfg.MaxConnIdleTime, cfg.HealthCheckPeriod = connectTimeout, idleTime, idleTime/4
	conn := cfg.ConnConfig
	conn.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe // no named statements
	conn.RuntimeParams["client_encoding"] = "UTF8"
	if conn.RuntimeParams["application_name"] == "" {
		conn.RuntimeParams["application_name"] = "msgctl"
	}
	if conn.ConnectTimeout == 0 {
		conn.ConnectTimeout = connectTimeout
	}
	if err := refuseRevoked(&conn.Config); err != nil {
		return nil, fmt.Errorf("%s: %w", database.Source, err)
	}
	return cfg, nil
}

// Close ends all connections, but does not wait long for a silent one.
func (db *DB) Close() {
	closed := make(chan struct{})
	go func() {
		db.pool.Close()
		db.workPool.Close()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(time.Second):
	}
}

// Database says which database this is.
func (db *DB) Database() config.Database { return db.settings.Database }

// Transact runs fn in a transaction that the begin statements start, for as
// long as ctx allows. Its errors name the cause and the next step.
func (db *DB) Transact(ctx context.Context, begin string, fn func(pgx.Tx) error) error {
	return explain(db.settings.Database, pgx.BeginTxFunc(ctx, db.pool, pgx.TxOptions{BeginQuery: begin}, fn))
}

// Exec runs a statement outside any transaction, for as long as ctx allows.
func (db *DB) Exec(ctx context.Context, sql string, args ...any) error {
	_, err := db.pool.Exec(ctx, sql, args...)
	return db.Explain(err)
}

// SendBatch runs statements in one round trip and one implicit transaction, within the usual time limit.
// They work on a table that setup-transports makes.
func (db *DB) SendBatch(ctx context.Context, table config.Table, batch *pgx.Batch) error {
	return db.patiently(ctx, 0, func(ctx context.Context) error {
		return db.ExplainTable(table, db.pool.SendBatch(ctx, batch).Close())
	})
}

// Connect opens a connection outside the pools. Disconnect must follow.
func (db *DB) Connect(ctx context.Context) (*pgx.Conn, error) {
	return pgx.ConnectConfig(ctx, db.pool.Config().ConnConfig)
}

// Disconnect closes a connection, but does not wait long for a silent one.
func Disconnect(conn *pgx.Conn) {
	_ = within(context.Background(), time.Second, conn.Close)
}

// endSessionsSQL leaves out idle sessions. They end with their connection, and a pooler may have lent them to another client.
const endSessionsSQL = `
SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1 AND state = 'active'`

// EndSessions ends the server's sessions of that application_name that are still running a statement.
func (db *DB) EndSessions(ctx context.Context, name string) error {
	return db.Exec(ctx, endSessionsSQL, name)
}

// Read runs queries that may have to look at every row, so only ctx limits them.
func (db *DB) Read(ctx context.Context, fn func(pgx.Tx) error) error {
	return db.Transact(ctx, BeginReadSQL, fn)
}

// ReadIfSetUp is Read for the msgctl schema. It is no error if that schema is missing, out of date or closed to our role.
func (db *DB) ReadIfSetUp(ctx context.Context, fn func(pgx.Tx) error) error {
	if err := db.Read(ctx, fn); !lacksSchema(err) {
		return err
	}
	return nil
}

const onlyReadsSQL = `
SELECT coalesce(NOT bool_or(has_table_privilege(oid, 'INSERT, UPDATE, DELETE')), false) FROM pg_class
WHERE relkind IN ('r', 'p') AND relnamespace NOT IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)`

// OnlyReads reports whether our role is known to have no right to write to any table.
func (db *DB) OnlyReads(ctx context.Context) (only bool) {
	_ = db.Read(ctx, func(tx pgx.Tx) error { return tx.QueryRow(ctx, onlyReadsSQL).Scan(&only) })
	return only
}

// Write runs a short transaction, whose statements keep to the indexes.
func (db *DB) Write(ctx context.Context, fn func(context.Context, pgx.Tx) error) error {
	return db.TransactWithin(ctx, BeginWriteSQL, 0, fn)
}

// TransactWithin is Transact with a time limit. more is added to the usual limit.
func (db *DB) TransactWithin(ctx context.Context, begin string, more time.Duration, fn func(context.Context, pgx.Tx) error) error {
	return db.patiently(ctx, more, func(ctx context.Context) error {
		return db.Transact(ctx, begin, func(tx pgx.Tx) error { return fn(ctx, tx) })
	})
}

// Reconnect drops the connections of the pools. New ones reach the primary after a failover.
func (db *DB) Reconnect() {
	db.pool.Reset()
	db.workPool.Reset()
}

// patiently gives fn a time limit, and drops the pools' connections if they are of no more use.
func (db *DB) patiently(ctx context.Context, more time.Duration, fn func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, more+Patience<<min(db.timeouts.Load(), maxDoublings))
	defer cancel()
	err := fn(limited)
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	switch {
	case err == nil:
		db.timeouts.Store(0)
	case limited.Err() != nil && ctx.Err() == nil:
		if !connecting {
			db.timeouts.Add(1)
		}
		db.Reconnect() // the idle connections are likely to be silent too
	case SQLState(err) == ReadOnlyState:
		db.Reconnect()
	}
	return err
}
