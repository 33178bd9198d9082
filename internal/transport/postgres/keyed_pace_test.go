package postgres

import (
	"slices"
	"testing"
	"time"
)

func TestSweepsRestLongerWhileNothingChanges(t *testing.T) {
	var pace sweepPace
	now := time.Unix(0, 0)
	pass := func(changed bool) time.Duration {
		start := now
		now = now.Add(100 * time.Millisecond)
		pace.note(swept{start: start, end: now, ranges: true, changed: changed, passEnded: true})
		return max(pace.nextPassAt.Sub(now), 0)
	}
	got := []time.Duration{pass(false), pass(false), pass(false), pass(false), pass(false), pass(false), pass(true)}
	want := []time.Duration{0, 8 * time.Second, 16 * time.Second, 32 * time.Second, time.Minute, time.Minute, 0}
	if !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}
