package envelope

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	messenger = `Symfony\Component\Messenger\`

	// The stamps that we write exist in every Symfony version since 5.4.
	delayStamp         = messenger + `Stamp\DelayStamp`
	redeliveryStamp    = messenger + `Stamp\RedeliveryStamp`
	errorDetailsStamp  = messenger + `Stamp\ErrorDetailsStamp`
	sentToFailureStamp = messenger + `Stamp\SentToFailureTransportStamp`

	deduplicateStamp = messenger + `Stamp\DeduplicateStamp`

	// These are Symfony 8.2's.
	messageIDStamp = messenger + `Stamp\MessageIdStamp`
	outboxStamp    = messenger + `Stamp\OutboxStamp`
	chainStamp     = messenger + `Stamp\ChainStamp`
)

const (
	// historySize caps each list of stamps that we add to: the first and the
	// latest stay, as in SendFailedMessageForRetryListener.
	historySize = 10
	// maxErrorSize caps the text of one error, so that a row's size levels off.
	maxErrorSize = 8 << 10
	maxStampJSON = 1 << 20
)

// stamp reads the properties of one stamp. A missing property is the zero value.
type stamp interface {
	text(name string) string
	texts(name string) map[string]string
	object(name string) stamp // one without properties if there is none
	time(name string) time.Time
	json() []byte // of all its properties; nil past maxStampJSON
}

// field is a property of a new stamp: a string, an int64, a time.Time, an emptyList or nil.
type field struct {
	name  string
	value any
}

type emptyList struct{}

// Error is why an attempt failed, as an ErrorDetailsStamp holds it.
type Error struct {
	Class   string
	Code    string // an integer, unless PHP's exception had a string code
	Message string
}

// last returns the stamp in force, or one without properties.
func (e *Envelope) last(class string) stamp {
	if list := e.codec.stamps(class); len(list) > 0 {
		return list[len(list)-1]
	}
	return jsonStamp(nil)
}

func (e *Envelope) has(class string) bool { return len(e.codec.stamps(class)) > 0 }

func (e *Envelope) add(class string, fields ...field) {
	list := append(e.codec.stamps(class), e.codec.newStamp(class, fields))
	if extra := len(list) - historySize; extra > 0 {
		list = slices.Delete(list, 1, 1+extra)
	}
	e.codec.setStamps(class, list)
	e.restamped = true
}

func (e *Envelope) remove(classes ...string) {
	for _, class := range classes {
		if e.has(class) {
			e.codec.setStamps(class, nil)
			e.restamped = true
		}
	}
}

// RetryCount returns how many retries the message has used.
func (e *Envelope) RetryCount() int {
	n, _ := strconv.ParseInt(cmp.Or(e.last(redeliveryStamp).text("retryCount"), "0"), 10, 32)
	return int(max(n, 0))
}

// HoldsLock reports whether the application keeps a deduplication lock for the message.
func (e *Envelope) HoldsLock() bool { return e.has(deduplicateStamp) }

// HasChain reports whether further messages wait for a PHP worker to dispatch them.
func (e *Envelope) HasChain() bool { return e.has(chainStamp) }

func (e *Envelope) lastError() Error { return errorOf(e.last(errorDetailsStamp)) }

func errorOf(s stamp) Error {
	return Error{Class: s.text("exceptionClass"), Code: s.text("exceptionCode"), Message: s.text("exceptionMessage")}
}

// addError matches AddErrorDetailsStampListener: a repeated error is stamped once.
func (e *Envelope) addError(cause Error) {
	code, _ := strconv.ParseInt(cause.Code, 10, 64)
	cause = Error{Class: shorten(cause.Class), Code: strconv.FormatInt(code, 10), Message: shorten(cause.Message)}
	if cause != e.lastError() {
		e.add(errorDetailsStamp, field{"exceptionClass", cause.Class}, field{"exceptionCode", code},
			field{"exceptionMessage", cause.Message}, field{"flattenException", nil})
	}
}

func (e *Envelope) addDelay(delay time.Duration) {
	e.add(delayStamp, field{"delay", delay.Milliseconds()})
}

func (e *Envelope) addRedelivery(count int, now time.Time) {
	e.add(redeliveryStamp, field{"retryCount", int64(count)}, field{"redeliveredAt", now})
}

// shorten makes error text valid UTF-8 of a bounded size.
func shorten(text string) string {
	if len(text) > maxErrorSize {
		text = text[:maxErrorSize] + "…"
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

// StampRetry records a failed attempt that is to be repeated after delay.
func (e *Envelope) StampRetry(cause Error, delay time.Duration, now time.Time) {
	e.addError(cause)
	e.addDelay(delay)
	e.addRedelivery(e.RetryCount()+1, now)
}

// StampStillFailed records another failure of a message that stays in its failure transport. The retry
// count goes back to 0, because Symfony deletes a message there once its retries are used up.
func (e *Envelope) StampStillFailed(cause Error, delay time.Duration, now time.Time) {
	e.addError(cause)
	e.addDelay(delay)
	e.addRedelivery(0, now)
}

// StampFailure prepares the message for a failure transport, as
// SendFailedMessageToFailureTransportListener does, and notes its origin.
func (e *Envelope) StampFailure(cause Error, from Origin, now time.Time) {
	e.add(sentToFailureStamp, field{"originalReceiverName", from.Transport})
	e.StampStillFailed(cause, 0, now)
	e.headers.set(originNote, from.DSN)
}

// FailureStamps returns the classes of the stamps that failed attempts leave on a message.
func FailureStamps() []string {
	return []string{sentToFailureStamp, delayStamp, redeliveryStamp, errorDetailsStamp}
}

// StampRequeue prepares a failed message for its queue, with fresh retries.
// Its errors stay, as history.
func (e *Envelope) StampRequeue() {
	e.remove(sentToFailureStamp, delayStamp, redeliveryStamp)
	e.headers.remove(failureNotes...)
}
