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
	several       bool   // another message has broken off since then too
}

func (b *breakOffs) succeeded() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.worked, b.id, b.messageID, b.several = true, "", "", false
}

// add notes that a message has broken off. It reports whether no other message has
// done so since the last success, and whether any message has ever succeeded.
func (b *breakOffs) add(r *Request) (alone, worked bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.id == "" {
		b.id, b.messageID = r.ID, r.MessageID
	}
	b.several = b.several || b.id != r.ID && b.messageID != r.MessageID
	return !b.several, b.worked
}

// brokenConnections counts it as a failed attempt when a message's connection breaks for the second
// time, unless other messages break off too. One message can break the connections of others, so
// messages that have broken off before run one at a time. All other messages run as usual.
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

// judgeMissingProgram tells a handler that cannot start from a handler that ends with status 126 or 127 for one message
// only. In both cases the message is postponed the first time, so that the next worker does not begin with the same message.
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
