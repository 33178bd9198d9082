package cmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"msgctl/internal/browse"
	"msgctl/internal/config"
	"msgctl/internal/failed"
)

// selectOptions are the flags by which the failed:* commands choose messages.
type selectOptions struct {
	transport string
	all       bool
	filter    browse.Filter
	format    string
}

// addPendingFlags declares the flags that apply to any message, whether or not it has failed.
func (o *selectOptions) addPendingFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&o.all, "all", false, "every message")
	flags.StringVar(&o.filter.Class, "class-filter", "", "only messages of exactly this `class`")
	flags.Var((*fieldsValue)(&o.filter.Where), "where", "only messages whose payload has this; it can be repeated")
	flags.Var(count(&o.filter.Limit), "limit", "at most so many of the messages that match")
	flags.Var(formatOf(&o.format), "format", "how to print; json gives one record a line")
}

func (o *selectOptions) addFlags(flags *pflag.FlagSet) {
	o.addPendingFlags(flags)
	flags.StringVar(&o.transport, "transport", "", "the failure transport, if not the default one")
	o.addFailureFlags(flags)
}

func (o *selectOptions) addFailureFlags(flags *pflag.FlagSet) {
	flags.StringVar(&o.filter.Cause, "cause-filter", "", "only messages whose error or any of its causes contains this `text`")
	flags.StringVar(&o.filter.Error, "error-filter", "", "only messages whose error contains this `text`")
	flags.StringVar(&o.filter.OriginalTransport, "original-transport", "", "only messages that failed on this `transport`")
	flags.Var((*timeValue)(&o.filter.After), "failed-after", `only messages that failed at or after this time, such as "-1 hour"`)
	flags.Var((*timeValue)(&o.filter.Before), "failed-before", "only messages that failed at or before this time")
}

// load checks the selection and loads the settings. It connects to nothing.
func (o *selectOptions) load(app *app, p purpose, ids []string, handler *config.Handler) error {
	if err := cmp.Or(app.refuseEmpty("class-filter", "error-filter", "cause-filter", "original-transport", "to", "export"),
		fieldsValue(o.filter.Where).refuseEmpty()); err != nil {
		return err
	}
	o.filter.IDs = ids
	if len(ids) > 0 && (o.all || o.filter.Narrows()) {
		return errors.New("ids cannot be combined with --all or a filter: pass one or the other")
	}
	return app.load(p, handler)
}

// resolve calls load, and then returns the failure transport that the command works on.
func (o *selectOptions) resolve(app *app, p purpose, ids []string, handler *config.Handler) (*config.Transport, error) {
	if err := o.load(app, p, ids, handler); err != nil {
		return nil, err
	}
	if len(app.config.Transports) == 0 { // any queue can be the one that holds failures
		app.config.FailureTransport = cmp.Or(o.transport, app.config.FailureTransport)
	}
	t, err := browse.FailureTransport(app.config, o.transport)
	if others := app.config.FailureTransports(); err == nil && o.transport == "" && len(others) > 1 {
		app.notef("Using the failure transport %q. Pass --transport for another: %s.", t.Name, strings.Join(others[1:], ", "))
	}
	return t, err
}

// changeOptions are the flags of the commands that change failed messages.
type changeOptions struct {
	selectOptions
	force, dryRun bool
	bar           *progressBar
}

func (o *changeOptions) addFlags(flags *pflag.FlagSet) {
	o.selectOptions.addFlags(flags)
	o.addOwnFlags(flags)
}

func (o *changeOptions) addOwnFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&o.force, "force", false, "do not ask first")
	flags.BoolVar(&o.dryRun, "dry-run", false, "say what would happen, and change nothing")
}

// begin selects the messages. Without --force or --dry-run, it asks for confirmation with a question that starts with verb.
func (o *changeOptions) begin(ctx context.Context, app *app, t *config.Transport, verb string) (*browse.Cursor, error) {
	ask := !o.force && !o.dryRun
	if err := app.canAsk(); ask && err != nil {
		return nil, err
	}
	selection, err := browse.Select(ctx, app.config, app.set, t, o.filter)
	if err == nil && !o.dryRun {
		err = selection.CheckWrite(ctx)
	}
	if err != nil {
		return nil, err
	}
	if ask {
		const previewSize = 10
		preview, counter := newListing(app, t), selection.Cursor()
		err := counter.Each(ctx, func(entries []*browse.Entry) error {
			addEntries(preview, entries[:min(len(entries), previewSize-len(preview.rows))])
			return nil
		})
		if err == nil && counter.Count() > 0 && o.format != jsonFormat {
			err = app.printTable(preview)
		}
		if err == nil && counter.Count() > 0 {
			err = app.confirm(ctx, fmt.Sprintf("%s %s of %q?", verb, messages(counter.Count()), t.Name))
		}
		if err != nil {
			return nil, err
		}
		selection.EndAt(counter)
	}
	cursor := selection.Cursor()
	if app.wantsProgress() && o.format != jsonFormat && len(o.filter.IDs) == 0 {
		o.bar = &progressBar{app: app, start: time.Now()}
		o.bar.total, err = selection.Total(ctx)
		cursor.Progress = o.bar.draw
	}
	return cursor, err
}

// newReport returns a report that, with --format json, prints each message that is done.
func (o *changeOptions) newReport(app *app) *failed.Report {
	report := &failed.Report{}
	if o.format == jsonFormat {
		// A failed write to stdout must not stop the work.
		report.Done = func(e *browse.Entry) { _ = app.printJSON(e.Record(), "") }
	}
	return report
}

// finish prints how many messages were done, and turns those that were not into the exit status.
func (o *changeOptions) finish(ctx context.Context, app *app, cursor *browse.Cursor, report *failed.Report, done string, err error) error {
	o.bar.erase()
	if err == nil {
		err = report.Review(ctx)
	}
	if report.Taken > 0 {
		app.notef("A worker or another command was quicker with %s.", messages(report.Taken))
	}
	verb := "were"
	if o.dryRun {
		verb = "would be"
	} else if report.DoneCount == 1 {
		verb = "was"
	}
	summary := fmt.Sprintf("%s %s %s.", messages(report.DoneCount), verb, done)
	switch {
	case err != nil && report.DoneCount == 0:
	case err == nil && cursor.Count() == 0 && o.filter.Narrows() && cursor.Gaps.Unjudged == 0:
		return noMatch(cursor, o.filter)
	case o.format != jsonFormat:
		app.donef("%s", summary)
	case err != nil:
		app.tell(errors.New(summary))
	default:
		app.notef("%s", summary)
	}
	if err != nil {
		return err
	}
	return leftOver(cursor, report)
}
