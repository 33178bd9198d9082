//go:build soak

package main

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// mustLose runs a msgctl in which one piece of a file is replaced.
func mustLose(t *testing.T, file, piece, replacement string, opts options) {
	t.Helper()
	original, _ := filepath.Abs(file)
	source, err := os.ReadFile(original)
	if err != nil || strings.Count(string(source), piece) != 1 {
		t.Fatalf("%q is no longer in %s: %v", piece, original, err)
	}
	dir := t.TempDir()
	overlay, _ := json.Marshal(map[string]any{"Replace": map[string]string{original: dir + "/mutant.go"}})
	mutant := strings.Replace(string(source), piece, replacement, 1)
	if err := errors.Join(os.WriteFile(dir+"/mutant.go", []byte(mutant), 0o600), os.WriteFile(dir+"/overlay.json", overlay, 0o600)); err != nil {
		t.Fatal(err)
	}
	opts.buildFlags, opts.log = []string{"-overlay", dir + "/overlay.json"}, t.Output()
	if err := run(t.Context(), opts); !errors.Is(err, errLost) {
		t.Fatalf("got %v, want lost messages", err)
	}
}

func TestAckingBeforeHandlingFailsTheRun(t *testing.T) {
	const claim = "batch, err = s.Receiver.Claim(w.ctx, limit)\n"
	// It spares those that are to fail, which it would lose even without any fault.
	mustLose(t, "../internal/consume/sources.go", claim, claim+`
		if err == nil && s.Route.Handler != nil && s.Route.SQL == nil {
			_, _ = s.Receiver.Delete(w.ctx, slices.DeleteFunc(slices.Clone(batch.Messages), func(m *transport.Message) bool {
				n := 0
				for _, c := range m.Body {
					if c >= '0' && c <= '9' {
						n = 10*n + int(c-'0')
					}
				}
				return n%997 == 0 || n%101 == 0
			}))
		}
	`, options{seed: 1, messages: 10_000, faults: 40, kinds: []fault{{"SIGKILL of a consumer", kill(consumer)}}})
}

func TestDeletingBeforeTheConfirmFailsTheRun(t *testing.T) {
	swallowed := fault{"writes to RabbitMQ that never arrive", func(w *world, r *rand.Rand) error {
		time.Sleep(300 * time.Millisecond)
		return swallow(w.brokers[0], r)
	}}
	mustLose(t, "../internal/transport/amqp/send.go", "!confirm.Wait()", "false", options{seed: 1, messages: 8_000, faults: 10, kinds: []fault{swallowed}})
}
