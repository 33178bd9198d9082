package handler

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"msgctl/internal/config"
	"msgctl/internal/pg"
)

// MaxSQLBatch keeps a transaction under 64 savepoints, past which PostgreSQL slows every other session.
const MaxSQLBatch = 20 * pipelineSize

// SQL runs a statement for each message, many in one transaction. The same transaction writes
// their inbox entries and, if the messages are rows of the same database, deletes them.
type SQL struct {
	DB *pg.DB

	source    string
	statement *statement
	opts      Options
	broken    *brokenConnections
}

// NewSQL checks the statement as far as that is possible without connecting.
func NewSQL(settings *config.Handler, db *pg.DB, opts Options) (*SQL, error) {
	s, err := parseStatement(settings.Text)
	if err != nil {
		return nil, fmt.Errorf("%s: the statement cannot be a handler: %w", settings.Source, err)
	}
	return &SQL{DB: db, source: settings.Source, statement: s, opts: opts, broken: newBrokenConnections()}, nil
}

// Start implements Handler.
func (h *SQL) Start(context.Context, Workload) error { return nil }

// Check has the server parse the statement, so that a mistake in it costs no message an attempt.
func (h *SQL) Check(ctx context.Context) error {
	if err := h.DB.CheckRoom(ctx, h.opts.Slots); err != nil {
		return err
	}
	return h.DB.Write(ctx, func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Conn().PgConn().Prepare(ctx, "", h.statement.sql, h.statement.oids)
		if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.SeverityUnlocalized == "ERROR" {
			return pg.Problem("%s: %s refuses the statement: %s: correct it (@payload is jsonb, @attempt an integer, the rest text)", h.source, h.DB.Database(), pgErr.Message)
		}
		return err
	})
}

// Trim implements Handler.
func (h *SQL) Trim(int) {}

// Close implements Handler.
func (h *SQL) Close() {}

// Handle implements Handler. Its time limit is the server's, so ctx needs none.
func (h *SQL) Handle(ctx context.Context, r *Request) (Result, error) {
	return h.broken.run(r, func() (Result, error) {
		for {
			b := newSQLBatch(h, []*Request{r})
			switch err := b.run(ctx); {
			case err == nil:
				return b.results[0], nil
			case ctx.Err() != nil:
				return Result{}, ctx.Err()
			case b.stage == recording && pg.GaveUpWaiting(err): // for a duplicate that is being handled
				if r.Stopping.Err() != nil {
					return Result{Verdict: NotStarted}, nil
				}
			case b.stage == committing && isMessagesFault(err):
				return sqlFailure(err, r), nil // a deferred constraint that our own delete has broken
			default:
				result := failure(Unavailable, sqlErrorClass, "%v", err)
				result.BrokeOff = b.stage == running && connectionBroke(err)
				result.down = b.stage == beginning
				return result, nil
			}
		}
	})
}

// deferrableSQL finds a constraint or a trigger whose moment is the end of the transaction, or can be changed for the rest of it.
const deferrableSQL = `SELECT EXISTS (SELECT FROM pg_constraint WHERE condeferrable)`

// mayShare reports whether messages can share a transaction. A deferred trigger has to run under the settings of its own message,
// and once it has been made to, nothing can defer the constraints of the next message again as they were.
func (h *SQL) mayShare(ctx context.Context) bool {
	deferrable := true
	_ = h.DB.Read(ctx, func(tx pgx.Tx) error { return tx.QueryRow(ctx, deferrableSQL).Scan(&deferrable) }) // Handle meets an error again
	return !deferrable
}

// HandleBatch gives each request a result. If the transaction fails as a whole, as after a deadlock or at its
// commit, the requests are run again one at a time. The failed transaction does not count as an attempt.
func (h *SQL) HandleBatch(ctx context.Context, requests []*Request) []Result {
	if len(requests) > 1 && !slices.ContainsFunc(requests, func(r *Request) bool { return r.BrokeOffBefore || r.Timeout != requests[0].Timeout }) && h.mayShare(ctx) {
		b := newSQLBatch(h, requests)
		if b.run(ctx) == nil {
			h.broken.succeeded()
			return b.results
		}
	}
	results := slices.Repeat([]Result{{Verdict: NotStarted}}, len(requests))
	for i, r := range requests {
		result, err := h.Handle(ctx, r)
		if err != nil {
			break
		}
		if results[i] = result; result.down || r.Stopping.Err() != nil {
			break
		}
	}
	return results
}
