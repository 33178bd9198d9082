package process

import (
	"context"
	"slices"
	"sync"

	"msgctl/internal/handler"
)

// roster has the processes of a pool that are ready. Any goroutine may call it.
type roster[P Member] struct {
	mu      sync.Mutex
	changed sync.Cond
	size    int
	ready   map[P]*place
	idle    []P // the one that was used last comes last
	failure error
	watcher func(handler.Readiness)
}

// place is a process's time on the roster.
type place struct {
	left chan struct{}
	used bool
}

func newRoster[P Member]() *roster[P] {
	r := &roster[P]{size: 1, ready: map[P]*place{}, watcher: func(handler.Readiness) {}}
	r.changed.L = &r.mu
	return r
}

// update makes a change, and tells of it before the caller can act on it.
func (r *roster[P]) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	r.watcher(handler.Readiness{Ready: len(r.ready), Err: r.failure})
	r.changed.Broadcast()
}

func (r *roster[P]) add(process P) *place {
	at := &place{left: make(chan struct{})}
	r.update(func() {
		r.ready[process], r.failure = at, nil
		r.idle = slices.Insert(r.idle, 0, process)
		r.dropSurplus()
	})
	return at
}

func (r *roster[P]) resize(size int) {
	r.update(func() {
		r.size = size
		r.dropSurplus()
	})
}

func (r *roster[P]) dropSurplus() {
	for len(r.ready) > r.size && len(r.idle) > 0 {
		r.drop(r.idle[0])
		r.idle = slices.Delete(r.idle, 0, 1)
	}
}

func (r *roster[P]) drop(process P) {
	close(r.ready[process].left)
	delete(r.ready, process)
}

// take waits for an idle process. It fails if none is ready and the latest boot has failed, or when ctx ends.
func (r *roster[P]) take(ctx context.Context) (process P, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.idle) == 0 {
		defer context.AfterFunc(ctx, func() { r.update(func() {}) })()
	}
	for len(r.idle) == 0 {
		if ctx.Err() != nil {
			return process, ctx.Err()
		}
		if len(r.ready) == 0 && r.failure != nil {
			return process, r.failure
		}
		r.changed.Wait()
	}
	return r.takeAt(len(r.idle) - 1), nil
}

func (r *roster[P]) takeAt(i int) P {
	process := r.idle[i]
	r.idle = slices.Delete(r.idle, i, i+1)
	r.ready[process].used = true
	return process
}

// TakeIdle returns an idle process that fits, if there is one. Put or Drop must follow.
func (r *roster[P]) TakeIdle(fits func(P) bool) (process P, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.idle, fits); i >= 0 {
		return r.takeAt(i), true
	}
	return process, false
}

// Put gives back a process that can take another message.
func (r *roster[P]) Put(process P) {
	r.mu.Lock()
	wanted := len(r.ready) <= r.size && !process.HasExited()
	if wanted {
		r.idle = append(r.idle, process)
		r.changed.Signal()
	}
	r.mu.Unlock()
	if !wanted {
		r.Drop(process)
	}
}

// Drop gives back a process that is to be replaced.
func (r *roster[P]) Drop(process P) { r.update(func() { r.drop(process) }) }

// DropIdle has the idle processes that fit replaced.
func (r *roster[P]) DropIdle(fits func(P) bool) {
	r.update(func() {
		r.idle = slices.DeleteFunc(r.idle, func(process P) bool {
			goes := fits(process)
			if goes {
				r.drop(process)
			}
			return goes
		})
	})
}
