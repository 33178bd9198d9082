package process

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"msgctl/internal/handler"
)

type member struct{ exited chan struct{} }

func (m *member) Exited() <-chan struct{} { return m.exited }

func (m *member) HasExited() bool {
	select {
	case <-m.exited:
		return true
	default:
		return false
	}
}

// rig is a pool whose processes take a second to boot and a second to end.
type rig struct {
	*Pool[*member]
	t            *testing.T
	boots, alive atomic.Int64
	fault        atomic.Pointer[error]
	told         atomic.Pointer[handler.Readiness]
	stop         context.CancelFunc
	lingers      time.Duration // as it ends
}

func (r *rig) Boot(context.Context) (*member, error) {
	r.boots.Add(1)
	time.Sleep(time.Second)
	if fault := r.fault.Load(); fault != nil {
		return nil, *fault
	}
	r.alive.Add(1)
	return &member{make(chan struct{})}, nil
}

func (r *rig) End(*member) error {
	time.Sleep(time.Second + r.lingers)
	r.alive.Add(-1)
	return nil
}

func inRig(t *testing.T, size int, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t}
		var opts handler.Options
		opts.Taking, r.stop = context.WithCancel(t.Context())
		opts.Log, opts.GiveUp = slog.New(slog.DiscardHandler), func(error) { r.stop() }
		r.Pool = NewPool[*member](r, opts)
		r.Resize(size)
		test(r)
		r.Close()
		if r.alive.Load() != 0 {
			t.Error("a process outlives its pool")
		}
	})
}

func (r *rig) watch() { r.Watch(func(told handler.Readiness) { r.told.Store(&told) }) }

func (r *rig) expect(after time.Duration, ready, alive int) {
	r.t.Helper()
	time.Sleep(after)
	synctest.Wait()
	if got := r.told.Load().Ready; got != ready || r.alive.Load() != int64(alive) {
		r.t.Fatalf("%d are ready and %d alive, want %d and %d", got, r.alive.Load(), ready, alive)
	}
}

func TestPoolKeepsAProcessForEachSlot(t *testing.T) {
	inRig(t, 3, func(r *rig) {
		r.watch()
		r.expect(0, 0, 0)
		r.expect(time.Second, 3, 3)

		unfit, _ := r.Take()
		r.Drop(unfit)
		r.expect(0, 2, 3) // its successor waits for it to end
		r.expect(2*time.Second, 3, 3)

		idle, _ := r.Take()
		r.Put(idle)
		close(idle.exited)
		r.expect(0, 2, 3)
		r.expect(2*time.Second, 3, 3)

		first, _ := r.Take()
		second, _ := r.Take()
		r.Resize(1)
		r.expect(time.Minute, 2, 2) // those at work stay
		r.Put(first)
		r.Put(second)
		r.expect(time.Minute, 1, 1)

		r.Resize(4)
		r.expect(time.Second, 4, 4)
		r.stop()
		r.expect(time.Second, 0, 0)
	})
}

func TestPoolThatNobodyWatchesBootsOnItsFirstMessage(t *testing.T) {
	inRig(t, 2, func(r *rig) {
		time.Sleep(time.Minute)
		if r.boots.Load() > 0 {
			t.Fatal("it has booted a process for nothing")
		}
		process, err := r.Take()
		if err != nil {
			t.Fatal(err)
		}
		r.Put(process)
	})
}

func TestFailedBootsAreRepeatedLessAndLessOften(t *testing.T) {
	inRig(t, 1, func(r *rig) {
		outage := errors.New("a deploy is under way")
		r.fault.Store(&outage)
		r.watch()
		r.expect(time.Minute, 0, 0)
		if _, err := r.Take(); !errors.Is(err, outage) || r.told.Load().Err == nil || r.boots.Load() > 20 {
			t.Fatalf("got %v after %d boots", err, r.boots.Load())
		}
		r.fault.Store(nil)
		r.expect(longestRespite+time.Second, 1, 1)
	})
}

func TestProcessThatDoesNotExitIsReported(t *testing.T) {
	inRig(t, 1, func(r *rig) {
		r.lingers = time.Minute
		r.watch()
		process, _ := r.Take()
		r.Drop(process)
		r.expect(exitHint, 0, 1)
		if err := r.told.Load().Err; !errors.Is(err, errSlowExit) {
			t.Fatalf("got %v", err)
		}
		r.expect(time.Minute, 1, 1)
	})
}

func TestHandlerThatCannotStartStopsTheWorker(t *testing.T) {
	inRig(t, 1, func(r *rig) {
		r.fault.Store(new(fmt.Errorf("%w: no such command", handler.ErrCannotStart)))
		if _, err := r.Take(); !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v", err)
		}
	})
}
