package schema

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/config"
	"msgctl/internal/pg"
	"msgctl/internal/transport/postgres"
	"msgctl/migrations"
)

// beginSetupSQL makes setups take turns under an advisory lock, whose key is "msgctl" in ASCII. After that,
// a setup waits only briefly for a table lock, since producers would queue up behind it.
const beginSetupSQL = `BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = 0; SELECT pg_advisory_xact_lock(x'6d736763746c'::bigint);
SET LOCAL lock_timeout = '2s'; SET LOCAL idle_in_transaction_session_timeout = '15s'`

const hasVersionSQL = `SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'msgctl' AND tablename = 'schema_version')`

const versionSQL = `SELECT coalesce(max(version), $1) FROM msgctl.schema_version`

// lostRaceCodes mean that Symfony's auto_setup made the same object at the same moment,
// or that a migration was in a deadlock with a running worker.
var lostRaceCodes = []string{"23505", "42P06", "42P07", "42710", "40P01"}

// Apply brings a database up to the plan, in one transaction. It reports
// whether this was msgctl's first setup there.
func (p *Plan) Apply(ctx context.Context, db *pg.DB) (first bool, err error) {
	for range 10 {
		err = db.Transact(ctx, beginSetupSQL, func(tx pgx.Tx) error {
			version, err := readVersion(ctx, tx)
			if err != nil {
				return err
			}
			first = version == noVersion
			return p.apply(ctx, tx, version)
		})
		if !slices.Contains(lostRaceCodes, pg.SQLState(err)) {
			break
		}
	}
	return first, err
}

func (p *Plan) apply(ctx context.Context, tx pgx.Tx, version int) error {
	for _, t := range p.tables {
		_, misfit, err := t.inspect(ctx, tx)
		if err != nil {
			return err
		}
		if misfit != "" {
			return pg.Problem("%s", misfit)
		}
	}
	return p.run(&driver{version: version, exec: func(sql string) error {
		_, err := tx.Exec(ctx, sql)
		return err
	}})
}

// Check lists how a database falls short of the plan, and writes nothing.
func (p *Plan) Check(ctx context.Context, db *pg.DB) (problems []string, err error) {
	err = db.Transact(ctx, "BEGIN READ ONLY", func(tx pgx.Tx) error {
		version, err := readVersion(ctx, tx)
		switch {
		case err != nil:
			return err
		case version == noVersion:
			problems = append(problems, "the msgctl schema is missing")
		case version < migrations.Latest():
			problems = append(problems, fmt.Sprintf("the msgctl schema is at version %d of %d", version, migrations.Latest()))
		default:
			problem, err := p.checkRoutes(ctx, tx)
			problems = append(problems, problem)
			if err != nil {
				return err
			}
		}
		for _, t := range p.tables {
			missing, misfit, err := t.inspect(ctx, tx)
			if err != nil {
				return err
			}
			problems = append(problems, missing, misfit)
		}
		return nil
	})
	return slices.DeleteFunc(problems, func(s string) bool { return s == "" }), err
}

func readVersion(ctx context.Context, tx pgx.Tx) (int, error) {
	version, exists := noVersion, false
	if err := tx.QueryRow(ctx, hasVersionSQL).Scan(&exists); err != nil || !exists {
		return version, err
	}
	err := tx.QueryRow(ctx, versionSQL, noVersion).Scan(&version)
	return version, err
}

// inspect says what setup would add, and what makes the table one that it cannot adopt.
func (t *table) inspect(ctx context.Context, tx pgx.Tx) (missing, misfit string, err error) {
	shape, err := postgres.ReadShape(ctx, tx, config.Table(t.Name))
	if err != nil {
		return "", "", err
	} else if shape == nil {
		return fmt.Sprintf("table %q is missing", t.Name), "", nil
	}
	if err := t.check(shape); err != nil {
		return "", err.Error(), nil
	}
	if t.Trigger && !shape.HasTrigger {
		missing = fmt.Sprintf("table %q has no notify_trigger", t.Name)
	}
	return missing, "", nil
}
