package envelope

import (
	"cmp"
	"fmt"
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

// Trace returns the stack trace of the latest error and of its causes, if PHP recorded one.
func (e *Envelope) Trace() string {
	const maxCauses = 10
	var parts []string
	for s := e.last(errorDetailsStamp).object("flattenException"); s.text("class") != "" && len(parts) < maxCauses; s = s.object("previous") {
		parts = append(parts, fmt.Sprintf("%s: %s\nat %s:%s\n%s", s.text("class"), s.text("message"), s.text("file"), s.text("line"),
			cmp.Or(s.text("traceAsString"), s.text("trace_as_string"))))
	}
	return strings.Join(parts, "\nCaused by ")
}
