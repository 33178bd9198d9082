package consume

import (
	"cmp"
	"context"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/handler"
	"msgctl/internal/inbox"
	"msgctl/internal/produce"
	"msgctl/internal/transport"
)

const (
	// settleGrace is how long a stopping worker keeps trying to record outcomes.
	settleGrace        = 5 * time.Second
	clockCheckInterval = time.Minute
)

// Worker consumes transports. It can be run once.
type Worker struct {
	opts         Options
	transports   Transports
	sources      []*source // by priority
	deadlines    int       // how many of them have a max_wait
	destinations map[string]*destination
	handlers     map[handlerKey]handler.Handler
	duties       map[handler.Handler]*handler.Duties
	inboxes      map[string]openedInbox // by transport
	recording    map[*inbox.Inbox]bool  // those of the sources
	producer     *produce.Producer

	// Shared with the slots and the listener.
	todo, done chan []*job
	late       chan writeResult // of writes that the loop stopped waiting for
	arrived    chan *express    // that have ended
	woken      chan struct{}
	taking     context.Context // ends when no further message may start
	stopTaking context.CancelFunc
	slots      slotGate
	running    atomic.Bool // and taking messages
	failures   atomic.Int64
	processed  atomic.Int64
	outages    throttle
	background sync.WaitGroup

	// The rest belongs to the loop.
	held      map[*transport.Message]*job // claimed and not yet settled
	heldBytes int
	out       int    // turns of a slot that are waited for or under way
	pending   int    // the jobs in those
	lowWater  int    // at so few of them, the next half of a batch is claimed
	finished  []*job // that wait to be settled
	stuck     []*job // that could not be, last time
	solo      *job   // a suspect that is being kept apart
	soloUntil time.Time
	// The next moments to settle, to release unstarted jobs, and to look for messages.
	settleAt, staleAt, pollAt time.Time
	round                     int // numbers the looks for messages
	expresses                 int // that are running
	halves                    int // numbers the parts of refused batches
	counted                   int // toward Options.Limit
	summary                   Summary
	fatal                     error
}

// New resolves the settings, and refuses by name what cannot be honoured. It does not connect.
func New(cfg *config.Config, transports Transports, inputs []Input, opts Options) (*Worker, error) {
	h := &opts.Handlers
	h.Slots, h.Timeout, h.IdleLimit = opts.Concurrency.Max, opts.HandlerTimeout, opts.HeartbeatTimeout
	capacity := MaxBatch + opts.Concurrency.Max
	w := &Worker{
		opts: opts, transports: transports, producer: produce.New(cfg, transports),
		destinations: map[string]*destination{}, handlers: map[handlerKey]handler.Handler{}, duties: map[handler.Handler]*handler.Duties{},
		inboxes: map[string]openedInbox{}, recording: map[*inbox.Inbox]bool{},
		todo: make(chan []*job, capacity), done: make(chan []*job, capacity), woken: make(chan struct{}, 1),
		held: map[*transport.Message]*job{},
	}
	p := planner{Worker: w, config: cfg}
	p.openInboxes()
	for _, in := range inputs {
		s, err := p.source(in)
		if err != nil {
			return nil, err
		}
		if w.sources = append(w.sources, s); s.MaxWait > 0 && !opts.Once {
			w.deadlines++
		}
	}
	w.late = make(chan writeResult, len(w.destinations)+len(w.sources))
	w.arrived = make(chan *express, len(w.sources))
	w.slots.resize(opts.Concurrency.Min)
	return w, nil
}

// Run stops claiming when stop ends or a limit is reached, and interrupts
// handlers when abort ends. It returns once its goroutines are gone.
func (w *Worker) Run(stop, abort context.Context) (Summary, error) {
	stop, cancelStop := context.WithTimeout(stop, cmp.Or(w.opts.TimeLimit, config.MaxDelay))
	defer cancelStop()
	abort, cancelAbort := context.WithCancel(abort)
	defer cancelAbort()
	w.taking, w.stopTaking = context.WithCancel(stop)
	// ctx is for transports. It outlasts both signals, so that outcomes get recorded.
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))

	var slots sync.WaitGroup
	for number := range w.opts.Concurrency.Max {
		slots.Go(func() { w.runSlot(abort, number) })
	}
	w.background.Go(func() {
		if !sleep(ctx, stop.Done(), 0) {
			return
		}
		w.opts.Log.Info("stopping once the running handlers have finished")
		if w.opts.StopTimeout > 0 && sleep(ctx, nil, w.opts.StopTimeout) {
			cancelAbort()
		}
	})
	w.background.Go(func() {
		sleep(ctx, stop.Done(), 0)
		slots.Wait()
		sleep(ctx, nil, settleGrace)
		cancel()
	})
	hearts := w.join(ctx, cancelStop)
	w.startWatching(ctx)
	w.running.Store(true)
	context.AfterFunc(w.taking, func() { w.running.Store(false) })

	for ctx.Err() == nil && !w.step(ctx) {
		w.wait(ctx)
	}

	w.stopTaking()
	cancel()
	slots.Wait()
	w.background.Wait()
	leaving, cancelLeaving := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancelLeaving()
	for _, h := range hearts {
		h.Leave(leaving)
	}
	if n := len(w.held); n > 0 {
		w.opts.Log.Warn("stopped before every outcome was recorded: those messages will be delivered again", "messages", n)
	}
	return w.summary, w.fatal
}

// step does one round of work, and reports whether the worker is done.
func (w *Worker) step(ctx context.Context) bool {
	w.collect()
	for len(w.late) > 0 {
		w.concludeLate(ctx, <-w.late)
	}
	for len(w.arrived) > 0 {
		w.endExpress(<-w.arrived)
	}
	if now := time.Now(); w.taking.Err() != nil || due(w.staleAt, now) {
		w.withdraw()
	}
	if due(w.settleAt, time.Now()) || len(w.finished) > 0 && w.out < w.slots.count() {
		w.settle(ctx)
		w.collect()
	}
	w.tendSolo()
	w.refresh(ctx)
	if w.canClaim() && !time.Now().Before(w.pollAt) {
		w.claim(ctx)
		w.tendSolo()
	}
	return w.taking.Err() != nil && len(w.held)+w.expresses == 0
}

// collect takes in what the slots have finished.
func (w *Worker) collect() {
	for len(w.done) > 0 {
		w.finish(<-w.done)
	}
}

// withdraw takes back the jobs that no slot has started, to release them.
func (w *Worker) withdraw() {
	w.staleAt, w.lowWater = time.Time{}, 0
	for {
		select {
		case jobs := <-w.todo:
			w.finish(jobs)
		default:
			return
		}
	}
}

func (w *Worker) finish(jobs []*job) {
	w.out--
	for _, j := range jobs {
		w.finishJob(j)
	}
}

func (w *Worker) finishJob(j *job) {
	w.pending--
	j.writing = false
	w.toSettle(j)
	w.fatal = cmp.Or(w.fatal, j.fatal)
	switch s := j.source; {
	case j.outcome.fate == postponed:
		s.pace = pace{}
		s.unavailable.add()
		w.logOutage("the handler's service is unavailable", s.Name, j.outcome.cause.Message)
		w.withdraw()
	case j.outcome.counts():
		w.processed.Add(1)
		s.pace.observe(j.took)
		s.unavailable = streak{}
		if w.counted++; w.counted == w.opts.Limit {
			w.stopTaking()
		}
	}
}

// wait returns when there may be something for step to do.
func (w *Worker) wait(ctx context.Context) {
	next := earliest(earliest(w.settleAt, w.staleAt), w.soloUntil)
	for _, s := range w.sources {
		next = earliest(next, s.refreshAt)
	}
	if w.canClaim() {
		if !time.Now().Before(w.pollAt) {
			return
		}
		next = earliest(next, w.pollAt)
	}
	var timeout <-chan time.Time
	if !next.IsZero() {
		timeout = time.After(time.Until(next))
	}
	var stopping <-chan struct{}
	if w.taking.Err() == nil {
		stopping = w.taking.Done()
	} else if len(w.todo) > 0 || len(w.held)+w.expresses == 0 || w.solo != nil && w.solo.waiting {
		return
	}
	for {
		select {
		case jobs := <-w.done:
			alone := len(w.finished) == 0
			if w.finish(jobs); !alone && !w.hungry() {
				continue // the slots are busy, and a time to settle is set
			}
		case result := <-w.late:
			w.concludeLate(ctx, result)
		case x := <-w.arrived:
			w.endExpress(x)
		case <-w.woken:
			w.pollAt = time.Time{}
		case <-timeout:
		case <-stopping:
		case <-ctx.Done():
		}
		return
	}
}

func (w *Worker) wake() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

// pastMemoryLimit measures msgctl itself, unless the limit is meant for long-lived handlers, which are restarted instead.
func (w *Worker) pastMemoryLimit() bool {
	if w.opts.MemoryLimit == 0 {
		return false
	}
	for key := range w.handlers {
		if key.Kind == config.WorkerHandler || key.Kind == config.BridgeHandler {
			return false
		}
	}
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64()-samples[1].Value.Uint64() > uint64(w.opts.MemoryLimit)
}
