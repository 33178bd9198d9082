package cmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"msgctl/internal/browse"
	"msgctl/internal/config"
	"msgctl/internal/doctor"
	"msgctl/internal/failed"
	"msgctl/internal/stats"
)

// checkMessages is the check of doctor --messages.
func checkMessages(ctx context.Context, app *app) doctor.Result {
	cfg, result := app.config, doctor.Result{Check: "messages"}
	transports := cfg.Transports
	if cfg.App == nil {
		transports, result.Err = nil, cmp.Or(cfg.AskErr, errors.New("only the application can decode its messages: run msgctl setup-bridge"))
	} else if fallback, err := cfg.Transport(config.FallbackFailureQueue); err == nil && cfg.TakesFailures(fallback.Name) {
		transports = append([]*config.Transport{fallback}, transports...)
	}
	for _, t := range transports {
		switch {
		case t.InProcess():
		case t.Err != nil && !t.Unsupported:
			result.Err = cmp.Or(result.Err, t.Err)
		case t.Err != nil || !browse.CanSelect(cfg, t):
			app.notef("The messages of %q cannot be read without taking them, so they are not checked.", t.Name)
		default:
			findings, err := inspect(ctx, app, t)
			result.Findings, result.Err = append(result.Findings, findings...), cmp.Or(result.Err, err)
		}
	}
	for _, stray := range stats.Strays(ctx, cfg, app.set) {
		result.Findings = append(result.Findings, doctor.Finding{
			Problem: fmt.Sprintf("this release has no transport for the queue %q", stray.Name),
			Remedy:  "Keep its transport until it is empty, or give its messages to another with msgctl move.",
		})
	}
	return result
}

func inspect(ctx context.Context, app *app, t *config.Transport) (findings []doctor.Finding, err error) {
	selection, err := browse.Select(ctx, app.config, app.set, t, browse.Filter{})
	if err != nil {
		return nil, err
	}
	cursor := selection.Cursor()
	if app.wantsProgress() {
		bar := &progressBar{app: app, start: time.Now()}
		bar.total, _ = selection.Total(ctx) // reading will meet any error again
		cursor.Progress = bar.draw
		defer bar.erase()
	}
	unfit, err := failed.Inspect(ctx, cursor)
	for _, u := range unfit {
		which := fmt.Sprintf("%s of the class %s in %q (id %s)",
			messages(u.Count), clip(cmp.Or(u.Class, undecodableType), 200), t.Name, idsText(u.IDs, u.Count))
		finding := doctor.Finding{Problem: "this release has no handler for " + which, Remedy: "Keep their handler until they are gone."}
		if u.Error != "" {
			finding.Problem = fmt.Sprintf("this release cannot decode %s: %s", which, clip(u.Error, 300))
			finding.Remedy = "Keep the class as it was until they are gone, or remove them."
		}
		findings = append(findings, finding)
	}
	return findings, err
}
