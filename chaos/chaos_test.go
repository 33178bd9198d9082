package main

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestShortRunAccountsForEveryMessage(t *testing.T) {
	t.Parallel()
	if err := run(t.Context(), options{seed: 1, messages: 20_000, faults: 20, kinds: faults, log: t.Output()}); err != nil {
		t.Fatal(err)
	}
}

// The mutant deletes the messages of a claim before it handles them.
func TestAckingBeforeHandlingFailsTheRun(t *testing.T) {
	t.Parallel()
	const claim = "batch, err := s.receiver.Claim(ctx, limit)\n"
	original, _ := filepath.Abs("../internal/consume/claim.go")
	source, err := os.ReadFile(original)
	if err != nil || strings.Count(string(source), claim) != 1 {
		t.Fatalf("the claim is no longer in %s: %v", original, err)
	}
	// It spares those that are to fail, which it would lose even without any fault.
	mutant := strings.Replace(string(source), claim, claim+`
		if err == nil && s.route.handler != nil {
			_, _ = s.receiver.Delete(ctx, slices.DeleteFunc(slices.Clone(batch.Messages), func(m *transport.Message) bool {
				n := 0
				for _, c := range m.Body {
					if c >= '0' && c <= '9' {
						n = 10*n + int(c-'0')
					}
				}
				return n%997 == 0 || n%101 == 0
			}))
		}
	`, 1)
	dir := t.TempDir()
	overlay, _ := json.Marshal(map[string]any{"Replace": map[string]string{original: dir + "/claim.go"}})
	if err := errors.Join(os.WriteFile(dir+"/claim.go", []byte(mutant), 0o600), os.WriteFile(dir+"/overlay.json", overlay, 0o600)); err != nil {
		t.Fatal(err)
	}
	kills := []fault{{"SIGKILL of a consumer", kill(consumer)}}
	err = run(t.Context(), options{seed: 1, messages: 20_000, faults: 30, kinds: kills, buildFlags: []string{"-overlay", dir + "/overlay.json"}, log: t.Output()})
	if !errors.Is(err, errLost) {
		t.Fatalf("got %v, want lost messages", err)
	}
}
