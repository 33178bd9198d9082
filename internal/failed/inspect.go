package failed

import (
	"cmp"
	"context"
	"slices"

	"msgctl/internal/browse"
	"msgctl/internal/config"
	"msgctl/internal/symfony"
)

// maxUnfit bounds the memory of Inspect.
const maxUnfit = 1000

// Unfit is the messages of one class that the application could not run.
type Unfit struct {
	Class string // empty if it is not known
	Error string // of the first that cannot be decoded; empty if they lack a handler
	Count int
	IDs   []string // the first few
}

// Inspect has the application decode the cursor's messages and look for their handlers. It runs none.
func Inspect(ctx context.Context, c *browse.Cursor) (found []*Unfit, err error) {
	err = c.Each(ctx, func(entries []*browse.Entry) error {
		var trials []symfony.Trial
		entries = slices.DeleteFunc(entries, func(e *browse.Entry) bool {
			trial, isApplications := trialOf(c.Config, e)
			if isApplications {
				trials = append(trials, trial)
			}
			return !isApplications
		})
		faults, err := c.Config.App.Try(trials)
		for _, fault := range faults {
			found = addUnfit(found, entries[fault.Index], fault)
		}
		return err
	})
	return found, err
}

// trialOf reports whether a message is for the application. One that has been set aside is known to be unfit.
func trialOf(cfg *config.Config, e *browse.Entry) (symfony.Trial, bool) {
	writer, receiver := writerOf(cfg, e), e.Queue.Settings
	if !e.Pending {
		receiver = cmp.Or(cfg.Configured(e.Failure.Transport), receiver)
	}
	trial := symfony.Trial{Message: symfony.Message{Encoded: e.WithDefaultType(writer.DefaultType), From: writer.Name}}
	switch {
	case !writer.InApp && e.Envelope != nil:
		trial.From, trial.Encoding = "", e.Envelope.Encoding()
	case !writer.InApp:
		return trial, false
	}
	if !cfg.IsRelayed(receiver) { // its target may well be another program's
		trial.ReceivedFrom = receiver.Name
	}
	return trial, !e.SetAside && !e.Oversized() && cfg.IsReadByApp(receiver)
}

func addUnfit(found []*Unfit, e *browse.Entry, fault symfony.Fault) []*Unfit {
	class := cmp.Or(fault.Class, e.Type)
	if len(found) >= maxUnfit {
		class = ""
	}
	i := slices.IndexFunc(found, func(u *Unfit) bool { return u.Class == class && (u.Error == "") == (fault.Error == "") })
	if i < 0 {
		i, found = len(found), append(found, &Unfit{Class: class, Error: fault.Error})
	}
	found[i].Count++
	if len(found[i].IDs) < maxIDs {
		found[i].IDs = append(found[i].IDs, e.ID)
	}
	return found
}
