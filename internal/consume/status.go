package consume

import (
	"errors"
	"fmt"
	"time"
)

// Outcomes are the values of Observation.Outcome.
var Outcomes = []string{"handled", "forwarded", "duplicate", "retried", "failed", "set_aside", "postponed", "claim_lost"}

// Observation is what became of one message. A span that is not known is 0.
type Observation struct {
	Transport, Outcome string
	Waited, Took       time.Duration
}

// Slots returns how many messages may be handled at once. It may be called at any time.
func (w *Worker) Slots() int { return w.slots.count() }

// Ready reports why the worker cannot do all its work just now. It may be called at any time.
func (w *Worker) Ready() error {
	if !w.running.Load() {
		return errors.New("starting or stopping")
	}
	for _, s := range w.sources {
		if s.down.Load() {
			return fmt.Errorf("waiting for the transport %q", s.Name)
		}
	}
	for _, d := range w.destinations {
		if d.down.Load() {
			return fmt.Errorf("waiting for the target %q", d.name)
		}
	}
	return nil
}
