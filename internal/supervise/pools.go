package supervise

import (
	"cmp"
	"context"
	"log/slog"
	"os/exec"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v7"
)

const (
	starting = "starting"
	// shortestLife keeps a pool from spinning if each of its workers stops at once.
	shortestLife = 200 * time.Millisecond
	// longestPoolRespite bounds how long a release that works waits behind one that did not.
	longestPoolRespite = 15 * time.Second
)

// Plan is how a pool's next worker is started.
type Plan struct {
	Pool       string
	Transports []string
	Command    func() *exec.Cmd
	Err        error // a mistake in this pool's settings
}

// PoolState is how a pool stands.
type PoolState struct {
	Name       string
	Transports []string
	Failure    string // why its worker does not stay up
	Unready    string // that, or else why the worker cannot do all its work
	Metrics    string
}

// Pools keeps a msgctl consume running for each pool. When one begins to stop, the next starts at once.
type Pools struct {
	// Read returns the plans that the settings give now.
	Read         func() ([]Plan, error)
	WantsMetrics bool
	Log          *slog.Logger

	pools  []*pool
	news   chan news
	states atomic.Pointer[[]PoolState]
}

type pool struct {
	Plan
	current   *child // nil while none takes messages or is about to
	finishing []*child
	failure   string
	respite   backoff.ExponentialBackOff
	startAt   time.Time
	isRemoved bool // from the settings
}

// States returns how the pools stand. Any goroutine may call it.
func (s *Pools) States() []PoolState { return *cmp.Or(s.states.Load(), new([]PoolState)) }

// Run returns once stop has ended and all the workers are gone. When abort ends, they interrupt their handlers.
func (s *Pools) Run(stop, abort context.Context, plans []Plan) {
	s.news = make(chan news)
	s.follow(plans)
	clock := time.NewTicker(shortestLife / 2)
	defer clock.Stop()
	stopping, aborting := stop.Done(), (<-chan struct{})(nil)
	for stopping != nil || len(s.children()) > 0 {
		if stop.Err() == nil {
			s.startDue()
		}
		s.publish()
		select {
		case <-clock.C:
		case n := <-s.news:
			s.take(n)
		case <-stopping:
			stopping, aborting = nil, abort.Done()
			s.signal(syscall.SIGTERM)
		case <-aborting:
			aborting = nil
			s.signal(syscall.SIGINT) // a second SIGTERM could merge with the first
		}
	}
}

// follow brings the pools into line with the settings. A pool that they no longer have gets no further worker.
func (s *Pools) follow(plans []Plan) {
	for _, p := range s.pools {
		p.isRemoved = true
	}
	for _, plan := range plans {
		i := slices.IndexFunc(s.pools, func(p *pool) bool { return p.Pool == plan.Pool })
		if i < 0 {
			respite := backoff.ExponentialBackOff{InitialInterval: shortestRespite, MaxInterval: longestPoolRespite, Multiplier: 2}
			i, s.pools = len(s.pools), append(s.pools, &pool{respite: respite})
		}
		s.pools[i].Plan, s.pools[i].isRemoved = plan, false
	}
}

func (s *Pools) startDue() {
	isDue := func(p *pool) bool { return p.current == nil && !p.isRemoved && !time.Now().Before(p.startAt) }
	if !slices.ContainsFunc(s.pools, isDue) {
		return
	}
	plans, readErr := s.Read()
	if readErr == nil {
		s.follow(plans)
	}
	for _, p := range s.pools {
		if !isDue(p) {
			continue
		}
		err := cmp.Or(readErr, p.Err)
		if err == nil {
			p.current, err = startChild(p.Command(), s.news)
		}
		if err != nil {
			s.fail(p, time.Now(), err.Error())
			continue
		}
		p.startAt = time.Now().Add(shortestLife)
		s.Log.Info("started a worker", "pool", p.Pool, "pid", p.current.cmd.Process.Pid)
	}
}

func (s *Pools) fail(p *pool, startedAt time.Time, failure string) {
	if time.Since(startedAt) > longestPoolRespite {
		p.respite.Reset()
	}
	p.failure, p.startAt = failure, startedAt.Add(p.respite.NextBackOff())
	s.Log.Error("the worker has failed, and will be started again", "pool", p.Pool, "error", failure)
}

func (s *Pools) take(n news) {
	c := n.from
	i := slices.IndexFunc(s.pools, func(p *pool) bool { return p.current == c || slices.Contains(p.finishing, c) })
	p := s.pools[i]
	if !n.ended {
		c.hear(n.report)
	}
	switch {
	case p.current != c && n.ended:
		p.finishing = slices.DeleteFunc(p.finishing, func(other *child) bool { return other == c })
	case p.current != c:
	case n.ended:
		p.current = nil
		if failure := c.failure(); failure != "" {
			s.fail(p, c.startedAt, failure)
		}
	case c.Stopping:
		p.current, p.finishing = nil, append(p.finishing, c)
		if c.Error != "" {
			s.fail(p, c.startedAt, c.Error)
		} else {
			p.respite.Reset()
		}
	case c.Unready == "":
		p.failure = ""
	}
}

// publish tells each worker of its predecessors, and updates States.
func (s *Pools) publish() {
	var states []PoolState
	for _, p := range s.pools {
		state := PoolState{Name: p.Pool, Transports: p.Transports, Failure: p.failure, Unready: cmp.Or(p.failure, starting)}
		if p.current != nil {
			p.current.tell(order{Others: p.busy(), Metrics: s.WantsMetrics})
			state.Unready, state.Metrics = cmp.Or(p.failure, p.current.Unready), p.current.Metrics
		}
		if p.current != nil || !p.isRemoved {
			states = append(states, state)
		}
	}
	s.states.Store(&states)
}

func (p *pool) busy() (handlers int) {
	for _, c := range p.finishing {
		handlers += c.Busy
	}
	return handlers
}

func (s *Pools) children() (all []*child) {
	for _, p := range s.pools {
		all = append(all, p.finishing...)
		if p.current != nil {
			all = append(all, p.current)
		}
	}
	return all
}

func (s *Pools) signal(signal syscall.Signal) {
	for _, c := range s.children() {
		_ = c.cmd.Process.Signal(signal) // it may have ended
	}
}
