package process

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v7"
	"golang.org/x/time/rate"

	"msgctl/internal/handler"
)

// BootPatience is how long a process may take to boot. No message's time-out runs meanwhile.
const BootPatience = 5 * time.Minute

// ErrSlowBoot is for a process that has used up BootPatience.
var ErrSlowBoot = fmt.Errorf("the process had not finished starting after %v", BootPatience)

var errSlowExit = errors.New("the process before it has not exited")

// A process that has done no work is replaced after a delay that grows from the first of these to the second.
const shortestRespite, longestRespite = 100 * time.Millisecond, 5 * time.Second

// Member is a process of a Pool.
type Member interface {
	comparable
	Exited() <-chan struct{}
	HasExited() bool
}

// Starter is how a Pool starts and ends its processes.
type Starter[P Member] interface {
	// Boot returns a process that is ready for a message.
	Boot(ctx context.Context) (P, error)
	// End returns once a process that has left the pool is gone. An error means that its boot had in fact failed.
	End(P) error
}

// Pool keeps a ready process for each slot. Each has a goroutine, its keeper, which boots it, ends it and boots the next.
type Pool[P Member] struct {
	*roster[P]
	starter Starter[P]
	opts    handler.Options
	open    context.Context // ends when no further message may start
	close   context.CancelFunc
	inUse   atomic.Bool // it boots nothing before that, since no message may ever need it
	warning rate.Sometimes
	keepers keepers
}

// keepers counts the goroutines of a pool.
type keepers struct {
	sync.Mutex
	sync.WaitGroup
	running, wanted int
}

// NewPool returns a pool for one slot, and starts nothing.
func NewPool[P Member](starter Starter[P], opts handler.Options) *Pool[P] {
	p := &Pool[P]{roster: newRoster[P](), starter: starter, opts: opts}
	p.warning.Interval, p.keepers.wanted = time.Second, 1
	p.open, p.close = context.WithCancel(context.Background())
	return p
}

// BootFirst boots one process, and returns the error that the pool would otherwise wait out.
func (p *Pool[P]) BootFirst(ctx context.Context) error {
	first, err := p.boot(ctx)
	if err != nil {
		return err
	}
	p.keepers.Lock()
	defer p.keepers.Unlock()
	p.addKeeper(func(context.Context) (P, error) { return first, nil })
	return nil
}

// Resize implements handler.Pooled.
func (p *Pool[P]) Resize(slots int) {
	p.keepers.Lock()
	defer p.keepers.Unlock()
	p.keepers.wanted = slots
	p.adjust()
}

// Watch implements handler.Pooled.
func (p *Pool[P]) Watch(changed func(handler.Readiness)) {
	p.update(func() { p.watcher = changed })
	p.use()
}

// Take returns an idle process, and waits for one if there is none. Put or Drop must follow.
func (p *Pool[P]) Take() (P, error) {
	p.use()
	return p.take(p.opts.Taking)
}

func (p *Pool[P]) use() {
	if p.inUse.Load() {
		return
	}
	p.keepers.Lock()
	defer p.keepers.Unlock()
	p.inUse.Store(true)
	p.adjust()
}

// adjust is called with the keepers locked.
func (p *Pool[P]) adjust() {
	if p.open.Err() != nil {
		p.keepers.wanted = 0
	}
	p.resize(p.keepers.wanted)
	for p.inUse.Load() && p.keepers.running < p.keepers.wanted {
		p.addKeeper(p.boot)
	}
}

// addKeeper is called with the keepers locked.
func (p *Pool[P]) addKeeper(bootFirst func(context.Context) (P, error)) {
	p.keepers.running++
	p.keepers.Go(func() {
		defer context.AfterFunc(p.opts.Taking, p.stop)()
		p.keep(bootFirst)
	})
}

func (p *Pool[P]) keep(boot func(context.Context) (P, error)) {
	respite := &backoff.ExponentialBackOff{InitialInterval: shortestRespite, MaxInterval: longestRespite, Multiplier: 2}
	for {
		start := time.Now()
		used, err := p.serve(boot)
		p.noteFailure(err)
		if used && err == nil {
			respite.Reset()
		} else {
			select {
			case <-time.After(respite.NextBackOff() - time.Since(start)):
			case <-p.open.Done():
			}
		}
		if p.leaves() {
			return
		}
		boot = p.boot
	}
}

// serve is the life of one process.
func (p *Pool[P]) serve(boot func(context.Context) (P, error)) (used bool, err error) {
	process, err := boot(p.open)
	if err != nil {
		return false, err
	}
	place := p.add(process)
	select {
	case <-place.left:
	case <-process.Exited():
		p.DropIdle(func(idle P) bool { return idle == process })
		<-place.left
	}
	stuck := time.AfterFunc(exitHint, func() { p.update(func() { p.failure = errSlowExit }) })
	defer stuck.Stop()
	return place.used, p.starter.End(process)
}

func (p *Pool[P]) boot(ctx context.Context) (P, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, BootPatience, ErrSlowBoot)
	defer cancel()
	return p.starter.Boot(ctx)
}

func (p *Pool[P]) noteFailure(err error) {
	switch {
	case err == nil || p.open.Err() != nil:
	case errors.Is(err, handler.ErrCannotStart):
		p.opts.GiveUp(err)
	default:
		p.warning.Do(func() { p.opts.Log.Warn("waiting for the handler to start", "error", err) })
		p.update(func() { p.failure = err })
	}
}

// leaves reports whether a keeper that has no process is one too many, and counts it out if so.
func (p *Pool[P]) leaves() bool {
	p.keepers.Lock()
	defer p.keepers.Unlock()
	surplus := p.keepers.running > p.keepers.wanted || p.opts.Taking.Err() != nil
	if surplus {
		p.keepers.running--
	}
	return surplus
}

// stop ends the boots and the idle processes now, and the other processes when they are given back.
func (p *Pool[P]) stop() {
	p.close()
	p.Resize(0)
}

// Close returns once all the processes are gone.
func (p *Pool[P]) Close() {
	p.stop()
	p.keepers.Wait()
}
