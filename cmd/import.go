package cmd

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"msgctl/internal/failed"
)

func newImportCommand(app *app) *cobra.Command {
	var force, dryRun bool
	cmd := &cobra.Command{
		Use:   "import",
		Short: "Put exported messages back",
		Long: "Read the lines of an export from stdin, " +
			"and write each message straight to its transport's table. It takes all of them or none.",
		Example: "  msgctl import --dry-run < low.jsonl\n  msgctl import --force < low.jsonl",
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) > 0 || term.IsTerminal(int(app.stdin.Fd())):
				return errors.New("import reads stdin: write it as in msgctl import --force < FILE")
			case !force && !dryRun:
				return errors.New("import cannot ask, since it reads stdin: pass --force, or --dry-run to check the input")
			}
			return runImport(cmd.Context(), app, dryRun)
		},
	}
	cmd.Flags().BoolVar(&force, "force", false, "write them")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "check the input, and change nothing")
	return cmd
}

func runImport(ctx context.Context, app *app, dryRun bool) error {
	if err := app.load(toWrite, nil); err != nil {
		return err
	}
	importer, bar := &failed.Importer{Config: app.config, Set: app.set, DryRun: dryRun}, &progressBar{app: app, start: time.Now()}
	if info, err := app.stdin.Stat(); err == nil && app.wantsProgress() {
		importer.Progress = func(read int64) {
			if offset, _ := app.stdin.Seek(0, io.SeekCurrent); offset > 0 { // a pipe does not tell how much is to come
				bar.total = int64(float64(read) * float64(info.Size()) / float64(offset))
			}
			bar.draw(read)
		}
	}
	// A read of stdin cannot be interrupted, so stdin is copied into a pipe that is closed when ctx ends.
	input, feed := io.Pipe()
	defer context.AfterFunc(ctx, func() { _ = feed.CloseWithError(ctx.Err()) })()
	go func() {
		_, err := io.Copy(feed, app.stdin)
		_ = feed.CloseWithError(err)
	}()
	count, err := importer.Run(ctx, input)
	bar.erase()
	if err != nil {
		return err
	} else if dryRun {
		return app.printf("%s would be imported.\n", messages(count))
	}
	app.donef("Imported %s.", messages(count))
	return nil
}
