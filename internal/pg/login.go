package pg

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/config"
	"msgctl/internal/transport"
)

// loginTracer notes the outcome of every login, whichever pool or connection makes it.
type loginTracer struct {
	transport.Logins
	database config.Database
}

func (t *loginTracer) TraceConnectEnd(_ context.Context, data pgx.TraceConnectEndData) {
	t.Note(time.Now(), explain(t.database, data.Err))
}

// pgx takes a tracer only if it has these methods too.

func (*loginTracer) TraceConnectStart(ctx context.Context, _ pgx.TraceConnectStartData) context.Context {
	return ctx
}

func (*loginTracer) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}

func (*loginTracer) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

// Rejection returns the server's answer, if it has rejected the credentials for transport.LoginPatience.
func (db *DB) Rejection() error { return db.logins.Rejection() }
