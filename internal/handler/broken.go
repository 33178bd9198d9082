package handler

import (
	"sync"
	"time"
)

const (
	brokeClass = `Msgctl\ConnectionBroke`
	// turnPatience is how long a message keeps its slot while it waits for its turn.
	turnPatience = 500 * time.Millisecond
)

// breakOffs tells an outage, which strikes many messages, from one message whose attempts keep breaking off.
type breakOffs struct {
	mu            sync.Mutex
	worked        bool   // ever
	id, messageID string // of the first message that has broken off since the last success
	several       bool   // have since
}

func (b *breakOffs) succeeded() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.worked, b.id, b.messageID, b.several = true, "", "", false
}

// add reports whether no other message has broken off since the last success, and whether there has been one.
func (b *breakOffs) add(r *Request) (alone, worked bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.id == "" {
		b.id, b.messageID = r.ID, r.MessageID
	}
	b.several = b.several || b.id != r.ID && b.messageID != r.MessageID
	return !b.several, b.worked
}

// brokenConnections counts a message's second break as an attempt, unless others break too. Such a
// message may have broken others' connections, so those with one break take turns, and the rest run on.
type brokenConnections struct {
	breakOffs
	turn chan struct{}
}

func newBrokenConnections() *brokenConnections {
	return &brokenConnections{turn: make(chan struct{}, 1)}
}

func (b *brokenConnections) run(r *Request, handle func() (Result, error)) (Result, error) {
	if r.BrokeOffBefore {
		select {
		case b.turn <- struct{}{}:
			defer func() { <-b.turn }()
		case <-time.After(turnPatience):
			return failure(Unavailable, brokeClass, "its connection broke, and it waits for another such message to finish"), nil
		}
	}
	result, err := handle()
	if result.Verdict == Ack {
		b.succeeded()
	} else if result.BrokeOff {
		if alone, _ := b.add(r); alone && r.BrokeOffBefore {
			result = failure(Retry, brokeClass, "the connection broke twice while this message ran: %s", result.Error.Message)
			result.BrokeOff = true
		}
	}
	return result, err
}

// judgeMissingProgram tells a handler that cannot start from one that ends with status 126 or 127 for one message only.
// Either way it postpones the message the first time, so that it is not the next worker's first as well.
func (l *launcher) judgeMissingProgram(r *Request, p *process) (Result, error) {
	result := p.result(Unavailable, errorClass, p.ending())
	result.BrokeOff = true
	if alone, worked := l.missing.add(r); !alone || !worked || l.check() != nil {
		return result, l.cannotStart("%s", p.ending())
	} else if r.BrokeOffBefore {
		result.Verdict = Retry
	}
	return result, nil
}
