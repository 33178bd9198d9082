package cmd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"msgctl/internal/config"
	"msgctl/internal/schema"
)

type setupOptions struct{ dryRun, check bool }

func newSetupCommand(app *app) *cobra.Command {
	var opts setupOptions
	cmd := &cobra.Command{
		Use:   "setup-transports [transport]",
		Short: "Create the tables that are missing",
		Long: `Create the queue tables, the inbox and msgctl's own schema, in one transaction for each database.
Tables that exist are left as they are, so it is safe to run at every deploy.`,
		Example: "  msgctl setup-transports\n  msgctl setup-transports --dry-run > messenger.sql",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			return runSetup(cmd.Context(), app, opts, names)
		},
	}
	cmd.Flags().BoolVar(&opts.dryRun, "dry-run", false, "print the whole SQL, and connect to nothing")
	cmd.Flags().BoolVar(&opts.check, "check", false, "change nothing, and exit 2 if something is missing")
	refuse(cmd.Flags(), "tune", "", notSupported)
	return cmd
}

func runSetup(ctx context.Context, app *app, opts setupOptions, names []string) error {
	if opts.dryRun && opts.check {
		return errors.New("--dry-run and --check exclude each other: pass one")
	}
	if err := app.load(nil); err != nil {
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
		if err != nil {
			return err
		}
		transports = append(transports, t)
	}
	plans, err := schema.Plans(app.config, transports)
	switch {
	case err != nil:
		return err
	case opts.dryRun:
		return printPlans(app, plans)
	case opts.check:
		return checkPlans(ctx, app, plans)
	}

	for _, plan := range plans {
		db, err := app.set.DB(plan.Connection)
		if err != nil {
			return err
		}
		first, err := plan.Apply(ctx, db)
		if err != nil {
			return err
		}
		if first {
			app.notef("Keep Doctrine's diff away from the inbox and the msgctl schema, in doctrine.yaml: dbal.schema_filter: '%s'", plan.Filter())
		}
	}
	if bare {
		return app.printf("The table %q was set up successfully.\n", config.DefaultTable)
	}
	for _, t := range transports {
		if t.InProcess() {
			app.notef("The %q transport does not support setup.", t.Name)
		} else if err := app.printf("The %q transport was set up successfully.\n", t.Name); err != nil {
			return err
		}
	}
	return nil
}

func printPlans(app *app, plans []*schema.Plan) error {
	var scripts []string
	for _, plan := range plans {
		sql, err := plan.SQL()
		if err != nil {
			return err
		}
		scripts = append(scripts, sql)
	}
	return app.printf("%s", strings.Join(scripts, "\n"))
}

func checkPlans(ctx context.Context, app *app, plans []*schema.Plan) error {
	var found []string
	for _, plan := range plans {
		db, err := app.set.DB(plan.Connection)
		if err != nil {
			return err
		}
		problems, err := plan.Check(ctx, db)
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
	_ = app.printf("%s\n", strings.Join(found, "\n")) // the status matters more
	return problemf("the schema is not up to date: run msgctl setup-transports")
}
