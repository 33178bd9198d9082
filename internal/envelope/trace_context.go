package envelope

import (
	"regexp"
	"strings"
)

// TraceContext is W3C's, as its two headers have it.
type TraceContext struct{ Parent, State string }

const parentHeader, stateHeader = "traceparent", "tracestate"

// Each tracing bundle has a stamp class of its own, with a property or an array entry of its own naming. So we go by the form of the value.
var (
	stampedParent = regexp.MustCompile(`"([0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2})"`)
	stampedState  = regexp.MustCompile(`(?i)"trace_?state": ?"([^"\\]*)"`)
)

// TraceContext returns that of the message's headers, or else of the latest stamp of the application's that has one.
func (e *Envelope) TraceContext() (found TraceContext) {
	if parent := e.headers.get(parentHeader); parent != "" {
		return TraceContext{parent, e.headers.get(stateHeader)}
	}
	for _, class := range e.codec.stampClasses() {
		if strings.HasPrefix(class, messenger) {
			continue
		}
		properties := e.last(class).json()
		if parent := stampedParent.FindSubmatch(properties); parent != nil {
			found = TraceContext{Parent: string(parent[1])}
			if state := stampedState.FindSubmatch(properties); state != nil {
				found.State = string(state[1])
			}
		}
	}
	return found
}

// SetTraceContext writes the headers for those parts that are not empty.
func (e *Envelope) SetTraceContext(c TraceContext) {
	if c.Parent != "" {
		e.headers.set(parentHeader, c.Parent)
	}
	if c.State != "" {
		e.headers.set(stateHeader, c.State)
	}
}
