// Package transport declares what the commands need from a place that stores
// messages. Each subpackage implements it for one kind, and owns that driver.
package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"msgctl/internal/envelope"
)

// Causes that callers branch on.
var (
	// ErrUnreachable marks a fault that passes by itself, unlike a wrong password or a missing table.
	ErrUnreachable = errors.New("unreachable")
	// ErrRefused marks a write that failed because of a message in it.
	ErrRefused = errors.New("refused")
	// ErrUnstorable is an ErrRefused for a character that the database's encoding lacks.
	ErrUnstorable = fmt.Errorf("unstorable: %w", ErrRefused)
)

// AcceptLoss ends the error about a transport that could forget a message's only copy.
const AcceptLoss = `accept the risk with "check_durability: false" on the transport in msgctl.yaml`

// TargetError is a failure of the transport that a Move or a Dispatch writes to. The messages
// are still held in their source.
type TargetError struct{ Err error }

func (e *TargetError) Error() string { return e.Err.Error() }
func (e *TargetError) Unwrap() error { return e.Err }

// PartialError is the failure of a Send that has stored some of its messages.
type PartialError struct {
	Err    error
	Stored []bool
}

func (e *PartialError) Error() string { return e.Err.Error() }
func (e *PartialError) Unwrap() error { return e.Err }

// Stored reports whether a Send that returned err has stored its i-th message.
func Stored(err error, i int) bool {
	partial, ok := errors.AsType[*PartialError](err)
	return err == nil || ok && partial.Stored[i]
}

// Message is one stored message.
type Message struct {
	ID string
	envelope.Encoded
	// Size is the stored size. Past envelope.MaxSize the body is not read, nor are headers of that size.
	Size int
	// Claimed is set in listings, on a message that a worker holds.
	Claimed bool
	// Waited is how long it had been available when it was read: negative if it is delayed, and 0 if that is not known.
	Waited time.Duration
	Delivery
	// Hints is set by a broker.
	Hints *envelope.Hints
	// Sent is set by a Move once another server has stored the message's replacement. Only the removal of the original is then left to do.
	Sent    bool
	Receipt Receipt
	// History, if set, is written by a table in the transaction that settles the message.
	History *HistoryEntry

	madeUpID string
}

// Delivery is what a claim knows of a message beyond its content.
type Delivery struct {
	// Deaths counts the workers that died holding the message. SoleDeaths counts those of
	// them that held nothing else, and whose death is yet to be counted as an attempt.
	Deaths, SoleDeaths int
	// NearLimit is set if its broker has counted a redelivery of it, and will drop it after too many.
	NearLimit bool
	// Key is set by a claim that goes by keys, and Permit by a Limiter.
	Key    string
	Permit int64
	// Via is set by a broker.
	Via *Via
	// Rejected is set by a worker on a message that has failed for good. A broker that has dead letters is told so.
	Rejected bool
}

// Via is what Symfony's receiver for a broker would tell the application about a message. The bundle makes stamps of it.
type Via struct {
	Kind  string `json:"kind"`
	ID    string `json:"id"`
	Queue string `json:"queue"`
	// Properties go by the names that PHP's AMQPEnvelope has for them.
	Properties map[string]any `json:"properties,omitempty"`
}

// Receipt is the transport's own record of a Message that it handed out.
type Receipt interface {
	// Fingerprint identifies a message that has no id of its own, or returns "".
	Fingerprint(body string) string
}

// Dated is a Receipt that knows when its message was sent, is due, and was last claimed. The last may be zero.
type Dated interface {
	Times() (created, available, claimed time.Time)
}

// SetInHandler tells the message's transport whether a handler has it, if that matters to its Receipt.
func (m *Message) SetInHandler(is bool) {
	if r, matters := m.Receipt.(interface{ SetInHandler(bool) }); matters {
		r.SetInHandler(is)
	}
}

// Oversized reports whether the body was left unread.
func (m *Message) Oversized() bool { return m.Size > envelope.MaxSize }

// Decode returns the message's envelope, with a message id.
// With opaque, its transport has a serializer of the application's own. defaultType may be empty.
func (m *Message) Decode(opaque bool, defaultType string) (*envelope.Envelope, error) {
	if err := envelope.CheckSize(m.Size); err != nil {
		return nil, err
	}
	decode := envelope.Decode
	if opaque {
		decode = envelope.DecodeOpaque
	}
	e, err := decode(m.WithDefaultType(defaultType))
	if err == nil && e.MessageID() == "" {
		id := cmp.Or(m.madeUpID, m.Receipt.Fingerprint(m.Body))
		if id == "" {
			id = uuid.NewString()
			m.madeUpID = id
		}
		e.SetMessageID(id)
	}
	return e, err
}

// MadeUpID returns the id that Decode had to make up, if any. A redelivery will have another.
func (m *Message) MadeUpID() string { return m.madeUpID }

// Outgoing is a message to write.
type Outgoing struct {
	envelope.Encoded
	Delay time.Duration
	Hints *envelope.Hints // may be nil
	// At, if it is set, is when a table takes the message to be due, in place of the Delay. It may be in the past.
	At time.Time
}

// Move replaces a message by another. If the message is oversized, the parts that were not read are kept as they are stored.
type Move struct {
	From *Message
	Outgoing
}

// Outbound is messages for one transport.
type Outbound struct {
	To       Sender
	Messages []Outgoing
}

// AddOutbound adds messages to the list's entry for their transport.
func AddOutbound(outbound []Outbound, to Sender, messages ...Outgoing) []Outbound {
	i := slices.IndexFunc(outbound, func(p Outbound) bool { return p.To == to })
	if i < 0 {
		i, outbound = len(outbound), append(outbound, Outbound{To: to})
	}
	outbound[i].Messages = append(outbound[i].Messages, messages...)
	return outbound
}

// Limit bounds one read. The first message is read whatever its size.
type Limit struct {
	Count, Bytes int
	// PerKey is how many messages of one ordered key Claim may take. Each may run only once the one before it has been deleted.
	PerKey int
	// MinAge makes Claim take messages only if one of them has waited for so long. NextDue then says when one will have.
	MinAge time.Duration
	// SkipTargets makes Claim pass over messages that are marked for these outbox targets, if it can.
	SkipTargets []string
	// Horizon is how far ahead an empty Claim looks for a delayed message.
	Horizon time.Duration
	// Thorough makes an empty Claim Unsure until an Index has been checked against its table.
	Thorough bool
}

// Batch is the result of a Claim.
type Batch struct {
	Messages []*Message
	// NextDue, if not zero, is when an empty queue will have a message.
	NextDue time.Duration
	// Unsure is set if there are no messages only because the answer has not come yet.
	Unsure bool
	// Warning, if set, is for the log.
	Warning string
	// Rest, if not zero, is how long no Claim can succeed.
	Rest time.Duration
	// StartBy is set by a Limiter. A message that has not started by then must be released.
	StartBy time.Time
}

// Sender writes messages.
type Sender interface {
	// CheckSend reports why Send cannot work, and writes nothing.
	CheckSend(ctx context.Context) error
	// Send returns nil only once all the messages are stored for good.
	Send(ctx context.Context, messages []Outgoing) error
}

// Holder hands out messages and settles them.
//
// Every method that takes messages is fenced: it returns as lost those that
// have changed since they were read, and writes nothing about them anywhere.
// So a call that failed, even with an unknown outcome, can be repeated.
// Calls about one message must not overlap, and nor must two Claims. All others may.
type Holder interface {
	// CheckReceive reports why the other methods cannot work, and writes nothing.
	CheckReceive(ctx context.Context) error
	// Claim takes available messages, oldest first. If it fails, the messages
	// that it returns may be claimed all the same, and should be released.
	Claim(ctx context.Context, limit Limit) (Batch, error)
	// Lease is how long a claim lasts unless it is refreshed.
	Lease() time.Duration
	// CountReady counts the messages that Claim could take, up to limit.
	CountReady(ctx context.Context, limit int) (int, error)
	// Refresh extends the claims on messages, or claims listed ones.
	Refresh(ctx context.Context, messages []*Message) (lost []*Message, err error)
	// Release gives messages back unchanged, to be available after delay.
	Release(ctx context.Context, messages []*Message, delay time.Duration) (lost []*Message, err error)
	// Delete removes messages.
	Delete(ctx context.Context, messages []*Message) (lost []*Message, err error)
}

// Receiver is a Holder that can also replace its messages, fenced in the same way.
type Receiver interface {
	Holder
	// Move writes to a transport, which may be this one, and removes the
	// originals: in one transaction if it can, and otherwise in that order.
	Move(ctx context.Context, to Sender, moves []Move) (lost []*Message, err error)
	// Dispatch writes follow-ups and removes their parents, in the manner of Move.
	// It sends those for other servers with SendFollowUps.
	Dispatch(ctx context.Context, parents []*Settlement) (lost []*Message, err error)
}

// Unknown stands for a figure that a transport cannot give.
const Unknown = -1

// Backlog counts a transport's messages by state. All but Ready may be Unknown.
type Backlog struct {
	Ready, Delayed, InFlight int64
	Expired                  int64         // claims older than redeliver_timeout
	OldestAge                time.Duration // of the messages that are ready, postponed, or retried past max_retries
	// Postponed counts those of the delayed messages that only wait for an outage to end.
	Postponed int64
	// PostponedInAnyState also counts those that are ready again, or are being tried again.
	PostponedInAnyState int64
	// ExpiredAge is the time since the first claim expired, and ClaimAge since the latest was made or refreshed. Only tables tell them.
	ExpiredAge, ClaimAge time.Duration
}

// Total counts the messages in every state that can be counted.
func (b Backlog) Total() int64 {
	return b.Ready + max(b.Delayed, 0) + max(b.InFlight, 0) + max(b.Expired, 0)
}

// Transport is all that every kind can do.
type Transport interface {
	Sender
	Receiver
	Backlog(ctx context.Context) (Backlog, error)
}

// LateCounter is a Transport that knows how long each message has waited.
type LateCounter interface {
	// CountLate counts the ready messages that have waited for longer than limit.
	CountLate(ctx context.Context, limit time.Duration) (int64, error)
}

// Peeker is a Receiver that can look at several queues of its table in one query.
type Peeker interface {
	// Peek returns the time until each queue has a message: 0 if it has one now, and Unknown if none is due within the horizon.
	Peek(ctx context.Context, queues []Receiver, horizon time.Duration) ([]time.Duration, error)
}

// Clocked is a Transport whose producers write their own idea of the time.
type Clocked interface {
	// ClockWarning describes messages from the future among so many of the newest, or returns "".
	ClockWarning(ctx context.Context, newest int) (string, error)
}

// ClockSample is how many messages a routine ClockWarning looks at. It is small enough to be cheap.
const ClockSample = 100

// Browser is a Transport whose messages can be read without claiming them.
type Browser interface {
	Transport
	// Browse fixes the messages to read: those with the given ids, or all that
	// are there now. The result can be read any number of times.
	Browse(ctx context.Context, ids []string) (Listing, error)
}

// Listing is a fixed set of messages.
type Listing interface {
	// Page reads the messages after the given one, or from the start if that is nil, in a stable order. An empty page is the end.
	Page(ctx context.Context, after *Message, limit Limit) ([]*Message, error)
}

// Purger is a Listing that can delete its messages without reading them.
type Purger interface {
	// Purge leaves the messages that are claimed and, unless spare is empty, those that may have that text in them.
	Purge(ctx context.Context, spare string, deleted func(count int)) error
}

// PagedSender is a Sender that stores all of more messages than fit in memory, or none.
type PagedSender interface {
	// SendPages allows the time that so many messages of so many bytes in all can take, and making for pages to make them.
	SendPages(ctx context.Context, count, size int, making time.Duration, pages Pages) error
}

// Pages calls write with each page of some messages, until that fails.
type Pages func(write func([]Outgoing) error) error

// CompareIDs gives the order of a Listing, whose ids are numbers, or several with "-" between them.
func CompareIDs(a, b string) int {
	return slices.CompareFunc(strings.Split(a, "-"), strings.Split(b, "-"), func(x, y string) int {
		return cmp.Or(len(x)-len(y), strings.Compare(x, y))
	})
}
