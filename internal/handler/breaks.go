package handler

import "sync"

const (
	brokeClass = `Msgctl\ConnectionBroke`
	// maxBroken bounds the memory of broken connections, whose messages another worker may take.
	maxBroken = 10_000
)

// breaks tells an outage from a message that breaks its own connection: such a
// message runs alone next, and a second break counts as an attempt.
type breaks struct {
	alone sync.RWMutex

	mu     sync.Mutex
	broken map[[2]string]bool // messages during which a connection broke once
}

func keyOf(r *Request) [2]string { return [2]string{r.Receiver + r.Transport, r.ID} }

func (b *breaks) suspects(r *Request) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.broken[keyOf(r)]
}

func (b *breaks) note(r *Request, broke bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.broken == nil || len(b.broken) >= maxBroken {
		b.broken = map[[2]string]bool{}
	}
	if delete(b.broken, keyOf(r)); broke {
		b.broken[keyOf(r)] = true
	}
}

func (b *breaks) run(r *Request, handle func() (Result, error)) (Result, error) {
	again := b.suspects(r)
	if again {
		b.note(r, false)
		b.alone.Lock()
		defer b.alone.Unlock()
	} else {
		b.alone.RLock()
		defer b.alone.RUnlock()
	}
	result, err := handle()
	switch {
	case result.broke && again:
		return failure(Retry, brokeClass, "the connection broke twice while this message ran: %s", result.Error.Message), nil
	case result.broke:
		b.note(r, true)
	}
	return result, err
}
