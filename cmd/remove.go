package cmd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"msgctl/internal/browse"
	"msgctl/internal/config"
	"msgctl/internal/failed"
)

// removeOptions are the flags of remove and failed:remove.
type removeOptions struct {
	changeOptions
	showMessages bool
	export       string
}

func (o *removeOptions) addRemoveFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&o.showMessages, "show-messages", false, "show each message in full")
	flags.StringVar(&o.export, "export", "", "first save them to this new `file`, for msgctl import")
}

func newRemoveCommand(app *app) *cobra.Command {
	var opts removeOptions
	cmd := &cobra.Command{
		Use:     "remove transport [id...]",
		Short:   "Delete pending messages for good",
		Long:    "Delete pending messages of a doctrine:// transport for good. Those that a worker holds stay.",
		Example: "  msgctl remove low 42 43\n  msgctl remove low --where tenant=acme --export acme.jsonl",
		RunE:    func(cmd *cobra.Command, args []string) error { return runRemove(cmd.Context(), app, opts, args) },
	}
	opts.addPendingFlags(cmd.Flags())
	opts.addOwnFlags(cmd.Flags())
	opts.addRemoveFlags(cmd.Flags())
	return cmd
}

func runRemove(ctx context.Context, app *app, opts removeOptions, args []string) error {
	if len(args) == 0 {
		return errNoTransport
	} else if err := opts.checkSelected(args[1:]); err != nil {
		return err
	} else if err := opts.load(app, toWrite, args[1:], nil); err != nil {
		return err
	}
	t, err := app.storedQueue(ctx, args[0])
	if err != nil {
		return err
	} else if app.config.TakesFailures(t.Name) {
		return fmt.Errorf("%q is a failure transport: use msgctl failed:remove", t.Name)
	}
	return opts.remove(ctx, app, t)
}

func (o *removeOptions) checkSelected(ids []string) error {
	if len(ids) == 0 && !o.all && !o.filter.Narrows() {
		return errors.New("nothing is selected: pass ids, a filter or --all")
	} else if _, err := os.Lstat(o.export); err == nil {
		return fmt.Errorf("%s exists, and may be the only copy of other messages: give --export a new file", o.export)
	}
	return nil
}

func (o *removeOptions) remove(ctx context.Context, app *app, t *config.Transport) error {
	cursor, err := o.begin(ctx, app, t, "Delete for good")
	if err != nil {
		return err
	}
	var file *os.File
	if o.export != "" && !o.dryRun {
		file, err = createExport(o.export)
		if err != nil {
			return fmt.Errorf("%w (nothing was removed)", err)
		}
		defer func() { _ = file.Close() }() // each page has been flushed to disk
	}
	report, ids := o.newReport(app), o.filter.IDs
	if report.Done == nil && (o.showMessages || len(ids) > 0) {
		report.Done = func(e *browse.Entry) {
			if o.showMessages || len(ids) == 1 {
				_ = showEntry(app, e)
			}
			if len(ids) > 0 && !o.dryRun {
				_ = app.printf("Message with id %s removed.\n", e.ID)
			}
		}
	}
	err = failed.Remove(ctx, cursor, file, o.dryRun, report)
	if info, statErr := file.Stat(); statErr == nil && info.Size() == 0 {
		_ = os.Remove(o.export) // so that the command can be run again
	}
	if report.LockErr != nil {
		app.warn(fmt.Sprintf("the application may still hold the deduplication lock of a removed message, until it expires: %v", report.LockErr))
	}
	return o.finish(ctx, app, cursor, report, "removed", err)
}

// createExport makes a file that only its owner can read. It syncs the directory, so that the file is still there after a crash.
func createExport(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	return file, errors.Join(dir.Sync(), dir.Close())
}
