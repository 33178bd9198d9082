// Package failed changes failed or pending messages: it retries, moves, removes and imports them.
//
// It claims nothing that it does not handle: a row is changed only if it is
// still the version that was read, so one that a worker holds is left alone.
package failed

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"msgctl/internal/browse"
	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/transport"
)

// RetryOptions says where Retry puts messages.
type RetryOptions struct {
	To     *config.Transport // nil for where each one failed
	DryRun bool
	// Spread delays the messages evenly over so long.
	Spread time.Duration
	Fields []browse.Field // changes to their payloads
}

// target is a transport that messages go back to, or why they cannot.
type target struct {
	settings *config.Transport
	sender   transport.Sender
	err      error
}

// way is what decides a message's target.
type way struct {
	origin envelope.Origin // zero if the operator has named the target
	// returns is set if it goes back to the transport that it failed on. Only another transport has to be durable.
	returns bool
}

type retrier struct {
	*browse.Cursor
	RetryOptions
	report  *Report
	targets map[way]*target
	// prepare returns a message as its target should get it.
	prepare func(*browse.Entry, *target) (transport.Outgoing, error)
}

// Retry puts the cursor's messages back in a queue with fresh retries, for the workers to take. If the process is killed at any point,
// each message is either in the failure transport or in its target. It may be in both if the two are not in one database.
func Retry(ctx context.Context, c *browse.Cursor, opts RetryOptions, report *Report) error {
	r := &retrier{Cursor: c, RetryOptions: opts, report: report, targets: map[way]*target{}}
	counter, done := c.Cursor(), 0
	if opts.Spread > 0 {
		if err := counter.Each(ctx, func([]*browse.Entry) error { return nil }); err != nil {
			return err
		}
	}
	r.prepare = func(e *browse.Entry, to *target) (next transport.Outgoing, err error) {
		next.Hints = hintsFor(e, to)
		next.Delay = time.Duration(float64(opts.Spread) * min(1, float64(done)/float64(max(counter.Count(), 1)))).Truncate(time.Second)
		next.Encoded, err = r.requeued(e, to)
		if err == nil && to.settings.HoldsKeys() {
			next.Encoded = next.MarkReturned()
		}
		done++
		return next, err
	}
	return r.run(ctx)
}

// checkNamedTarget refuses a target that the operator has named, before any message has moved.
func (r *retrier) checkNamedTarget(ctx context.Context) error {
	if err := r.target(ctx, way{returns: true}).err; err != nil {
		return err
	}
	notDurable := r.target(ctx, way{}).err
	if notDurable == nil {
		return nil
	}
	return r.Selection.Cursor().Each(ctx, func(entries []*browse.Entry) error {
		if slices.ContainsFunc(entries, func(e *browse.Entry) bool { return !r.wayOf(e).returns }) {
			return notDurable
		}
		return nil
	})
}

func (r *retrier) wayOf(e *browse.Entry) way {
	if r.To == nil {
		return way{origin: e.Failure.Origin, returns: true}
	}
	inPlace := r.Config.SameTable(e.Queue.Settings, r.To)
	return way{returns: inPlace || !e.Pending && e.Failure.Transport == r.To.Name}
}

func (r *retrier) run(ctx context.Context) error {
	if r.To != nil {
		if err := r.checkNamedTarget(ctx); err != nil {
			return err
		}
	}
	return r.Each(ctx, func(entries []*browse.Entry) error {
		// An interrupt does not cancel the page that is being written, so that the reported count is right.
		return r.page(context.WithoutCancel(ctx), r.report.unclaimed(entries))
	})
}

func (r *retrier) page(ctx context.Context, entries []*browse.Entry) error {
	var moved []*browse.Entry
	var targets []*target
	var settlements []*transport.Settlement
	for _, e := range entries {
		to := r.target(ctx, r.wayOf(e))
		if next, err := r.prepare(e, to); err != nil {
			r.report.Stay(e, err.Error())
		} else {
			moved, targets = append(moved, e), append(targets, to)
			settlements = append(settlements, &transport.Settlement{Message: e.Message, To: to.sender, Next: next})
		}
	}
	if r.DryRun || len(moved) == 0 {
		r.report.written(moved, nil)
		return nil
	}
	var outage error
	var written []*browse.Entry
	var lost []*transport.Message
	for i, result := range transport.Settle(ctx, moved[0].Queue, settlements) {
		e := moved[i]
		switch {
		case result.Status == transport.Lost:
			written, lost = append(written, e), append(lost, e.Message)
		case result.Status == transport.Done || result.Status == transport.Gone:
			written = append(written, e)
		case !result.ByTarget():
			outage = result.Err
		case result.Status == transport.NotYet:
			targets[i].err = result.Err
			fallthrough
		default:
			r.report.Stay(e, result.Err.Error())
		}
	}
	r.report.written(written, lost)
	return outage
}

// hintsFor returns the hints for a target on a broker. A message that returns to the transport where it failed gets the
// hints that were noted then, so that it reaches the same queue. Any other message gets the hints in its stamps.
func hintsFor(e *browse.Entry, to *target) (hints *envelope.Hints) {
	switch {
	case to.err != nil || to.settings.Broker == nil:
		return nil
	case to.settings.Name == e.Failure.Transport:
		hints = e.NotedHints()
	case e.Envelope != nil:
		hints, _ = e.Envelope.SenderHints() // the operator has chosen where it goes
	}
	hints = cmp.Or(hints, &envelope.Hints{})
	hints.Deduplication = rand.Text() // or a broker that has seen it lately would drop it
	return hints
}

func (r *retrier) target(ctx context.Context, w way) *target {
	t := r.targets[w]
	if t != nil {
		return t
	}
	t = &target{}
	r.targets[w] = t
	t.settings, t.err = r.locate(w.origin)
	switch {
	case t.err != nil:
	case w.returns:
		t.sender, t.err = r.Set.Open(t.settings)
	default:
		t.sender, t.err = r.Set.Keeper(t.settings)
	}
	if t.err == nil && !r.DryRun {
		t.err = t.sender.CheckSend(ctx)
	}
	return t
}

// locate returns the transport that a message goes to. It never guesses a queue from a transport's name, because the two names may differ.
func (r *retrier) locate(origin envelope.Origin) (*config.Transport, error) {
	switch configured := r.Config.Configured(origin.Transport); {
	case r.To != nil && strings.HasSuffix(r.To.Name, config.UndecodableSuffix):
		return nil, fmt.Errorf("no worker reads %q: pass --to with another transport", r.To.Name)
	case r.To != nil:
		return r.To, nil
	case configured != nil && !configured.InProcess():
		return configured, nil
	case origin.DSN != "":
		return r.Config.TransportAt(origin.DSN)
	case origin.Transport == "":
		return nil, errors.New("it does not say where it failed: pass --to")
	default:
		return nil, fmt.Errorf("it failed on transport %.200q, whose queue is not known: pass --to, or configure that transport",
			origin.Transport)
	}
}
