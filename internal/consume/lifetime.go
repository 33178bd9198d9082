package consume

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"msgctl/internal/consume/sched"
	"msgctl/internal/handler"
)

// lifetime is the stages of a worker's end.
type lifetime struct {
	handler.Lifetime
	// requestStop does what SIGTERM does. The other two end the contexts of the Lifetime.
	requestStop, stopTaking, interrupt context.CancelFunc
	stop                               context.Context
	fatal                              atomic.Pointer[error] // why it has given up
	closing                            sync.Once
}

func (w *Worker) beginLife(abort context.Context) {
	l := &w.life
	l.stop, l.requestStop = context.WithCancel(context.Background())
	l.Taking, l.stopTaking = context.WithCancel(context.Background())
	l.Abort, l.interrupt = context.WithCancel(abort)
	l.StopTimeout, l.GiveUp = w.opts.StopTimeout, w.giveUp
}

// Lifetime is for other processes that are to end as the worker's handlers do.
func (w *Worker) Lifetime() handler.Lifetime { return w.life.Lifetime }

// giveUp stops the worker as SIGTERM does, and has Run return the first such error.
func (w *Worker) giveUp(err error) {
	w.life.fatal.CompareAndSwap(nil, &err)
	w.life.requestStop()
	w.life.stopTaking()
	w.step(sched.Stop{}) // at once, so that no further message starts
}

// awaitStop passes a stop on to the scheduler, and starts the one deadline by which all handlers and their processes must have ended.
func (w *Worker) awaitStop() {
	<-w.life.stop.Done()
	if w.opts.StopTimeout > 0 {
		deadline := time.AfterFunc(w.opts.StopTimeout, w.life.interrupt)
		context.AfterFunc(w.life.Abort, func() { deadline.Stop() })
	}
	if w.ctx.Err() == nil {
		w.step(sched.Stop{})
		w.log.Info("stopping once the running handlers have finished")
	}
}

// Err returns why the worker has given up, if it has.
func (w *Worker) Err() error { return *cmp.Or(w.life.fatal.Load(), new(error)) }
