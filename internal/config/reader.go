package config

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"msgctl/internal/config/tree"
	"msgctl/internal/symfony/files"
)

// Sources says, by key, where values came from.
type Sources map[string]string

// reader turns nodes into values, and remembers the first that it could not.
type reader struct {
	resolver *files.Resolver
	sources  Sources // may be nil
	err      error
}

func (r *reader) fail(n *tree.Node, format string, args ...any) {
	if r.err == nil {
		r.err = n.Errorf(format, args...)
	}
}

// raw returns a scalar as written, or "" for a missing value.
func (r *reader) raw(n *tree.Node) string {
	switch {
	case n.Is(tree.Null):
	case n.Tag != "":
		r.fail(n, "the tag %s needs PHP: give the value in msgctl.yaml", n.Tag)
	case !n.Is(tree.Scalar):
		r.fail(n, "expected a single value")
	default:
		return n.Text
	}
	return ""
}

// textFrom returns a scalar with its placeholders filled in, and where it came from.
func (r *reader) textFrom(n *tree.Node) (text, source string) {
	if n.Is(tree.Null) {
		return "", ""
	}
	text, parts, err := r.resolver.Expand(r.raw(n), files.Placeholders)
	if err != nil {
		r.fail(n, "%w", err)
	}
	return text, strings.Join(append([]string{n.Source}, parts...), ", ")
}

func (r *reader) text(n *tree.Node) string {
	text, source := r.textFrom(n)
	if source != "" && r.sources != nil {
		r.sources[n.Key] = source
	}
	return text
}

// enabled reads a switch that may also be a map of settings.
func (r *reader) enabled(n *tree.Node) bool {
	if n.Is(tree.Map) {
		n = n.Get("enabled")
		if n == nil {
			return true
		}
	}
	if n.Is(tree.Null) {
		return n != nil
	}
	text := r.text(n)
	if !files.Truthy(text) && !slices.Contains([]string{"", "0", "false", "off", "no"}, strings.ToLower(text)) {
		r.fail(n, "expected true or false")
	}
	return files.Truthy(text)
}

func (r *reader) number(n *tree.Node, fallback, lowest, highest float64) float64 {
	text := r.text(n)
	if text == "" {
		return fallback
	}
	value, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	if err != nil || !(value >= lowest && value <= highest) {
		r.fail(n, "%q is not a number from %.0f to %.0f", text, lowest, highest)
	}
	return value
}

func (r *reader) integer(n *tree.Node, fallback, lowest, highest int64) int64 {
	value := r.number(n, float64(fallback), float64(lowest), float64(highest))
	if value != math.Trunc(value) {
		r.fail(n, "expected a whole number")
	}
	return int64(value)
}

func (r *reader) milliseconds(n *tree.Node, fallback time.Duration) time.Duration {
	return time.Duration(r.integer(n, fallback.Milliseconds(), 0, MaxDelay.Milliseconds())) * time.Millisecond
}

// ParseDuration reads Symfony's number of seconds, or a duration such as 90s or 5m.
func ParseDuration(text string) (time.Duration, error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	} else if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil {
		text = strconv.FormatUint(24*days, 10) + "h"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, errors.New("give a number of seconds, or a duration such as 90s or 5m")
	}
	return d, nil
}

// timeout reads a duration that may be 0, for no limit.
func (r *reader) timeout(n *tree.Node) time.Duration {
	if n.Is(tree.Null) {
		return 0
	}
	d, err := ParseDuration(r.text(n))
	if err != nil {
		r.fail(n, "%w", err)
	}
	return d
}

func (r *reader) duration(n *tree.Node) time.Duration {
	d := r.timeout(n)
	if d == 0 && !n.Is(tree.Null) {
		r.fail(n, "must be above 0: raise it, or leave it out")
	}
	return d
}
