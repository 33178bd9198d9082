package pg

import (
	"context"

	"msgctl/internal/transport"
)

// probeSQL is given too little memory for its rows, so the server has to write a temporary file. That fails if its disk is full.
const probeSQL = `
SELECT current_setting('transaction_read_only')::bool FROM set_config('work_mem', '64kB', true) little,
  LATERAL (SELECT count(*) FROM generate_series(length(little), 20000)) spilled WHERE spilled.count > 0`

// Probe returns an error if the server is unwell: it does not answer, or it is starting, stopping, full or read-only.
// It asks on a new connection, since a broken one says nothing about the server.
func (db *DB) Probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	conn, err := db.Connect(ctx)
	if err != nil {
		return db.Explain(err)
	}
	defer Disconnect(conn)
	var readOnly bool
	err = conn.QueryRow(ctx, probeSQL).Scan(&readOnly)
	switch state := SQLState(err); {
	case readOnly:
		return ProblemOf(transport.ErrUnreachable, "%s is read-only: point %s at the primary", db.Database(), db.Database().Source)
	case state != "" && !IsServerFault(state): // it has answered, as by naming a limit of our role
		return nil
	default:
		return db.Explain(err)
	}
}
