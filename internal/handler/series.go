package handler

import (
	"sync"
	"time"
)

const (
	// maxPrefetch is the most records that a process is sent ahead.
	maxPrefetch = 250
	// They are written in parts, so that the process has work while the rest are encoded.
	firstPartCount, partSize = 4, 24 << 10
)

var spareParts = sync.Pool{New: func() any { return new([]byte) }}

// Series is the messages that one slot has in hand. If a long-lived process takes records ahead, Handle sends it the whole series
// with the first of them. That spares each of the others a round trip through the pipes. Handle is still called for each in turn.
type Series struct {
	// Next returns the request for one more message, or nil.
	Next func() *Request
	// StartBy is when the bridge stops starting the later messages.
	StartBy time.Time
	// Withdraw is called as soon as it is certain that no message after the one in hand will start, so that those need not wait for it.
	Withdraw func()

	process *workerProcess
	offsets []int // in the process's input, of the records that were sent ahead and whose turn is yet to come
}

// Continues reports whether the next message has been sent ahead. If so, it must be handled next. If not, none of the rest will start.
func (s *Series) Continues() bool { return s != nil && len(s.offsets) > 0 }

// HasReply reports whether the next message has been answered already.
func (s *Series) HasReply() bool {
	return s.Continues() && s.process.hasBufferedLine()
}

// sendAhead follows the first record of the series.
func (s *Series) sendAhead(w *workerProcess) {
	// The process counts from its latest line, which it wrote before we read it. Its time is therefore up no later than ours.
	within := s.StartBy.Sub(w.answeredAt)
	if s.process != nil || within < time.Millisecond { // an earlier process has ended, or this one took long to start
		return
	}
	s.process = w
	part := spareParts.Get().(*[]byte)
	for len(s.offsets) < w.prefetch {
		r := s.Next()
		if r == nil {
			break
		}
		r.startWithin = within
		longer, err := w.protocol.encode(*part, r)
		if r.startWithin = 0; err != nil {
			break // it will meet the error again, as the first of a series
		}
		s.offsets, *part = append(s.offsets, w.sent+len(*part)), longer
		if len(s.offsets) == firstPartCount || len(longer) >= partSize {
			w.sendLater(part)
			part = spareParts.Get().(*[]byte)
		}
	}
	if len(*part) > 0 {
		w.sendLater(part)
	} else {
		spareParts.Put(part)
	}
}

// sendLater does not wait for room in the pipe, since the process may be waiting for us to read a reply. An error shows as a missing reply.
func (w *workerProcess) sendLater(part *[]byte) {
	earlier, written := w.written, make(chan int, 1)
	w.written, w.sent = written, w.sent+len(*part)
	go func() {
		before := <-earlier
		n, _ := w.records.Write(*part)
		written <- before + n
		*part = (*part)[:0]
		spareParts.Put(part)
	}()
}

// takeTurn returns the process that has the next record, and notes there that its reply is due.
func (s *Series) takeTurn() *workerProcess {
	w := s.process
	w.recordAt, w.wasSentAhead, s.offsets = s.offsets[0], true, s.offsets[1:]
	return w
}

// withdraw is for when the process will start none of the records that are left.
func (s *Series) withdraw() {
	if s.Continues() {
		s.offsets = nil
		s.Withdraw()
	}
}
