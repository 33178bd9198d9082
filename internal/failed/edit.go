package failed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"msgctl/internal/browse"
	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/symfony"
	"msgctl/internal/transport"
)

// Changes are what Edit does to each message.
type Changes struct {
	Due    *time.Duration // from now; nil to leave it
	Fields []browse.Field
}

// Edit changes the cursor's messages in their queue, a page in each transaction.
func Edit(ctx context.Context, c *browse.Cursor, changes Changes, dryRun bool, report *Report) error {
	return c.Each(ctx, func(entries []*browse.Entry) error {
		var edited []*browse.Entry
		var settlements []*transport.Settlement
		for _, e := range report.unclaimed(entries) {
			settlement, err := changes.apply(c.Config, e)
			switch {
			case errors.Is(err, symfony.ErrNoAnswer):
				return err
			case err != nil:
				report.Stay(e, err.Error())
			default:
				edited, settlements = append(edited, e), append(settlements, settlement)
			}
		}
		if dryRun || len(edited) == 0 {
			report.written(edited, nil)
			return nil
		}
		// An interrupt does not cancel the page that is being written, so that the reported count is right.
		ctx := context.WithoutCancel(ctx)
		done, err := report.settle(ctx, edited, settlements)
		if changes.Due != nil && c.Transport.Indexed() {
			err = cmp.Or(err, reschedule(ctx, c, done, *changes.Due))
		}
		return err
	})
}

func (c Changes) apply(cfg *config.Config, e *browse.Entry) (_ *transport.Settlement, err error) {
	next, key := transport.Outgoing{Encoded: e.Encoded}, e.Key()
	switch isDue := e.Waited >= 0; {
	case c.Due == nil || *c.Due == 0 && isDue: // it keeps its place in the queue, and its age
		_, next.At, _ = e.Times()
	case isDue && e.Queue.Settings.Ordered:
		return nil, errors.New("it has its place in the order of its key, where it cannot be put off: pause the transport instead")
	default:
		next.Delay = *c.Due
	}
	if len(c.Fields) > 0 {
		next.Encoded, err = withFields(cfg, e, c.Fields)
	}
	// The index of keys goes by a row's id, so a message with another key has to be another row.
	if e.Key() != key {
		return &transport.Settlement{Message: e.Message, Delete: true, FollowUps: transport.AddOutbound(nil, e.Queue.Browser, next)}, err
	}
	return &transport.Settlement{Message: e.Message, To: e.Queue.Browser, Next: next}, err
}

func withFields(cfg *config.Config, e *browse.Entry, fields []browse.Field) (next envelope.Encoded, err error) {
	own := e.Queue.Settings
	if e.SetAside {
		return next, errors.New("it has been set aside, and stays as it was found: use msgctl failed:retry --set")
	}
	err = checkSettable(e, writerOf(cfg, e))
	if err == nil {
		err = e.Envelope.Verify(own.Signing)
	}
	if err == nil {
		err = setFields(e, fields)
	}
	if err == nil {
		next, err = e.Envelope.Encode(own.Signing)
	}
	if err != nil {
		return next, err
	}
	return next, checkDecodes(cfg, next, writerOf(cfg, e))
}

// checkSettable reports why no field can be set in a message that a transport is to read.
func checkSettable(e *browse.Entry, reader *config.Transport) error {
	const withoutSet = "leave --set out, or dispatch it again from the application"
	switch {
	case e.Envelope == nil:
		return errors.New("it cannot be decoded, so no field can be set: " + withoutSet)
	case e.Queue.Settings.Opaque || reader.Opaque:
		return errors.New("only the application can read it, so no field can be set: " + withoutSet)
	default:
		return nil
	}
}

func setFields(e *browse.Entry, fields []browse.Field) error {
	for _, field := range fields {
		if err := e.Envelope.SetField(field.Path, field.Value); err != nil {
			return err
		}
	}
	return nil
}

// checkDecodes has the application try a changed message, if it is the one to read it.
func checkDecodes(cfg *config.Config, changed envelope.Encoded, reader *config.Transport) error {
	if !cfg.IsReadByApp(reader) {
		return nil
	}
	if err := cfg.App.Decode(symfony.Message{Encoded: changed, From: reader.Name}); err != nil {
		return fmt.Errorf("the application could not decode it with that change (%w): give another value", err)
	}
	return nil
}

func reschedule(ctx context.Context, c *browse.Cursor, entries []*browse.Entry, delay time.Duration) error {
	keyed, err := c.Set.Keyed(c.Transport, nil)
	if err != nil {
		return err
	}
	messages := make([]*transport.Message, len(entries))
	for i, e := range entries {
		messages[i] = e.Message
	}
	return keyed.Reschedule(ctx, messages, delay)
}

// settle writes a page, and returns the entries that it has changed.
func (r *Report) settle(ctx context.Context, entries []*browse.Entry, all []*transport.Settlement) (done []*browse.Entry, outage error) {
	for i, result := range transport.Settle(ctx, entries[0].Queue.Browser, all) {
		e := entries[i]
		switch result.Status {
		case transport.Done, transport.Gone:
			done = append(done, e)
		case transport.Lost:
			r.Stay(e, changedReason)
		case transport.Refused:
			r.Stay(e, result.Err.Error())
		default:
			outage = result.Err
		}
	}
	r.written(done, nil)
	return done, outage
}
