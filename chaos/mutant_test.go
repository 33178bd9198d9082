//go:build soak

package main

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"msgctl/internal/testenv/mutant"
)

// mustFail runs a msgctl in which one piece of a file is replaced.
func mustFail(t *testing.T, want error, file, piece, replacement string, opts options) {
	t.Helper()
	opts.buildFlags, opts.log = []string{mutant.Flag(t, file, piece, replacement)}, t.Output()
	if err := run(t.Context(), opts); !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
}

func TestAckingBeforeHandlingFailsTheRun(t *testing.T) {
	const claim = "batch, err = s.Receiver.Claim(w.ctx, limit)\n"
	// It spares those that are to fail, which it would lose even without any fault.
	mustFail(t, errLost, "../internal/consume/sources.go", claim, claim+`
		if err == nil && s.Route.Handler != nil && s.Route.DB == nil {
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
	mustFail(t, errLost, "../internal/transport/amqp/send.go", "!confirm.Wait()", "false", options{seed: 1, messages: 8_000, faults: 10, kinds: []fault{swallowed}})
}

var keyedFaults = []fault{{"SIGKILL of a worker with keys", kill(keyed)}, {"SIGSTOP of a worker with keys", freeze(keyed)}}

func TestOrderHoldsThroughManyDeaths(t *testing.T) {
	if err := run(t.Context(), options{seed: 1, messages: 30_000, faults: 80, kinds: keyedFaults, log: t.Output()}); err != nil {
		t.Fatal(err)
	}
}

func TestOrderHoldsThroughManyBadDays(t *testing.T) {
	if err := run(t.Context(), options{seed: 1, messages: 4_000, faults: 20, kinds: badDays, log: t.Output()}); err != nil {
		t.Fatal(err)
	}
}

func TestIgnoringFailoversAndRestoresFailsTheRun(t *testing.T) {
	const epoch = `"concat(date_part('epoch', pg_postmaster_start_time()), ' ', " + FileSQL(table) + ")"`
	mustFail(t, errBadDay, "../internal/pg/epoch.go", epoch, `"'always'::text"`, options{seed: 1, messages: 4_000, faults: 8, kinds: badDays})
}

func TestIgnoringTheOrderFailsTheRun(t *testing.T) {
	mustFail(t, errOrder, "../internal/keyed/line.go", "\tcase l.Ordered:", "\tcase false:", options{seed: 1, messages: 8_000, faults: 10, kinds: keyedFaults})
}
