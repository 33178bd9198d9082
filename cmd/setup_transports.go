package cmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"msgctl/internal/config"
	"msgctl/internal/schema"
	"msgctl/internal/transport"
)

type setupOptions struct{ dryRun, check, tune bool }

func newSetupCommand(app *app) *cobra.Command {
	var opts setupOptions
	cmd := &cobra.Command{
		Use:   "setup-transports [transport]",
		Short: "Create the tables, queues and streams that are missing",
		Long: `Create the queue tables, the inbox and msgctl's own schema, in one transaction for each database, and then what the brokers need.
What exists is left as it is, so it is safe to run at every deploy.`,
		Example: "  msgctl setup-transports\n  msgctl setup-transports --dry-run > messenger.sql",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			return runSetup(cmd.Context(), app, opts, names)
		},
	}
	cmd.Flags().BoolVar(&opts.dryRun, "dry-run", false, "print the whole SQL, and connect to nothing")
	cmd.Flags().BoolVar(&opts.check, "check", false, "change nothing, and exit 2 if something is missing")
	cmd.Flags().BoolVar(&opts.tune, "tune", false, "also add the claim index, without blocking, and set autovacuum for a queue")
	return cmd
}

func runSetup(ctx context.Context, app *app, opts setupOptions, names []string) error {
	if opts.dryRun && opts.check {
		return errors.New("--dry-run and --check exclude each other: pass one")
	}
	if err := app.load(toSetUp, nil); err != nil {
		return err
	}
	bare := len(names) == 0 && len(app.config.Transports) == 0
	if bare {
		names = []string{app.config.FailureTransport}
	} else if len(names) == 0 {
		names = app.config.Names()
	}
	var transports []*config.Transport
	for _, name := range names {
		t, err := app.config.Transport(name)
		if t != nil && !t.IsSchedule() && app.config.Console != nil && app.config.LacksDriver(t) {
			app.notef("The %q transport is Symfony's to set up, with messenger:setup-transports.", name)
			continue
		} else if err != nil {
			return err
		}
		transports = append(transports, t)
	}
	plans, err := schema.Plans(app.config, transports)
	if err != nil {
		return err
	}
	if opts.tune && !opts.check && !app.config.SymfonyVersion.AtLeast(7, 4) {
		app.warn("before Symfony 7.4, Doctrine's diff and messenger:setup-transports may drop the claim index: " +
			"take that out of the migration, and run only msgctl's setup")
	}
	switch {
	case opts.dryRun:
		return printPlans(ctx, app, plans, transports, opts.tune)
	case opts.check:
		return checkPlans(ctx, app, plans, transports, opts.tune)
	}

	if err := applyPlans(ctx, app, plans, opts.tune); err != nil {
		return err
	}
	if bare {
		app.donef("The table %q was set up successfully.", config.DefaultTable)
		return nil
	}
	for _, t := range transports {
		if t.Broker != nil {
			b, err := app.set.Broker(t)
			if err == nil {
				err = b.Setup(ctx)
			}
			if err != nil {
				return fmt.Errorf("set up transport %q: %w (the tables have been set up)", t.Name, err)
			}
		}
		if t.InProcess() {
			app.notef("The %q transport does not support setup.", t.Name)
		} else {
			app.donef("The %q transport was set up successfully.", t.Name)
		}
	}
	return nil
}

// applyPlans sets up each database. Its error says which have been set up before it.
func applyPlans(ctx context.Context, app *app, plans []*schema.Plan, tune bool) (err error) {
	var done []string
	defer func() {
		if err != nil && len(done) > 0 {
			err = fmt.Errorf("%w (the tables in %s have been set up)", err, strings.Join(done, " and "))
		}
	}()
	for _, plan := range plans {
		db, err := app.set.DB(plan.Connection)
		if err != nil {
			return err
		}
		first, err := plan.Apply(ctx, db)
		if err != nil {
			return err
		}
		done = append(done, db.Database().String())
		if first && app.config.Console == nil {
			app.notef("Keep Doctrine's diff away from the inbox and the msgctl schema, in doctrine.yaml: dbal.schema_filter: '%s'", plan.Filter())
		}
		if !tune {
			continue
		}
		if err := plan.Tune(ctx, db); err != nil {
			return err
		}
	}
	return nil
}

func printPlans(ctx context.Context, app *app, plans []*schema.Plan, transports []*config.Transport, tune bool) error {
	for _, t := range transports {
		if t.Broker != nil {
			app.notef("The %q transport is on a broker, which SQL cannot set up: run msgctl setup-transports for it.", t.Name)
		}
	}
	var scripts []string
	for _, plan := range plans {
		sql, err := plan.SQL()
		if err != nil {
			return err
		}
		if statements, _ := plan.TuningSQL(ctx, nil); tune && len(statements) > 0 {
			sql += "\n-- These cannot run inside a transaction.\n" + strings.Join(statements, ";\n") + ";\n"
		}
		scripts = append(scripts, sql)
	}
	return app.printf("%s", strings.Join(scripts, "\n"))
}

func checkPlans(ctx context.Context, app *app, plans []*schema.Plan, transports []*config.Transport, tune bool) error {
	var found []string
	for _, t := range transports {
		if t.Broker == nil {
			continue
		}
		b, err := app.set.Broker(t)
		if err != nil {
			return err
		}
		if err := cmp.Or(b.CheckSend(ctx), b.CheckReceive(ctx)); errors.Is(err, transport.ErrUnreachable) {
			return err
		} else if err != nil {
			found = append(found, printable(err.Error()))
		}
	}
	for _, plan := range plans {
		db, err := app.set.DB(plan.Connection)
		if err != nil {
			return err
		}
		problems, err := plan.Check(ctx, db)
		if err == nil && tune {
			var statements []string
			statements, err = plan.TuningSQL(ctx, db)
			for _, statement := range statements {
				problems = append(problems, "--tune would "+statement)
			}
		}
		if err != nil {
			return err
		}
		for _, text := range problems {
			found = append(found, printable(fmt.Sprintf("%s: %s", db.Database(), text)))
		}
	}
	if len(found) == 0 {
		return app.printf("The schema is up to date.\n")
	}
	_ = app.printf("%s\n", strings.Join(found, "\n")) // a failed write must not change the exit status
	return problemf("the schema is not up to date: run msgctl setup-transports")
}
