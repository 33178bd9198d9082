// Package sql is the handler that runs a statement for each message.
package sql

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"msgctl/internal/config"
	"msgctl/internal/handler"
	"msgctl/internal/pg"
)

// maxBatch keeps a transaction under 64 savepoints, past which PostgreSQL slows every other session.
const maxBatch = 20 * pipelineSize

// Handler runs a statement for each message, many in one transaction. The same transaction writes
// their inbox entries and, if the messages are rows of the same database, deletes them.
type Handler struct {
	db        Database
	source    string
	statement *statement
	opts      handler.Options
}

// Database is where the statement runs.
type Database struct {
	*pg.DB
	Login     string        // as in handler.Traits
	IdleLimit time.Duration // of a transaction
}

// New checks the statement as far as that is possible without connecting.
func New(settings *config.Handler, db Database, opts handler.Options) (*Handler, error) {
	s, err := parseStatement(settings.Text)
	if err != nil {
		return nil, fmt.Errorf("%s: the statement cannot be a handler: %w", settings.Source, err)
	}
	return &Handler{db: db, source: settings.Source, statement: s, opts: opts}, nil
}

// Traits implements handler.Handler.
func (h *Handler) Traits() handler.Traits {
	return handler.Traits{RecordsInbox: true, DB: h.db.DB, Login: h.db.Login}
}

// Check has the server parse the statement, so that a mistake in it costs no message an attempt.
func (h *Handler) Check(ctx context.Context) error {
	if err := h.db.CheckRoom(ctx, h.opts.Slots); err != nil {
		return err
	}
	return h.db.Write(ctx, func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Conn().PgConn().Prepare(ctx, "", h.statement.sql, h.statement.oids)
		if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.SeverityUnlocalized == "ERROR" {
			return pg.Problem("%s: %s refuses the statement: %s: correct it (@payload is jsonb, @attempt an integer, the rest text)",
				h.source, h.db.Database(), pgErr.Message)
		}
		return err
	})
}

// Close implements handler.Handler.
func (h *Handler) Close() {}

// Handle implements handler.Handler. Its time limit is the server's.
func (h *Handler) Handle(ctx context.Context, r *handler.Request) handler.Result {
	for {
		b := newBatch(h, []*handler.Request{r})
		err := b.run(ctx)
		awaitsDuplicate := b.stage == recording && pg.GaveUpWaiting(err)
		switch {
		case err == nil:
			return b.results[0]
		case ctx.Err() != nil || awaitsDuplicate && h.opts.Taking.Err() != nil:
			return handler.Result{Verdict: handler.NotStarted}
		case awaitsDuplicate:
		case b.stage == running || b.stage == committing:
			return h.judge(ctx, r, err)
		default: // a statement of our own has failed
			return handler.Failure(handler.Unavailable, errorClass, "%v", err)
		}
	}
}

// BatchSize implements handler.Batcher.
func (h *Handler) BatchSize() int { return maxBatch }

// HandleBatch implements handler.Batcher. If the transaction fails as a whole, as after a deadlock or at its
// commit, the requests are run again one at a time. The failed transaction does not count as an attempt.
func (h *Handler) HandleBatch(ctx context.Context, requests []*handler.Request, done func([]handler.Result)) {
	if h.mayShare(ctx, requests) {
		b := newBatch(h, requests)
		if err := b.run(ctx); err == nil {
			done(b.results)
			return
		}
	}
	results := notStarted(len(requests))
	for i, r := range requests {
		results[i] = h.Handle(ctx, r)
		if verdict := results[i].Verdict; verdict == handler.Unavailable || h.opts.Taking.Err() != nil {
			break
		}
	}
	done(results)
}

func notStarted(n int) []handler.Result {
	return slices.Repeat([]handler.Result{{Verdict: handler.NotStarted}}, n)
}

// deferrableSQL finds a constraint or a trigger whose moment is the end of the transaction, or can be changed for the rest of it.
const deferrableSQL = `SELECT EXISTS (SELECT FROM pg_constraint WHERE condeferrable)`

// mayShare reports whether messages can share a transaction. A deferred trigger has to run under the settings of its own message,
// and once it has been made to, nothing can defer the constraints of the next message again as they were.
func (h *Handler) mayShare(ctx context.Context, requests []*handler.Request) bool {
	if slices.ContainsFunc(requests, func(r *handler.Request) bool { return r.Timeout != requests[0].Timeout }) {
		return false
	}
	deferrable := true
	_ = h.db.Read(ctx, func(tx pgx.Tx) error { return tx.QueryRow(ctx, deferrableSQL).Scan(&deferrable) }) // Handle meets an error again
	return !deferrable
}
