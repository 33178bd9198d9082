package consume

import (
	"sync/atomic"
	"time"

	"msgctl/internal/envelope"
	"msgctl/internal/transport"
)

// job is one claimed message on its way from the claim to its settlement.
type job struct {
	source  *source
	message *transport.Message
	// startBy is the last moment at which a slot may begin on it.
	startBy atomic.Pointer[time.Time]

	// Set by the slot.
	outcome outcome
	took    time.Duration
	fatal   error // the handler cannot start

	// Set by the loop.
	claimedAt time.Time
	waiting   bool      // it is a suspect, and other messages are still held
	overdue   bool      // it has been logged as outlasting redeliver_timeout
	retryAt   time.Time // before which it is not tried again to settle it
	half      int       // keeps it apart from the rest of a batch that was refused
	writing   bool      // a write about it is under way
	doubtful  bool      // an earlier try to settle it may have succeeded
}

// fate is what becomes of a message.
type fate int

const (
	released  fate = iota // untouched, because it was not started or was interrupted
	postponed             // because of an outage, at no attempt
	handled
	forwarded
	retried
	failed
	setAside
)

// outcome is a fate, and what has to be written to bring it about.
type outcome struct {
	fate fate
	to   *destination       // nil if nothing is written
	next transport.Outgoing // what is written there, or only the Delay of a release

	// If it is handled.
	followUps []transport.Parcel
	duplicate bool // the inbox had it
	settled   bool // the sql handler has removed its row

	// For the log.
	messageType string
	attempt     int
	cause       envelope.Error
}

// counts reports whether the outcome counts toward --limit.
func (o outcome) counts() bool { return o.fate >= handled }

// isFailure reports whether the outcome counts toward --failure-limit.
func (o outcome) isFailure() bool { return o.fate >= retried }
