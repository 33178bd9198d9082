package consume

import (
	"context"
	"sync"
	"time"
)

// The zero time stands for "never" in the two functions below.

func due(at, now time.Time) bool { return !at.IsZero() && !now.Before(at) }

func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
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

// throttle lets one event a second through.
type throttle struct {
	mu   sync.Mutex
	last time.Time
}

func (t *throttle) allow() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.last) < time.Second {
		return false
	}
	t.last = time.Now()
	return true
}
