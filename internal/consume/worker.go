// Package consume is the worker: it claims messages in order of priority, has each one handled or forwarded, and settles it.
//
// Worker.step gives an event to the scheduler (package sched), and hands each of its commands
// to a goroutine, whose answer is a later event. Steps take turns, and wait for nothing else.
package consume

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/consume/outcome"
	"msgctl/internal/consume/plan"
	"msgctl/internal/consume/sched"
	"msgctl/internal/produce"
	"msgctl/internal/transport"
)

// Transports is how the worker reaches what the settings describe.
type Transports interface {
	plan.Transports
	Watch(
		ctx context.Context, transports []*config.Transport, wake func(transportName string), report func(text, transportName string, err error),
	)
	Join(transport.Member, []*config.Transport) []transport.Membership
	Rejections() []transport.Rejection
}

// Worker consumes transports. It can be run once.
type Worker struct {
	*reporter
	transports Transports
	rules      outcome.Rules
	life       lifetime
	loop
	followUpTargets followUpTargets
	suspects        suspects
	// barred has, for each source, why no message may be taken from it just now.
	barred   []atomic.Pointer[error]
	crowding sync.Mutex
}

// loop is what passes events and commands between the scheduler and the goroutines.
type loop struct {
	turn      sync.Mutex // for the three fields below
	scheduler *sched.Scheduler
	timer     *time.Timer
	tickAt    time.Time

	starts    chan task       // has room for a task for each slot, so a step never waits
	confirmed []chan struct{} // for each source
	// ctx is for transports, and outlasts both signals so that outcomes get recorded.
	ctx        context.Context
	exit       context.CancelFunc
	goroutines sync.WaitGroup
}

// New resolves the settings, and returns an error that names any which cannot be honoured. It does not connect.
// When abort ends, handlers are interrupted.
func New(abort context.Context, cfg *config.Config, transports Transports, inputs []Input, opts Options) (*Worker, error) {
	w := &Worker{reporter: &reporter{opts: opts, log: opts.Handlers.Log}, transports: transports}
	w.beginLife(abort)
	handlers := opts.Handlers
	handlers.Lifetime = w.life.Lifetime
	handlers.Slots, handlers.IdleLimit = opts.Concurrency.Max, opts.HeartbeatTimeout
	p, err := plan.New(cfg, transports, inputs, handlers)
	if err == nil {
		err = p.RequireHandlers()
	}
	if err != nil {
		return nil, err
	}
	w.follow(p)
	w.rules = outcome.Rules{
		Config: cfg, Inboxes: p.Inboxes, Unplanned: p.Unplanned, Producer: produce.New(cfg, transports),
		Once: opts.Once, Tracing: opts.Tracer != nil, Timeout: opts.HandlerTimeout, Now: time.Now,
	}
	w.starts = make(chan task, opts.Concurrency.Max)
	for range p.Sources {
		w.confirmed = append(w.confirmed, make(chan struct{}, 1))
	}
	w.barred = make([]atomic.Pointer[error], len(p.Sources))
	return w, nil
}

// Check connects, and reports what would stop the worker from doing its job.
func (w *Worker) Check(ctx context.Context) error {
	unreachable, err := w.plan.Check(ctx)
	for i, down := range unreachable {
		w.down.targets[i].Store(down)
	}
	if err != nil {
		return err
	}
	return w.plan.Start(ctx)
}

// Close ends the handlers' processes and sends the last spans, after Check or Run. It may be called again.
func (w *Worker) Close() {
	w.life.closing.Do(func() {
		w.life.stopTaking()
		w.plan.Close()
		w.life.interrupt()
		if w.opts.Tracer != nil {
			w.opts.Tracer.Close()
		}
	})
}

// Run stops claiming when stop ends or a limit is reached. It returns once its goroutines are gone.
func (w *Worker) Run(stop context.Context) (Summary, error) {
	stop, cancel := context.WithTimeout(stop, cmp.Or(w.opts.TimeLimit, config.MaxDelay))
	defer cancel()
	context.AfterFunc(stop, w.life.requestStop)
	w.turn.Lock()
	w.ctx, w.exit = context.WithCancel(context.Background())
	w.scheduler = sched.New(w.schedulerConfig(), time.Now())
	w.timer = time.AfterFunc(config.MaxDelay, func() { w.step(sched.Tick{}) })
	w.turn.Unlock()
	defer w.timer.Stop()
	w.watchPools()
	for range w.opts.Concurrency.Max {
		w.goroutines.Go(w.runSlot)
	}
	leave := w.join()
	if w.opts.IsOutdated != nil && w.opts.IsOutdated() { // stop-workers may have come before it had joined
		w.log.Info("the project's link has moved to another release during the start")
		w.life.requestStop()
	}
	w.running.Store(w.life.stop.Err() == nil)
	w.watch()
	w.keepHistory()
	w.goroutines.Go(w.awaitStop)
	w.Crowd()
	if w.life.stop.Err() == nil {
		w.step(sched.Begin{})
	}
	<-w.ctx.Done()
	w.life.requestStop()
	w.goroutines.Wait()
	leave()

	if unsettled := w.scheduler.Held(); unsettled > 0 {
		w.log.Warn("stopped before every outcome was recorded: those messages will be delivered again", "messages", unsettled)
	}
	return w.summary(), w.Err()
}

// step runs on the goroutine that has the event, so that a slot gets its next message without waking another.
func (w *Worker) step(event sched.Event) {
	w.turn.Lock()
	defer w.turn.Unlock()
	if w.scheduler == nil || w.ctx.Err() != nil {
		return
	}
	now := time.Now()
	for _, command := range w.scheduler.Step(now, event) {
		w.carryOut(command)
	}
	// A Tick that comes too early does no harm, so the timer is only ever brought forward.
	if next := w.scheduler.Deadline(); !next.IsZero() && (!w.tickAt.After(now) || next.Before(w.tickAt)) {
		w.tickAt = next
		w.timer.Reset(next.Sub(now))
	}
}

func (w *Worker) carryOut(command sched.Command) {
	switch c := command.(type) {
	case sched.Peek:
		w.goroutines.Go(func() { w.step(w.peek(c)) })
	case sched.Claim:
		w.goroutines.Go(func() { w.step(w.claim(c)) })
	case sched.Relay:
		w.goroutines.Go(func() { w.step(w.relay(c)) })
	case sched.Refresh:
		w.goroutines.Go(func() { w.step(w.refresh(c)) })
	case sched.Report:
		w.goroutines.Go(func() { w.step(w.report(c)) })
	case sched.Start:
		w.starts <- w.newTask(c.Jobs)
	case sched.Flush:
		w.starts <- task{}
	case sched.Interrupt:
		w.interruptLost(jobOf(c.Job))
	case sched.Confirmed:
		signal(w.confirmed[c.Source])
	case sched.Settle:
		w.goroutines.Go(func() { w.step(w.settle(c)) })
	case sched.Probe:
		w.goroutines.Go(func() { w.step(w.probe(c)) })
	case sched.Resize:
		w.slots.Store(int64(c.To))
		w.goroutines.Go(func() {
			w.log.Info("concurrency changed", "from", c.From, "to", c.To, "load", c.Load)
			w.resizePools()
		})
	case sched.Tripped:
		w.noteBreaker(c.Source, c.Open)
	case sched.Stopping:
		w.running.Store(false)
		w.life.stopTaking()
	case sched.Exit:
		close(w.starts)
		w.exit()
	}
}

// signal wakes whoever sleeps on an event that has room for one, now or next.
func signal(event chan<- struct{}) {
	select {
	case event <- struct{}{}:
	default:
	}
}

// sleep waits for the event or the delay, whichever is given, and returns false if ctx ends first.
func sleep(ctx context.Context, event <-chan struct{}, delay time.Duration) bool {
	var timeout <-chan time.Time
	if delay > 0 {
		timeout = time.After(delay)
	}
	select {
	case <-event:
	case <-timeout:
	case <-ctx.Done():
		return false
	}
	return true
}
