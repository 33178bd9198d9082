// Package mutant builds code with a deliberate fault, to show that a check can fail.
package mutant

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Flag returns the flag that has the go command read a file with one piece replaced.
func Flag(t *testing.T, file, piece, replacement string) string {
	t.Helper()
	original, _ := filepath.Abs(file)
	source, err := os.ReadFile(original)
	if err != nil || strings.Count(string(source), piece) != 1 {
		t.Fatalf("%q is no longer in %s: %v", piece, file, err)
	}
	dir := t.TempDir()
	overlay, _ := json.Marshal(map[string]any{"Replace": map[string]string{original: dir + "/faulty.go"}})
	faulty := strings.Replace(string(source), piece, replacement, 1)
	err = errors.Join(os.WriteFile(dir+"/faulty.go", []byte(faulty), 0o600), os.WriteFile(dir+"/overlay.json", overlay, 0o600))
	if err != nil {
		t.Fatal(err)
	}
	return "-overlay=" + dir + "/overlay.json"
}
