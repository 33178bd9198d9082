package bridge

import "testing"

func TestPHPThatComesUpInAnotherDirectoryMeansADeploy(t *testing.T) {
	var by string
	s := &Stop{Replaced: func(directory string) { by = directory }}
	first, again := s.noteRunningIn("/releases/1"), s.noteRunningIn("/releases/1")
	if first || again || !s.noteRunningIn("/releases/2") || by != "/releases/2" {
		t.Fatalf("replaced by %q, want only by the second release", by)
	}
}
