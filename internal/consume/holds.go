package consume

import (
	"sync"
	"time"

	"msgctl/internal/transport"
)

// holdLapse is how long a hold is reported after its message was last tried. Another worker may have the message by then.
const holdLapse = time.Minute

// holds are the messages that keep ordered brokers waiting.
// Only their worker knows of them, so it tells the fleet. Any goroutine may call it.
type holds struct {
	mu       sync.Mutex
	bySource map[string]hold
}

type hold struct {
	transport.Running
	since, triedAt time.Time
}

// note takes the latest outcome of an ordered broker, which has one message under way at a time.
func (h *holds) note(j *job, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	name := j.Source.Name
	if !j.outcome.HoldsUp {
		delete(h.bySource, name)
		return
	}
	if h.bySource == nil {
		h.bySource = map[string]hold{}
	}
	current, goesOn := h.bySource[name]
	if !goesOn {
		current.since = now
	}
	current.Running = transport.Running{Transport: name, ID: j.ID, MessageID: j.about.MessageID, Type: j.about.Type, HoldsUp: true}
	current.triedAt = now
	h.bySource[name] = current
}

func (h *holds) list(now time.Time) (list []transport.Running) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, current := range h.bySource {
		if now.Sub(current.triedAt) < holdLapse {
			current.Seconds = now.Sub(current.since).Seconds()
			list = append(list, current.Running)
		}
	}
	return list
}
