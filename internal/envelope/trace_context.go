package envelope

import (
	"regexp"
	"strings"
)

// TraceContext is a W3C trace context: the values of the traceparent and tracestate headers.
type TraceContext struct{ Parent, State string }

const parentHeader, stateHeader = "traceparent", "tracestate"

// Each tracing bundle has its own stamp class, and its own name for the property or array entry that
// holds the context. The traceparent is therefore recognised by the form of its value.
var (
	stampedParent = regexp.MustCompile(`"([0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2})"`)
	stampedState  = regexp.MustCompile(`(?i)"trace_?state": ?"([^"\\]*)"`)
)

// TraceContext returns the trace context in the message's headers. If they have none,
// it looks in the latest stamp of each class that is not Messenger's own.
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
