package bridge

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func TestPHPThatComesUpInAnotherDirectoryMeansADeploy(t *testing.T) {
	var by string
	s := &Stop{Request: func(reason string) { by = reason }}
	first, again := s.noteRunningIn("/releases/1"), s.noteRunningIn("/releases/1")
	if first || again || !s.noteRunningIn("/releases/2") || !strings.HasSuffix(by, "/releases/2") {
		t.Fatalf("stopped because %q, want only by the second release", by)
	}
}

func TestOnlyAStopSinceTheWorkersStartCounts(t *testing.T) {
	requests := 0
	s := &Stop{StartedAt: time.Unix(100, 0), Request: func(string) { requests++ }}
	got := []bool{s.NoteRequest(0), s.NoteRequest(99.9), s.NoteRequest(100.1), s.NoteRequest(101)}
	if !slices.Equal(got, []bool{false, false, true, true}) || requests != 1 {
		t.Fatalf("got %v and %d requests", got, requests)
	}
}
