package config

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"msgctl/internal/config/tree"
	"msgctl/internal/envelope"
)

const (
	defaultHistoryRetention = 14 * 24 * time.Hour
	maxHistoryFields        = 20
)

// History says what is kept of each attempt, and for how long.
type History struct {
	Retention time.Duration
	Fields    []string // paths in the payload
}

// history reads a history setting, and takes what the setting leaves out from inherited. It returns nil if history is off.
func (r *reader) history(n *tree.Node, inherited *History) *History {
	if n.Is(tree.Null) {
		return inherited
	} else if !r.enabled(n) {
		return nil
	}
	h := *cmp.Or(inherited, &History{Retention: defaultHistoryRetention})
	h.Retention = cmp.Or(r.duration(n.Get("retention")), h.Retention)
	if fields := n.Get("fields"); fields.Is(tree.List) && len(fields.Items) <= maxHistoryFields {
		h.Fields = nil
		for _, field := range fields.Items {
			h.Fields = append(h.Fields, r.fieldPath(field))
		}
	} else if !fields.Is(tree.Null) {
		r.fail(fields, "expected a list of up to %d fields, as in [orderId, customer.email]", maxHistoryFields)
	}
	return &h
}

func (r *reader) fieldPath(n *tree.Node) string {
	path, _ := r.textFrom(n)
	if slices.Contains(strings.Split(path, "."), "") {
		r.fail(n, "expected a field of the payload, such as orderId or order.id")
	}
	return path
}

// Keeps reports whether the transport's history records a field, either as a listed field or as the key of some message type.
func (t *Transport) Keeps(path string) bool {
	for _, key := range t.Key {
		if key == path {
			return t.History != nil
		}
	}
	return t.History != nil && slices.Contains(t.History.Fields, path)
}

// KeptFields returns those fields of a message that the transport's history keeps: the listed ones, and its key.
func (c *Config) KeptFields(t *Transport, e *envelope.Envelope) (fields map[string]string) {
	paths := t.History.Fields
	if key, _ := forType(c, t.Key, e.Type()); key != "" && !slices.Contains(paths, key) {
		paths = append(slices.Clip(paths), key)
	}
	for _, path := range paths {
		if value, _ := e.Field(path); value != "" && fields == nil {
			fields = map[string]string{path: value}
		} else if value != "" {
			fields[path] = value
		}
	}
	return fields
}

// HasHistory reports whether any transport may keep a history.
func (c *Config) HasHistory() bool {
	return c.history != nil || slices.ContainsFunc(c.Transports, func(t *Transport) bool { return t.History != nil })
}
