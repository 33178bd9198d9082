// Package golden pins what users rely on, as lines of a file that only grows.
package golden

import (
	"os"
	"slices"
	"strings"
	"testing"
)

// Updating reports whether new facts are to be recorded.
func Updating() bool { return os.Getenv("UPDATE") != "" }

// Pin fails if a line of the file no longer holds, or if one that holds is not in the file. UPDATE=1 adds lines, and never removes one.
func Pin(t *testing.T, file string, holds []string) {
	t.Helper()
	text, _ := os.ReadFile(file) // with none, every line is new
	pinned := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range pinned {
		if !slices.Contains(holds, line) {
			t.Errorf("%s: users rely on this, and it no longer holds: %s", file, line)
		}
	}
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(pinned, holds))))
	if Updating() {
		if err := os.WriteFile(file, []byte(strings.Join(all, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		return
	}
	for _, line := range all {
		if !slices.Contains(pinned, line) {
			t.Errorf("%s: to promise this, run the test with UPDATE=1: %s", file, line)
		}
	}
}
