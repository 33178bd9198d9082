package sql

import (
	"bytes"
	"context"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"msgctl/internal/handler"
	"msgctl/internal/pg"
)

const errorClass = `Msgctl\SqlError`

// SQLSTATE codes with a meaning here.
const (
	accessClass     = "42"
	failState       = "MC001"
	untranslatable  = "22P05"
	notInRepertoire = "22021"
)

// judge is for an error that has ended the transaction of one message. Nothing counts while the server is unwell.
func (h *Handler) judge(ctx context.Context, r *handler.Request, err error) handler.Result {
	if isMessagesFault(err) { // a deferred constraint that our own delete has broken
		return failure(err, r)
	}
	if unwell := h.db.Probe(ctx); unwell != nil {
		return handler.Failure(handler.Unavailable, errorClass, "%v", unwell)
	}
	if pg.SQLState(err) == pg.ReadOnlyState {
		h.db.Reconnect()
	}
	if !connectionBroke(err) && !pg.IsBreak(pg.SQLState(err)) {
		return failure(err, r)
	}
	return handler.Failure(r.VerdictOnBreak(), errorClass, "%v", err)
}

// isMessagesFault reports whether an error needs no look at the server to count as an attempt.
// A unique violation is one too. On an e-mail address it is a real fault, and to acknowledge it would lose the message.
func isMessagesFault(err error) bool {
	return !connectionBroke(err) && !pg.IsServerFault(pg.SQLState(err))
}

func connectionBroke(err error) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return !ok || pgErr.SeverityUnlocalized != "ERROR"
}

// failure leaves out the server's detail, which quotes the row.
func failure(err error, r *handler.Request) handler.Result {
	pgErr, _ := errors.AsType[*pgconn.PgError](err)
	verdict := handler.Retry
	switch {
	case pgErr.Code == failState:
		verdict = handler.Fail
	case pgErr.Code == untranslatable && bytes.Contains(r.Payload, []byte(`\u0000`)),
		pgErr.Code == notInRepertoire && strings.ContainsRune(r.Type+r.MessageID, 0):
		return handler.Failure(handler.Fail, handler.RefusedClass,
			"the message holds a NUL character, which PostgreSQL's jsonb and text cannot: use another kind of handler, or send such data as base64")
	}
	return handler.Failure(verdict, errorClass, "%s (SQLSTATE %s)", pgErr.Message, pgErr.Code)
}
