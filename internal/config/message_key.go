package config

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"

	"msgctl/internal/envelope"
)

// maxKey is the longest key that is stored as it is.
const maxKey = 200

// KeyOf returns a message's key in ASCII, or "" if it has none. e is nil for a message that cannot be decoded.
// If the payload lacks the field that the settings name, that field is returned as missing.
func (c *Config) KeyOf(t *Transport, e *envelope.Envelope) (key, missing string) {
	switch {
	case t.Key == nil && e == nil:
		key = t.RelayTo
	case t.Key == nil:
		key, _ = e.OutboxTarget()
		key = cmp.Or(key, t.RelayTo)
	case e != nil:
		path := c.KeyField(t, e)
		if path == "" {
			return "", ""
		}
		if key, noted := e.NotedKey(path); noted && len(key) <= maxKey && !strings.ContainsFunc(key, isUnprintable) {
			return key, ""
		}
		var found bool
		key, found = e.Field(path)
		if !found {
			return "", path
		}
	}
	return storedKey(key), ""
}

// KeyField returns the field that has a message's key, or "" if its type has none.
func (c *Config) KeyField(t *Transport, e *envelope.Envelope) string {
	path, _ := forType(c, t.Key, e.Type())
	return path
}

// SkimKey is KeyOf for the usual message of an ordered outbox without a key, and does not decode it.
// If it reports true, the message has also never been retried, failed or postponed.
func (t *Transport) SkimKey(m envelope.Encoded) (key string, ok bool) {
	if t.Key != nil {
		return "", false
	}
	// With relay_to, a target that was skimmed from the payload would take the place of the true one.
	target, ok := m.SkimTarget()
	return storedKey(cmp.Or(target, t.RelayTo)), ok && (target == "" || t.RelayTo == "")
}

func isUnprintable(r rune) bool { return r < ' ' || r > '~' }

func storedKey(key string) string {
	if strings.ContainsFunc(key, isUnprintable) || strings.Contains(key, `\`) {
		key = strings.TrimSuffix(strconv.QuoteToASCII(key)[1:], `"`)
	}
	if len(key) > maxKey {
		key = fmt.Sprintf("%s...%x", key[:maxKey/2], sha256.Sum256([]byte(key)))
	}
	return strings.Clone(key)
}
