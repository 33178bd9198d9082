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
	Watch(ctx context.Context, transports []*config.Transport, wake func(transportName string), report func(text, transportName string, err error))
	Join(transport.Member, []*config.Transport) []transport.Membership
	Rejections() []transport.Rejection
}

// Worker consumes transports. It can be run once.
type Worker struct {
	opts       Options
	name       string // in the history
	transports Transports
	plan       *plan.Plan
	rules      outcome.Rules
	*reporter
	followUpTargets followUpTargets

	turn      sync.Mutex // for the three fields below
	scheduler *sched.Scheduler
	timer     *time.Timer
	tickAt    time.Time

	starts chan sched.Command // has room for a command for each slot, so a step never waits
	// ctx is for transports, and outlasts both signals so that outcomes get recorded.
	// taking ends when no further message may start, and handling when handlers are to be interrupted.
	ctx, taking, handling       context.Context
	exit, stopTaking, interrupt context.CancelFunc
	requestStop                 context.CancelFunc
	goroutines                  sync.WaitGroup
	fatal                       atomic.Pointer[error] // why it has given up
	// barred has, for each source, why no message may be taken from it just now.
	barred []atomic.Pointer[error]
	// brokeOff has the ids of messages whose attempt broke off. It stands in for Postponement.BrokeOff
	// in a queue that keeps order, where writing that note would cost the message its place.
	brokeOff sync.Map
}

// New resolves the settings, and returns an error that names any which cannot be honoured. It does not connect.
func New(cfg *config.Config, transports Transports, inputs []Input, opts Options) (*Worker, error) {
	h := &opts.Handlers
	h.Slots, h.IdleLimit = opts.Concurrency.Max, opts.HeartbeatTimeout
	p, err := plan.New(cfg, transports, inputs, opts.Handlers)
	if err == nil {
		err = p.RequireHandlers()
	}
	if err != nil {
		return nil, err
	}
	return &Worker{
		opts: opts, transports: transports, plan: p, reporter: newReporter(p, opts),
		rules: outcome.Rules{Config: cfg, Inboxes: p.Inboxes, Producer: produce.New(cfg, transports), Once: opts.Once, Tracing: opts.Tracer != nil, Timeout: opts.HandlerTimeout, Now: time.Now},
		name:  workerName(opts.Member), starts: make(chan sched.Command, opts.Concurrency.Max),
		barred: make([]atomic.Pointer[error], len(p.Sources)),
	}, nil
}

// Check connects, and reports what would stop the worker from doing its job.
func (w *Worker) Check(ctx context.Context) error {
	unreachable, err := w.plan.Check(ctx)
	for i, down := range unreachable {
		w.targetDown[i].Store(down)
	}
	if err != nil {
		return err
	}
	return w.plan.Start(ctx)
}

// giveUp stops the worker as SIGTERM does, and has Run return the first such error.
func (w *Worker) giveUp(err error) {
	w.fatal.CompareAndSwap(nil, &err)
	w.requestStop()
	w.step(sched.Stop{}) // at once, so that no further message starts
}

// Close ends the handlers' processes and sends the last spans, after Check or Run.
func (w *Worker) Close() {
	if w.plan.Close(); w.opts.Tracer != nil {
		w.opts.Tracer.Close()
	}
}

// Run stops claiming when stop ends or a limit is reached, and interrupts
// handlers when abort ends. It returns once its goroutines are gone.
func (w *Worker) Run(stop, abort context.Context) (Summary, error) {
	stop, w.requestStop = context.WithTimeout(stop, cmp.Or(w.opts.TimeLimit, config.MaxDelay))
	defer w.requestStop()
	w.ctx, w.exit = context.WithCancel(context.WithoutCancel(stop))
	w.taking, w.stopTaking = context.WithCancel(w.ctx)
	w.handling, w.interrupt = context.WithCancel(abort)
	defer w.interrupt()

	w.scheduler = sched.New(w.schedulerConfig(), time.Now())
	w.timer = time.AfterFunc(config.MaxDelay, func() { w.step(sched.Tick{}) })
	defer w.timer.Stop()
	for range w.opts.Concurrency.Max {
		w.goroutines.Go(w.runSlot)
	}
	leave := w.join()
	w.running.Store(true)
	w.watch()
	w.keepHistory()
	w.goroutines.Go(func() {
		if sleep(w.ctx, stop.Done(), 0) {
			w.step(sched.Stop{InterruptAfter: w.opts.StopTimeout})
			w.log.Info("stopping once the running handlers have finished")
		}
	})
	w.step(sched.Begin{})
	<-w.ctx.Done()
	w.goroutines.Wait()
	leave()

	if unsettled := w.scheduler.Held(); unsettled > 0 {
		w.log.Warn("stopped before every outcome was recorded: those messages will be delivered again", "messages", unsettled)
	}
	return w.summary(), *cmp.Or(w.fatal.Load(), new(error))
}

// step runs on the goroutine that has the event, so that a slot gets its next message without waking another.
func (w *Worker) step(event sched.Event) {
	w.turn.Lock()
	defer w.turn.Unlock()
	if w.ctx.Err() != nil {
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
	case sched.Start, sched.Flush:
		w.starts <- c
	case sched.Settle:
		w.goroutines.Go(func() { w.step(w.settle(c)) })
	case sched.Probe:
		w.goroutines.Go(func() { w.step(w.probe(c)) })
	case sched.Resize:
		w.slots.Store(int64(c.To))
		w.goroutines.Go(func() { w.log.Info("concurrency changed", "from", c.From, "to", c.To, "load", c.Load) })
	case sched.Stopping:
		w.running.Store(false)
		w.stopTaking()
	case sched.Interrupt:
		w.interrupt()
	case sched.Exit:
		close(w.starts)
		w.exit()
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
