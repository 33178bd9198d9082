package config

import (
	"strconv"
	"strings"
	"time"

	"msgctl/internal/config/tree"
)

// maxLimit is the highest figure that a limit may have, since each message that counts toward a limit takes a row in msgctl.permits.
const maxLimit = 100_000

// readKeysAndLimits reads key, ordered, fair and limits. A mistake in them is kept
// in keysErr, so that it does not keep messages from being sent.
func (l *loader) readKeysAndLimits(t *Transport, n *tree.Node) {
	r := l.reader(nil)
	t.Key = readByType(n.Get("key"), func(field *tree.Node) string {
		if field.Is(tree.Null) { // the type is exempt
			return ""
		}
		return r.fieldPath(field)
	})
	ordered, onFailure := n.Get("ordered"), n.Get("ordered", "on_failure")
	t.Ordered = !ordered.Is(tree.Null) && r.enabled(ordered)
	choice := r.text(onFailure)
	if choice != "" && choice != "hold" && choice != "continue" {
		r.fail(onFailure, "expected hold or continue")
	}
	t.Holds = t.Ordered && choice != "continue"
	t.Fair = !n.Get("fair").Is(tree.Null) && r.enabled(n.Get("fair"))
	t.Limit, t.KeyLimit = r.limit(n.Get("limits")), r.limit(n.Get("limits", "per_key"))
	t.keysErr = r.err
	for key, set := range map[string]bool{"key": t.Key != nil, "ordered": t.Ordered, "fair": t.Fair, "limits": t.Limited()} {
		if set {
			t.Sources[key] = n.Get(key).Source
		}
	}
}

func (r *reader) limit(n *tree.Node) Limit {
	limit := Limit{Concurrency: int(r.integer(n.Get("concurrency"), 0, 1, maxLimit))}
	if rate := n.Get("rate"); !rate.Is(tree.Null) {
		count, window, _ := strings.Cut(strings.ReplaceAll(r.text(rate), " ", ""), "/")
		if window != "" && window[0] > '9' {
			window = "1" + window
		}
		limit.Rate, _ = strconv.Atoi(count)
		limit.Window, _ = ParseDuration(window)
		if limit.Rate < 1 || limit.Rate > maxLimit || limit.Window < 10*time.Millisecond || limit.Window > 366*24*time.Hour {
			r.fail(rate, "expected a rate such as 10/s or 600/1m, of 1 to %d starts in 10ms to 366d", maxLimit)
		}
	}
	return limit
}
