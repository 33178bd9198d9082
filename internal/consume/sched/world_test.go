package sched

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// The simulation runs a Scheduler against made-up transports, handlers and faults on a made-up clock.
// This file draws them from a seed, servers_test.go answers the commands, and invariants_test.go judges.

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// Messages arrive and faults begin only for so long.
const busyTime = 40 * time.Second

type faultKind int

const (
	healthy faultKind = iota
	refusing
	hanging
	slow
	uncertain // writes take effect, and report an error
)

type fault struct {
	kind     faultKind
	from, to time.Time
}

// server is a table or a target.
type server struct {
	faults []fault
	busy   bool // with a Claim or a Peek
	failed bool // the last of those
}

type message struct {
	source, size, deaths int
	readyAt              time.Time // when it is available, and no claim on it holds
	holder               *delivery
	gone, succeeded      bool
	mayRepeat            bool // its claim lapsed during a fault
	postponedAt          time.Time
	startedAt            time.Time
	inLine

	took            time.Duration
	failures        int       // that are still to come
	unavailableTill time.Time // its handler answers so
	target          int       // of its forward or its follow-up
	refused         bool      // once, by that target
}

// delivery is one claim on a message.
type delivery struct {
	batched bool // a batch handler has taken it
	*message
	result                       Result
	started, running, refreshing bool
	writing, over                bool
	expiresAt, overAt            time.Time
	permit                       *permit
	interrupt                    func()
}

type simSource struct {
	Source
	messages         []*message // in the order in which they are claimed
	lease            time.Duration
	relays, notifies bool
	relaysUnderWay   int
	postponedAt      time.Time
	batchOf          int           // its handler defers messages until it has so many
	batch            []*Job        // that it has deferred
	prefetch         int           // of its handler
	sharesCommit     bool          // its handler runs a whole batch in one transaction
	tokenEvery       time.Duration // of its rate limiter
	tokenAt          time.Time
	lastOfKey        map[int]*message
	claiming         bool // if it has locks of its own
	claimFailed      bool // its last one
	limits
	doubt
	failing
}

type world struct {
	random          *rand.Rand
	now             time.Time
	agenda          agenda
	config          Config
	scheduler       *Scheduler
	sources         []*simSource
	tables, targets []*server
	pools           map[int]*simPool
	tickAt          time.Time
	log             func(format string, args ...any) // of every step, in a replay
	record
}

func (w *world) chance(percent int) bool { return w.random.IntN(100) < percent }

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.random.Int64N(int64(d))) }

func oneOf[T any](w *world, values ...T) T { return values[w.random.IntN(len(values))] }

func newWorld(seed uint64) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), now: epoch}
	faulty := w.chance(70)
	for range 3 {
		w.tables, w.targets = append(w.tables, w.newServer(faulty)), append(w.targets, w.newServer(faulty))
	}
	w.config = Config{
		Targets: make([]bool, len(w.targets)), Slots: oneOf(w, Range{1, 1}, Range{1, 1}, Range{4, 4}, Range{32, 32}, Range{1, 8}),
		FetchSize: oneOf(w, 0, 0, 0, 1, 20), Sleep: oneOf(w, 100*time.Millisecond, time.Second), Keepalive: oneOf(w, time.Second, 5*time.Second),
		UntilEmpty: w.chance(25), Limit: oneOf(w, 0, 0, 0, 0, 25), FailureLimit: oneOf(w, 0, 0, 0, 0, 0, 3),
	}
	for i := range 1 + w.random.IntN(4) {
		w.addSource(i, faulty)
	}
	if faulty && w.chance(40) {
		w.addFailover()
	}
	w.startWorker(faulty)
	if w.config.Slots.Min < w.config.Slots.Max {
		w.every(ScaleInterval, func() {
			for i, src := range w.sources {
				w.step(Counted{i, len(w.ready(src, 100, 0, nil))})
			}
		})
	}
	if w.chance(20) {
		w.after(w.upTo(busyTime), func() { w.stop(oneOf(w, 0, time.Second)) })
	}
	return w
}

func (w *world) startWorker(faulty bool) {
	w.scheduler, w.slots = New(w.config, w.now), w.config.Slots.Min
	w.bootPools(faulty)
	w.after(0, func() { w.step(Begin{}) })
	w.every(ScaleInterval, w.audit)
}

func (w *world) newServer(faulty bool) *server {
	s := &server{}
	for at := epoch; faulty && w.chance(50); {
		from := at.Add(w.upTo(busyTime / 2))
		at = from.Add(w.upTo(oneOf(w, time.Second, 20*time.Second, 3*time.Minute)))
		s.faults = append(s.faults, fault{oneOf(w, refusing, hanging, slow, uncertain), from, at})
	}
	return s
}

func (w *world) addSource(index int, faulty bool) {
	src := &simSource{lease: oneOf(w, 4*time.Second, 15*time.Second, time.Hour), relays: w.chance(25), notifies: w.chance(70)}
	src.Table, src.Weight, src.MaxWait = w.random.IntN(len(w.tables)), 1, oneOf(w, 0, 0, 0, 3*time.Second)
	src.CanPeek = src.Table > 0
	if src.relays {
		src.Skippable, src.Required = []int{1, 2}, []int{1, 2}
		if src.CanPeek {
			src.RelaySize = MaxBatch
		}
	} else if w.chance(20) {
		src.BatchSize, src.sharesCommit = 100, true
	} else if w.chance(20) {
		src.batchOf = oneOf(w, 5, 50)
	} else if w.chance(10) {
		src.tokenEvery = oneOf(w, 20*time.Millisecond, 2*time.Second)
	}
	if !src.relays && src.BatchSize == 0 {
		src.Pool = oneOf(w, 0, 1, 1, 2)
		if src.batchOf == 0 && src.tokenEvery == 0 {
			src.prefetch = oneOf(w, 0, 3, 250)
		}
	}
	if !src.relays {
		src.BreakAfter = oneOf(w, 0, 0, 0, 2, 5)
	}
	w.addKeysAndLimits(src)
	w.sources, w.config.Sources = append(w.sources, src), append(w.config.Sources, src.Source)
	for range w.random.IntN(4) {
		count, took := oneOf(w, 1, 10, 40), oneOf(w, time.Millisecond, 100*time.Millisecond, 2*time.Second, 9*time.Second)
		if src.relays && (src.Ordered || src.Limited) {
			took = 40 * time.Microsecond
		} else if src.Limited && src.batchOf > 0 { // the work is done when the batch runs, and the rate counts that
			took = min(took, 100*time.Millisecond)
		} else if !src.Limited && (w.chance(10) || src.relays || src.Ordered && w.chance(20)) {
			count, took = oneOf(w, count, 800), 40*time.Microsecond
		}
		at, size := oneOf(w, 0, w.upTo(busyTime)), oneOf(w, 500, 500, 500, 1<<20)
		unavailable := oneOf(w, 0, 0, 0, 0, 10, 100)
		if count > 100 {
			size, unavailable = 500, 0
		}
		w.after(at, func() {
			for range count {
				m := &message{source: index, size: size, readyAt: w.now, took: 1 + w.upTo(took), target: oneOf(w, NoTarget, NoTarget, NoTarget, 1)}
				if src.relays {
					m.target = oneOf(w, 1, 2)
				} else if count <= 100 {
					m.failures = oneOf(w, 0, 0, 0, 0, 0, 0, 1, 3)
				} else {
					m.target = NoTarget
					if (src.Ordered || src.prefetch > 0) && w.random.IntN(300) == 0 {
						m.failures, m.target, m.took = oneOf(w, 0, 1, 3), oneOf(w, NoTarget, 1), oneOf(w, m.took, time.Second)
					}
				}
				if w.chance(unavailable) && !src.relays {
					m.unavailableTill = w.now.Add(busyTime)
				}
				m.refused = w.random.IntN(400) == 0
				if faulty && w.chance(2) && (count < 100 || src.Ordered && w.chance(10)) {
					m.deaths = oneOf(w, 1, 2)
				}
				src.messages = append(src.messages, m)
				if src.Ordered && (count < 100 || !src.relays) {
					w.joinLine(src, m)
				}
			}
			w.arrivedAt = w.now
			if src.notifies {
				w.step(Woken{index})
			}
		})
	}
}

// ready returns up to limit of a source's available messages.
func (w *world) ready(src *simSource, limit int, minAge time.Duration, skip []int) (found []*message) {
	for len(src.messages) > 0 && src.messages[0].gone {
		src.messages = src.messages[1:]
	}
	by := w.now.Add(-minAge)
	for _, m := range src.messages {
		if len(found) == limit || src.closed {
			break
		} else if !m.gone && !m.readyAt.After(by) && !slices.Contains(skip, m.target) && (m.holder == nil || !m.holder.writing) &&
			w.isNext(m) && !m.freeAt.After(by) {
			found = append(found, m)
		}
	}
	return found
}

// run returns at the worker's exit. A broken invariant panics.
func (w *world) run() {
	for !w.exited {
		next := heap.Pop(&w.agenda).(appointment)
		w.now = next.at
		next.do()
	}
}

func (w *world) step(event Event) {
	w.noteShortPools()
	if w.exited {
		return
	}
	commands := slices.Clone(w.scheduler.Step(w.now, event))
	if w.log != nil {
		w.log("%v: %s gives %s", w.now.Sub(epoch), describe(event), describe(commands))
	}
	w.noteResults(event)
	for _, c := range commands {
		w.judge(c)
		w.answer(c)
	}
	w.judgeStep()
	if at := w.scheduler.Deadline(); !at.IsZero() && (!w.tickAt.After(w.now) || at.Before(w.tickAt)) {
		w.tickAt = at
		w.after(at.Sub(w.now), func() { w.step(Tick{}) })
	}
}

func describe(value any) string {
	return fmt.Sprintf("%.300s", strings.ReplaceAll(fmt.Sprintf("%#v", value), "sched.", ""))
}

func (w *world) after(delay time.Duration, do func()) {
	w.agenda.count++
	heap.Push(&w.agenda, appointment{w.now.Add(delay), w.agenda.count, do})
}

func (w *world) every(interval time.Duration, do func()) {
	w.after(interval, func() { do(); w.every(interval, do) })
}

type appointment struct {
	at     time.Time
	number int
	do     func()
}

type agenda struct {
	list  []appointment
	count int
}

func (a *agenda) Len() int      { return len(a.list) }
func (a *agenda) Swap(i, j int) { a.list[i], a.list[j] = a.list[j], a.list[i] }
func (a *agenda) Push(x any)    { a.list = append(a.list, x.(appointment)) }

func (a *agenda) Less(i, j int) bool {
	x, y := a.list[i], a.list[j]
	return x.at.Before(y.at) || x.at.Equal(y.at) && x.number < y.number
}

func (a *agenda) Pop() (last any) {
	last, a.list = a.list[len(a.list)-1], a.list[:len(a.list)-1]
	return last
}
