package handler

import (
	"time"
)

const (
	brokeClass = `Msgctl\ConnectionBroke`
	// turnPatience is how long a message keeps its slot while it waits for its turn.
	turnPatience = 500 * time.Millisecond
)

// brokenConnections tells an outage from a message that breaks its own connection: the second break counts as an attempt.
// Such a message may have broken others' connections too. Those with one break therefore take turns, and the rest run on.
type brokenConnections struct{ turn chan struct{} }

func newBrokenConnections() brokenConnections { return brokenConnections{make(chan struct{}, 1)} }

func (b brokenConnections) run(r *Request, handle func() (Result, error)) (Result, error) {
	if !r.BrokeOffBefore {
		return handle()
	}
	select {
	case b.turn <- struct{}{}:
		defer func() { <-b.turn }()
	case <-time.After(turnPatience):
		return failure(Unavailable, brokeClass, "its connection broke, and it waits for another such message to finish"), nil
	}
	result, err := handle()
	if result.BrokeOff {
		result = failure(Retry, brokeClass, "the connection broke twice while this message ran: %s", result.Error.Message)
		result.BrokeOff = true
	}
	return result, err
}

// judgeMissingProgram tells a handler that cannot start from one that ends with status 126 or 127 for some messages only.
// It postpones the message, so that it is not the next worker's first as well. That costs an attempt
// only if it has happened to this message before, and the handler has worked for another one since.
func (l *launcher) judgeMissingProgram(r *Request, p *process) (Result, error) {
	result := p.result(Unavailable, errorClass, p.ending())
	result.BrokeOff = true
	switch {
	case r.BrokeOffBefore && l.works.Load():
		result.Verdict = Retry
	case !l.works.Swap(false):
		return result, l.cannotStart("%s", p.ending())
	}
	return result, nil
}
