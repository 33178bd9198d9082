package config

import (
	"cmp"
	"strings"
	"time"

	"msgctl/internal/config/tree"
)

// readByType reads a setting that is one value, or a map from message types to values.
func readByType[T any](n *tree.Node, read func(*tree.Node) T) map[string]T {
	if n.Is(tree.Null) {
		return nil
	} else if len(n.Entries()) == 0 {
		return map[string]T{"*": read(n)}
	}
	values := map[string]T{}
	for _, entry := range n.Entries() {
		values[strings.TrimPrefix(entry.Key, `\`)] = read(entry)
	}
	return values
}

// forType returns the value for a message type, which it matches as routing does. The
// type may be a serialized type name, which then stands for its class.
func forType[T any](c *Config, values map[string]T, messageType string) (value T, found bool) {
	value, found = values[messageType]
	if found || len(values) == 0 {
		return value, found
	}
	if value, found := values["*"]; found && len(values) == 1 {
		return value, true
	}
	for _, pattern := range typePatterns(cmp.Or(c.Answer.Types[messageType], messageType)) {
		value, found = values[pattern]
		if found {
			break
		}
	}
	return value, found
}

// TimeoutOf returns how long a type's handler may run on a transport, which is 0 for no limit, and whether its settings say.
func (c *Config) TimeoutOf(t *Transport, messageType string) (time.Duration, bool) {
	return forType(c, t.Timeouts, messageType)
}
