package fleet

import (
	"context"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/pg"
	"msgctl/migrations"
)

const schemaVersionSQL = `SELECT coalesce(max(version), 0) FROM msgctl.schema_version`

// tryFleetSQL touches no row, but meets every check of privileges that claims and heartbeats will.
const tryFleetSQL = `
INSERT INTO msgctl.claims SELECT * FROM msgctl.claims WHERE false; UPDATE msgctl.claims SET timeout = timeout WHERE false;
INSERT INTO msgctl.suspects SELECT * FROM msgctl.suspects WHERE false; UPDATE msgctl.suspects SET blamed = 0 WHERE false;
DELETE FROM msgctl.claims WHERE false; DELETE FROM msgctl.suspects WHERE false; DELETE FROM msgctl.workers WHERE false;
SELECT FROM msgctl.pauses WHERE false; UPDATE msgctl.workers SET rate = rate WHERE false;
INSERT INTO msgctl.workers SELECT * FROM msgctl.workers WHERE false`

// Check refuses a database in which a worker would have no crash recovery, and would hear of no pause or stop.
func Check(ctx context.Context, db *pg.DB) error {
	return db.Write(ctx, func(ctx context.Context, tx pgx.Tx) error {
		var version int
		if err := tx.QueryRow(ctx, schemaVersionSQL).Scan(&version); err != nil {
			return db.ExplainSchema(err)
		}
		if version < migrations.Latest() {
			return pg.Problem("the msgctl schema in %s is at version %d, and this msgctl needs %d: run msgctl setup-transports",
				db.Database(), version, migrations.Latest())
		}
		_, err := tx.Exec(ctx, tryFleetSQL)
		return db.ExplainSchema(err)
	})
}
