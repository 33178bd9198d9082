// Package sched decides what a worker does next: which transport to claim from,
// which message to start, what to refresh and to write, and when to stop.
//
// It does no I/O, reads no clock and starts no goroutine. Step takes an event and
// returns commands, and the answer to each command is a later event. A slow
// server is therefore only an answer that has not come yet.
package sched

import (
	"math"
	"time"
)

// Config is what a Scheduler knows of the worker. A zero limit means none.
type Config struct {
	Sources []Source // by priority
	// Targets has an entry for each transport that is written to, which is true if
	// that transport is down at the start. A Result may name targets beyond these.
	Targets []bool
	Slots   Range

	FetchSize           int           // messages per claim; 0 lets batches size themselves
	Sleep               time.Duration // between looks at an empty source
	Keepalive           time.Duration // the longest time between refreshes of a claim
	UntilEmpty          bool
	Limit, FailureLimit int
}

// Source is a transport to consume. Sources and targets are known by their indexes in Config.
type Source struct {
	// Table is the same for sources that one lock would stall. They are asked one at a time.
	Table   int
	CanPeek bool
	// OwnLocks is set if a claim may wait for a lock that stalls no other source. The source then shares only its table's Peek.
	OwnLocks bool
	Relaying
	MaxWait time.Duration
	// BreakAfter is how many different messages must fail in a row to open its breaker. With 0, only postponed ones open it, briefly.
	BreakAfter int
	Weight     float64
	BatchSize  int // the most jobs that one slot takes at once, until Finished says otherwise
	Pool       int // whose processes its messages need; 0 for none
	// Ordered is set if the messages of a key run one after the other.
	Ordered bool
	// Limited is set if each of the source's jobs has a permit. Window is the shortest window of its rate limits, or 0 if it has none.
	Limited bool
	Window  time.Duration
}

// Job is one message, from its claim until it is settled.
type Job struct {
	Source  int
	Size    int  // in bytes
	Deaths  int  // of workers that held it
	Suspect bool // it runs in a batch of one
	After   *Job // the one before it in its key's line, if the same claim has taken that
	Data    any  // the caller's
	IsProbe bool // it has started while its source's breaker was open

	state    state
	early    bool   // it goes ahead of its turn
	result   Result // once it is finished
	follower *Job   // that waits for its delete
	jobTimes
}

type jobTimes struct {
	checkedAt          time.Time // when the last call began that found the claim good
	refreshedAt        time.Time // zero once the claim is lost
	deferredAt         time.Time
	startBy, startedAt time.Time // zero unless it has a permit
}

type state int

const (
	claimed   state = iota // it waits for a slot
	isolated               // it waits until the worker holds no other message
	following              // it waits until the one before it has been deleted
	running
	deferred // a batch handler has it, and its slot is free
	finished // it waits for its write
	settling
	settled
)

// Event is something that has happened. Each is declared beside the code that takes it in.
type Event interface{ apply(*Scheduler) }

// Command is something to do. Each is declared beside the code that gives it.
type Command any

// Begin is the event that the worker may claim. Others may come before it.
type Begin struct{}

func (Begin) apply(s *Scheduler) { s.begun = true }

// Tick is the event that the time of Deadline has come.
type Tick struct{}

func (Tick) apply(*Scheduler) {}

// Scheduler is the state of one worker.
type Scheduler struct {
	config  Config
	sources []*source
	targets []targetState

	begun bool
	turn
	load
	scale    scale
	scaledAt time.Time
	round    round
	progress
	shutdown shutdown
}

// turn is the Step that is under way.
type turn struct {
	now, deadline time.Time
	commands      []Command
}

// load is the jobs that the worker holds.
type load struct {
	queue       []*Job // that are claimed, in the order in which they start
	isolated    *Job   // that is kept apart from all others, in any state
	held, bytes int    // of all jobs
	running     int    // jobs, in busy slots
	following   int    // jobs
	busy        int
	batches     batches
	early       share
	others      int // handlers that the earlier workers of its pool still run
}

// progress is what has been done.
type progress struct {
	done, failed int       // toward Limit and FailureLimit
	lent         int       // the most messages that the relays under way may forward
	progressAt   time.Time // when a message last had an outcome other than waiting
}

type source struct {
	Source
	index int
	lanes
	pool *pool
	sourceLoad
	batchSizer
	claimState
	relayState
	refreshState
	permitState
	rests
}

// lanes are where a source's calls wait their turn. table is one of the other two, which are the same unless it has OwnLocks.
type lanes struct{ table, forPeeks, forClaims *table }

// sourceLoad is the jobs of one source.
type sourceLoad struct {
	jobs           []*Job // oldest first
	writes         []*writeQueue
	running, ready int       // its jobs in slots, and its messages at the last count
	deferred       int       // its jobs in batches
	staleAt        time.Time // when its jobs that have not started go back
}

// rests say for how long a source is not to be asked.
type rests struct {
	breaker      breaker
	limitedUntil time.Time // by a limit on its rate
}

// New returns a scheduler that holds nothing.
func New(config Config, now time.Time) *Scheduler {
	s := &Scheduler{config: config, scale: scale{slots: config.Slots.Min}, scaledAt: now, progress: progress{progressAt: now}}
	tables, pools := map[int]*table{}, map[int]*pool{0: {ready: math.MaxInt32}}
	for i, settings := range config.Sources {
		if tables[settings.Table] == nil {
			tables[settings.Table] = &table{}
		}
		if pools[settings.Pool] == nil {
			pools[settings.Pool] = &pool{}
		}
		shared := tables[settings.Table]
		src := &source{Source: settings, index: i, lanes: lanes{shared, shared, shared}, pool: pools[settings.Pool]}
		if src.OwnLocks {
			src.forClaims = &table{sources: []*source{src}}
		}
		src.empty = true
		s.sources, src.table.sources = append(s.sources, src), append(src.table.sources, src)
	}
	for _, down := range config.Targets {
		s.targets = append(s.targets, targetState{down: down, probeAt: now.Add(probeInterval)})
	}
	return s
}

// Step takes in an event, and returns what to do now. The list is valid until the next Step.
func (s *Scheduler) Step(now time.Time, event Event) []Command {
	s.now, s.deadline, s.commands = now, time.Time{}, s.commands[:0]
	s.tally()
	event.apply(s)
	s.releaseUnstarted()
	s.isolate()
	s.flushOverdue()
	s.start()
	for _, src := range s.sources {
		s.confirm(src)
		if len(src.jobs) > 0 {
			s.settle(src)
			s.refresh(src)
		}
		s.report(src)
	}
	s.probe()
	s.claim()
	s.flushIdle()
	s.windDown()
	return s.commands
}

// Deadline returns when the next Tick is needed if no other event comes first. It is zero for never.
func (s *Scheduler) Deadline() time.Time { return s.deadline }

// Held returns the number of messages that are claimed and not yet settled.
func (s *Scheduler) Held() int { return s.held }

// Busy returns the number of slots that are at work.
func (s *Scheduler) Busy() int { return s.busy }

func (s *Scheduler) do(c Command) { s.commands = append(s.commands, c) }

// due reports whether a time has come, and otherwise asks for a Tick then.
// Every wait goes through it, so no timer can be forgotten.
func (s *Scheduler) due(at time.Time) bool {
	if s.now.Before(at) {
		s.deadline = earliest(s.deadline, at)
		return false
	}
	return true
}

// earliest returns the earlier of two times. The zero time stands for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// backoff spaces out tries of something that keeps failing.
type backoff struct {
	delay time.Duration // 0 after a success
	until time.Time
}

func (b *backoff) record(now time.Time, failed bool) {
	const longest = 2 * time.Second
	if !failed {
		*b = backoff{}
		return
	}
	b.delay = min(max(2*b.delay, longest/16), longest)
	b.until = now.Add(b.delay)
}
