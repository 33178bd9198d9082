package envelope

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Redeliveries returns when the message was retried or failed, oldest first.
func (e *Envelope) Redeliveries() (times []time.Time) {
	for _, s := range e.codec.stamps(redeliveryStamp) {
		times = append(times, s.time("redeliveredAt"))
	}
	return times
}

// Errors returns the different errors that the message has met, oldest first.
func (e *Envelope) Errors() (all []Error) {
	for _, s := range e.codec.stamps(errorDetailsStamp) {
		all = append(all, errorOf(s))
	}
	return all
}

// PastAttempts counts the failed attempts since the message was sent or requeued. A final failure is
// stamped with a retry count of 0, so each such stamp adds one to the highest retry count.
func (e *Envelope) PastAttempts() int {
	retries, failures := 0, 0
	for _, s := range e.codec.stamps(redeliveryStamp) {
		n, _ := strconv.Atoi(s.text("retryCount"))
		retries = max(retries, n)
		if n == 0 {
			failures++
		}
	}
	return retries + failures
}

// exceptions returns the latest error and then its causes, if PHP recorded them.
func (e *Envelope) exceptions() (chain []stamp) {
	const maxCauses = 10
	for s := e.last(errorDetailsStamp).object("flattenException"); s.text("class") != "" && len(chain) < maxCauses; s = s.object("previous") {
		chain = append(chain, s)
	}
	return chain
}

// Causes returns what led to the latest error. The last one is its root cause.
func (e *Envelope) Causes() (causes []Error) {
	for i, s := range e.exceptions() {
		if i > 0 {
			causes = append(causes, Error{Class: s.text("class"), Message: s.text("message")})
		}
	}
	return causes
}

// Trace returns the stack trace of the latest error and of its causes.
func (e *Envelope) Trace() string {
	var parts []string
	for _, s := range e.exceptions() {
		parts = append(parts, fmt.Sprintf("%s: %s\nat %s:%s\n%s", s.text("class"), s.text("message"), s.text("file"), s.text("line"),
			cmp.Or(s.text("traceAsString"), s.text("trace_as_string"))))
	}
	return strings.Join(parts, "\nCaused by ")
}

// Stamps returns the properties of each stamp as JSON, by class and oldest first. A stamp of more than 1 MiB is given as null.
func (e *Envelope) Stamps() map[string][]json.RawMessage {
	all := map[string][]json.RawMessage{}
	for _, class := range e.codec.stampClasses() {
		for _, s := range e.codec.stamps(class) {
			all[class] = append(all[class], s.json())
		}
	}
	return all
}
