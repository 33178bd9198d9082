//go:build soak

package main

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"msgctl/internal/testenv/mutant"
)

// mustLose runs a msgctl in which one piece of a file is replaced.
func mustLose(t *testing.T, file, piece, replacement string, opts options) {
	t.Helper()
	opts.buildFlags, opts.log = []string{mutant.Flag(t, file, piece, replacement)}, t.Output()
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
