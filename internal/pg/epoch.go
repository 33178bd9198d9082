package pg

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
)

// FileSQL gives the file of a table, whose name is the value of an SQL expression. A rewrite, a truncate and a restore each change it.
func FileSQL(table string) string { return "pg_relation_filepath(to_regclass(" + table + "))" }

// EpochSQL gives the epoch of a table, which lasts while the server runs and the table keeps its file.
// Within an epoch no commit is undone, and a row's xmin changes only when somebody writes to the row.
func EpochSQL(table string) string {
	return "concat(date_part('epoch', pg_postmaster_start_time()), ' ', " + FileSQL(table) + ")"
}

// HasRestarted reports whether the server was started between two epochs.
func HasRestarted(before, after string) bool {
	start, _, _ := strings.Cut(before, " ")
	return !strings.HasPrefix(after, start+" ")
}

// A restore gives the schema another oid, and a copy of a template gives the database one.
const (
	placeSQL = `
SELECT concat(oid, ' ', to_regclass('msgctl.workers')::oid, ' '), date_part('epoch', pg_postmaster_start_time())::text
FROM pg_database WHERE datname = current_database()`
	timelineSQL = `SELECT concat(system_identifier, ' ', left(pg_walfile_name(pg_current_wal_lsn()), 8)) FROM pg_control_system()`
)

// Lineage names the history of commits that a database has. A restart keeps it, while a failover and a restore change it.
// On a server that does not tell its timeline, a restart changes it too.
func Lineage(ctx context.Context, tx pgx.Tx) (string, error) {
	var place, server string
	if err := tx.QueryRow(ctx, placeSQL).Scan(&place, &server); err != nil {
		return "", err
	}
	err := pgx.BeginFunc(ctx, tx, func(savepoint pgx.Tx) error { return savepoint.QueryRow(ctx, timelineSQL).Scan(&server) })
	if !tx.Conn().IsClosed() { // any error was a refusal
		err = nil
	}
	return place + server, err
}
