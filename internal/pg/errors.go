package pg

import (
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"msgctl/internal/config"
	"msgctl/internal/transport"
)

// ReadOnlyState is the SQLSTATE of a write to a standby. After a failover, a new connection reaches the new primary.
const ReadOnlyState = "25006"

// SQLSTATE codes that get a message of their own.
const (
	undefinedTable        = "42P01"
	undefinedSchema       = "3F000"
	undefinedColumn       = "42703"
	insufficientPrivilege = "42501"
	unknownDatabase       = "3D000"
	untranslatable        = "22P05"
	protocolViolation     = "08P01" // how PgBouncer reports a wrong password
	lockNotAvailable      = "55P03"
)

var (
	// limitClasses are the SQLSTATE classes that count as an outage if the statement
	// is ours. The statement has then met a lock, a time limit or a quota.
	limitClasses = []string{"08", "25", "53", "55", "57"}
	// setupClasses are faults of the settings or the schema. Any other
	// error is put down to the data, such as a constraint or a trigger.
	setupClasses = []string{"28", "3D", "3F", "42", "0A"}
	// PgBouncer has one SQLSTATE for all its errors, so only their text tells these from a wrong password.
	poolerIsBusy = regexp.MustCompile(`max_\w+|_timeout|cannot connect to server|server login has been failing|shutting down`)
)

// IsBreak reports whether a SQLSTATE says that a connection or a transaction was given up, so that another try may well succeed.
func IsBreak(code string) bool {
	return IsServerFault(code) && slices.Contains([]string{"08", "25", "40", "57"}, code[:2])
}

// IsServerFault reports whether a SQLSTATE can be the fault of the server or the connection, whatever the statement.
func IsServerFault(code string) bool {
	const configurationLimit, canceled = "53400", "57014" // which one statement can bring upon itself
	if code == protocolViolation || code == configurationLimit || code == canceled {
		return false
	}
	return code == ReadOnlyState || slices.Contains([]string{"08", "40", "53", "57", "58", "F0", "XX"}, code[:min(2, len(code))])
}

// explained is an error in the operator's words. It unwraps to the driver's
// error, and to the transport error that classifies it, if any.
type explained struct {
	text   string
	causes []error
}

func (e *explained) Error() string   { return e.text }
func (e *explained) Unwrap() []error { return e.causes }

// Problem returns an error that Transact passes on in the same words.
func Problem(format string, args ...any) error {
	return &explained{text: fmt.Sprintf(format, args...)}
}

// ProblemOf is Problem for an error that unwraps to a cause, such as transport.ErrRefused.
func ProblemOf(cause error, format string, args ...any) error {
	return &explained{text: fmt.Sprintf(format, args...), causes: []error{cause}}
}

// SQLState returns the code of the PostgreSQL error inside err, or "".
func SQLState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

// IsOutage reports whether an error is the whole database's, and not that of one table.
func IsOutage(err error) bool { return errors.Is(err, transport.ErrUnreachable) && !GaveUpWaiting(err) }

// GaveUpWaiting reports whether a statement ran into its time limit for a lock.
func GaveUpWaiting(err error) bool { return SQLState(err) == lockNotAvailable }

// Explain puts a driver's error in the operator's words.
func (db *DB) Explain(err error) error { return explain(db.Database(), err) }

// ExplainTable is Explain for a statement on a table that setup-transports makes.
func (db *DB) ExplainTable(table config.Table, err error) error {
	if code := SQLState(err); (code == undefinedTable || code == undefinedSchema) && !errors.As(err, new(*explained)) {
		return db.Missing(table)
	}
	return db.Explain(err)
}

func lacksSchema(err error) bool {
	return slices.Contains([]string{undefinedTable, undefinedSchema, undefinedColumn, insufficientPrivilege}, SQLState(err))
}

// ExplainSchema rewrites the error of a statement on the msgctl schema as transport.ErrNoFleet, if that schema
// is missing or out of date, or if a grant on it is missing. It leaves any other error as it is.
func (db *DB) ExplainSchema(err error) error {
	if !lacksSchema(err) {
		return err
	}
	if pgErr, _ := errors.AsType[*pgconn.PgError](err); pgErr.Code == insufficientPrivilege {
		return ProblemOf(transport.ErrNoFleet, "%s in %s: grant the role USAGE on the schema msgctl, "+
			"and the rights on its tables that docs/reference/database.md lists", pgErr.Message, db.Database())
	}
	return ProblemOf(transport.ErrNoFleet, "the msgctl schema in %s is missing or out of date: run msgctl setup-transports", db.Database())
}

// Missing returns the error for a table that setup-transports has yet to make.
func (db *DB) Missing(table config.Table) error {
	return Problem("table %q is missing in %s: run msgctl setup-transports", string(table), db.Database())
}

// explain rewrites a driver error as one line, without credentials or row data.
func explain(db config.Database, err error) error {
	if known := new(*explained); err == nil || errors.As(err, known) {
		return err
	}
	say := func(class error, format string, args ...any) error {
		causes := []error{err}
		if class != nil {
			causes = append(causes, class)
		}
		return &explained{text: fmt.Sprintf(format, args...), causes: causes}
	}
	pgErr, fromServer := errors.AsType[*pgconn.PgError](err)
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	if !fromServer {
		return say(transport.ErrUnreachable, "cannot reach PostgreSQL at %s (%s): check that it is running, and the address in %s",
			db.Host(), networkCause(err), db.Source)
	}
	switch code, class := pgErr.Code, pgErr.Code[:min(2, len(pgErr.Code))]; {
	case code == unknownDatabase:
		return say(nil, "database %q does not exist at %s: create it, or correct %s", db.Name(), db.Host(), db.Source)
	case connecting && code == protocolViolation && poolerIsBusy.MatchString(pgErr.Message):
		return say(transport.ErrUnreachable, "the pooler at %s takes no connection just now (%s): check its limits and its log, and try again",
			db.Host(), pgErr.Message)
	case class == "28" || connecting && (code == protocolViolation || code == insufficientPrivilege):
		return say(transport.ErrLogin, "%s refused the login (%s): check the user, password and database in %s",
			db.Host(), pgErr.Message, db.Source)
	case code == insufficientPrivilege:
		return say(nil, "%s in %s: grant the role what docs/reference/database.md lists", pgErr.Message, db)
	case code == undefinedColumn:
		return say(nil, "%s in %s: check table_name, and run msgctl setup-transports --check", pgErr.Message, db)
	case code == ReadOnlyState:
		return say(transport.ErrUnreachable, "%s is read-only: point %s at the primary", db, db.Source)
	case code == lockNotAvailable:
		return say(transport.ErrUnreachable,
			"gave up waiting for a lock in %s: find the session that holds it in pg_stat_activity, and try again", db)
	case IsServerFault(code) || slices.Contains(limitClasses, class):
		return say(transport.ErrUnreachable, "%s: %s (SQLSTATE %s): check the server's log, and try again", db, pgErr.Message, code)
	case code == untranslatable:
		return say(transport.ErrUnstorable, "%s: %s (SQLSTATE %s)", db, pgErr.Message, code)
	case slices.Contains(setupClasses, class):
		return say(nil, "%s: %s (SQLSTATE %s)", db, pgErr.Message, code)
	default:
		return say(transport.ErrRefused, "%s: %s (SQLSTATE %s)", db, pgErr.Message, code)
	}
}

func networkCause(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return "no answer in time"
	}
	// pgx lists one line for each address that it tried. The last that answered says the most.
	lines := strings.Split(err.Error(), "\n")
	answered := slices.DeleteFunc(slices.Clone(lines[1:]), func(line string) bool { return strings.Contains(line, "dial error") })
	if op, ok := errors.AsType[*net.OpError](err); ok && len(answered) == 0 {
		return op.Err.Error()
	} else if len(answered) > 0 {
		lines = answered
	}
	return strings.TrimSpace(lines[len(lines)-1])
}
