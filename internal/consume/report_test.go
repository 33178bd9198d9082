package consume

import (
	"testing"
	"time"
)

func TestNoLineAboutAnOutageHidesAnother(t *testing.T) {
	var log outageLog
	lines, start := map[string]int{}, time.Now()
	for now := start; now.Sub(start) < time.Minute; now = now.Add(10 * time.Millisecond) {
		for _, text := range []string{"cannot listen", "waiting for the transport", "cannot beat"} {
			if log.allows(text, "", now) {
				lines[text]++
			}
		}
	}
	for text, n := range lines {
		if len(lines) != 3 || n < 15 || n > 25 {
			t.Fatalf("%d kinds of line, and %q came %d times in a minute", len(lines), text, n)
		}
	}
}
