package consume

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"msgctl/internal/consume/outcome"
	"msgctl/internal/consume/plan"
	"msgctl/internal/transport"
)

// claimLost takes the place of the fate of a message that has passed to another worker.
const claimLost outcome.Fate = "claim_lost"

// Outcomes are the values of Observation.Outcome.
var Outcomes = []outcome.Fate{
	outcome.Handled, outcome.Forwarded, outcome.Duplicate, outcome.Retried, outcome.Failed, outcome.SetAside, outcome.Postponed, claimLost,
}

// Observation is what became of one message. A duration that is not known is 0.
type Observation struct {
	Transport, Type string
	Outcome         outcome.Fate
	Waited, Took    time.Duration
	Late            bool // it started after its transport's max_wait
}

// Summary counts what became of the messages.
type Summary map[outcome.Fate]int64

// reporter logs and counts what the worker does, and knows its health. Any goroutine may call it.
type reporter struct {
	log  *slog.Logger
	opts Options
	plan *plan.Plan
	name string // in the history
	figures
	down      health
	outages   outageLog
	handlers  runningJobs
	holds     holds
	unwritten map[transport.History]chan *transport.HistoryEntry
}

type figures struct {
	counts           map[outcome.Fate]*atomic.Int64
	processed, slots atomic.Int64
	running          atomic.Bool // the worker is taking messages
}

// health says which sources, which of their handlers and which targets are down, and whose breakers are open.
type health struct{ sources, handlers, breakers, targets []atomic.Bool }

// follow sets the reporter up for a plan.
func (r *reporter) follow(p *plan.Plan) {
	r.plan, r.name = p, workerName(r.opts.Member)
	r.counts = map[outcome.Fate]*atomic.Int64{}
	r.down.sources = make([]atomic.Bool, len(p.Sources))
	r.down.handlers = make([]atomic.Bool, len(p.Sources))
	r.down.breakers = make([]atomic.Bool, len(p.Sources))
	r.down.targets = make([]atomic.Bool, len(p.Destinations))
	r.handlers.since, r.unwritten = map[*job]time.Time{}, map[transport.History]chan *transport.HistoryEntry{}
	for _, s := range p.Sources {
		if history := s.Entries; history != nil && r.unwritten[history] == nil {
			r.unwritten[history] = make(chan *transport.HistoryEntry, maxUnwritten)
		}
	}
	for _, fate := range Outcomes {
		r.counts[fate] = new(atomic.Int64)
	}
	r.slots.Store(int64(r.opts.Concurrency.Min))
}

// Slots returns how many messages may be handled at once.
func (r *reporter) Slots() int { return int(r.slots.Load()) }

// Ready reports why the worker cannot do all its work just now.
func (r *reporter) Ready() error {
	if !r.running.Load() {
		return errors.New("starting or stopping")
	}
	for i, s := range r.plan.Sources {
		if r.down.sources[i].Load() {
			return fmt.Errorf("waiting for the transport %q", s.Name)
		}
		if r.down.handlers[i].Load() {
			return fmt.Errorf("waiting for the handler of transport %q to start", s.Name)
		}
	}
	for i, d := range r.plan.Destinations {
		if r.down.targets[i].Load() {
			return fmt.Errorf("waiting for the target %q", d.Name)
		}
	}
	return r.handlers.hung()
}

func (r *reporter) summary() Summary {
	sum := Summary{}
	for fate, n := range r.counts {
		sum[fate] = n.Load()
	}
	return sum
}

// settled counts and logs what has become of a job.
func (r *reporter) settled(j *job, status transport.Status) {
	o, fate := &j.outcome, j.outcome.Fate
	if r.opts.Settled != nil {
		r.opts.Settled(j.Message.Message, fate == outcome.Handled || fate == outcome.Duplicate || fate == outcome.Forwarded)
	}
	if fate == outcome.Released {
		return
	} else if status == transport.Lost {
		fate = claimLost
	}
	if j.Source.HoldsQueue() {
		r.holds.note(j, time.Now())
	}
	seen := Observation{Transport: j.Source.Name, Type: j.about.Type, Outcome: fate}
	if o.Fate != outcome.Postponed {
		seen.Waited, seen.Took = j.Waited, j.took
		seen.Late = r.noteLateness(j)
		r.processed.Add(1)
	}
	r.counts[fate].Add(1)
	if r.opts.Observe != nil {
		r.opts.Observe(seen)
	}
	if j.span != nil && fate == outcome.Forwarded {
		j.span.End(time.Now(), string(fate), o.Cause)
	} else if j.span != nil {
		j.span.End(j.startedAt.Add(j.took), string(fate), o.Cause)
	}
	if j.History != nil && j.Source.Broker != nil && fate != claimLost {
		e := j.History
		e.MessageID, e.Type = strings.Clone(e.MessageID), strings.Clone(e.Type) // or they would keep the whole message in memory
		select {
		case r.unwritten[j.Source.Entries] <- e:
		default:
			r.logOutage("the history is behind, so entries are dropped", j.Source.Name, "its database is too slow")
		}
	}
	r.logFate(j, fate)
}

// noteLateness allows for a second, since a table's times have no fractions.
func (r *reporter) noteLateness(j *job) bool {
	promised := j.Source.MaxWait
	if promised == 0 || r.opts.Once {
		return false
	}
	waited := j.Waited + j.startedAt.Sub(j.TakenAt)
	isLate := waited > promised+time.Second
	if isLate && r.outages.allows("late", j.Source.Name, time.Now()) {
		r.log.Warn("a message started late", "transport", j.Source.Name, "id", j.ID, "waited", waited.Truncate(time.Second), "max_wait", promised)
	}
	return isLate
}

func (r *reporter) noteBreaker(source int, open bool) {
	r.down.breakers[source].Store(open)
	name := r.plan.Sources[source].Name
	if open {
		r.log.Warn("the breaker is open: messages keep failing, so they are tried one at a time until one succeeds", "transport", name)
	} else {
		r.log.Info("the breaker is closed: a message has succeeded", "transport", name)
	}
}

func (r *reporter) logFate(j *job, fate outcome.Fate) {
	o, a := &j.outcome, &j.about
	log := func(level slog.Level, text string, more ...any) {
		fields := slices.Concat([]any{"transport", j.Source.Name, "id", j.ID}, more, []any{"message_id", outcome.Brief(a.MessageID)})
		if j.span != nil {
			fields = append(fields, "trace_id", j.span.TraceID())
		}
		r.log.Log(context.Background(), level, text, fields...)
	}
	cause := outcome.Brief(o.Cause.Message)
	switch {
	case fate == claimLost:
		log(slog.LevelWarn, "the claim was lost to another worker, so this outcome is dropped")
	case o.To == nil && (fate == outcome.Retried || fate == outcome.Failed):
		log(slog.LevelWarn, "failed, and the application has sent it elsewhere", "type", a.Type, "attempt", a.Attempt, "error", cause)
	case fate == outcome.Retried:
		log(slog.LevelWarn, "will retry", "type", a.Type, "attempt", a.Attempt, "delay", o.Next.Delay, "error", cause)
	case fate == outcome.Failed:
		log(slog.LevelError, "failed", "type", a.Type, "attempt", a.Attempt, "kept_in", o.To.Name, "error", cause)
	case fate == outcome.SetAside:
		log(slog.LevelError, "set aside", "kept_in", o.To.Name, "error", cause)
	case !r.log.Enabled(context.Background(), slog.LevelDebug):
	case fate == outcome.Postponed:
		log(slog.LevelDebug, "postponed", "type", a.Type, "delay", o.Next.Delay, "error", cause)
	case fate == outcome.Duplicate:
		log(slog.LevelDebug, "skipped a duplicate", "type", a.Type)
	case fate == outcome.Handled && r.opts.AppLogsOutcomes && j.Source.Route.Decodes:
	case fate == outcome.Handled:
		log(slog.LevelDebug, "handled", "type", a.Type, "attempt", a.Attempt, "duration", j.took)
	case fate == outcome.Forwarded:
		log(slog.LevelDebug, "forwarded", "type", a.Type, "to", o.To.Name)
	}
}

// sourceAnswered takes any error for an outage, since the worker has passed its checks.
func (r *reporter) sourceAnswered(ctx context.Context, source int, err error) {
	name := r.plan.Sources[source].Name
	if wasDown := r.down.sources[source].Swap(err != nil); err == nil && wasDown {
		r.log.Info("the transport works again", "transport", name)
	} else if err != nil && ctx.Err() == nil {
		r.logOutage("waiting for the transport", name, err.Error())
	}
}

func (r *reporter) targetAnswered(ctx context.Context, target int, err error) {
	r.down.targets[target].Store(err != nil)
	if err != nil && ctx.Err() == nil {
		r.logOutage("waiting for the target", r.plan.Destinations[target].Name, err.Error())
	}
}

// outageLog spaces out the lines about outages. Any goroutine may call it.
type outageLog struct {
	mu       sync.Mutex
	loggedAt map[[2]string]time.Time // by text and transport
}

// allows lets a new line through at once. The lines that repeat share about one line a second, so that none hides another.
func (l *outageLog) allows(text, transportName string, now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.loggedAt == nil {
		l.loggedAt = map[[2]string]time.Time{}
	}
	interval := time.Duration(len(l.loggedAt)) * time.Second
	maps.DeleteFunc(l.loggedAt, func(_ [2]string, at time.Time) bool { return now.Sub(at) > 2*interval+2*time.Second })
	kind := [2]string{text, transportName}
	if at, repeats := l.loggedAt[kind]; repeats && now.Sub(at) < interval {
		return false
	}
	l.loggedAt[kind] = now
	return true
}

func (r *reporter) logOutage(text, transportName, cause string, more ...any) {
	if !r.outages.allows(text, transportName, time.Now()) {
		return
	}
	if transportName != "" {
		more = append([]any{"transport", transportName}, more...)
	}
	r.log.Warn(text, append(more, "error", outcome.Brief(cause))...)
}
