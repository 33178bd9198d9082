package sched

import (
	"flag"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"msgctl/internal/testenv/mutant"
)

var (
	seeds = flag.Uint64("seeds", 3000, "how many worlds to simulate")
	seed  = flag.Uint64("seed", 0, "simulate only this world, and log its steps")
)

func TestSimulation(t *testing.T) {
	first, last := uint64(1), *seeds
	if *seed > 0 {
		first, last = *seed, *seed
	} else if testing.Short() {
		last = 300
	}
	for n := first; n <= last && !t.Failed(); n++ {
		func() {
			defer func() {
				if failure := recover(); failure != nil {
					t.Errorf("%v\nreplay it with: go test ./internal/consume/sched -run 'TestSimulation$' -seed %d", failure, n)
				}
			}()
			w := newWorld(n)
			if *seed > 0 {
				w.log = t.Logf
				t.Logf("%+v", w.config)
				for i, s := range slices.Concat(w.tables, w.targets) {
					for _, f := range s.faults {
						t.Logf("server %d has fault %d from %v to %v", i, f.kind, f.from.Sub(epoch), f.to.Sub(epoch))
					}
				}
			}
			w.run()
		}()
	}
}

// Each case builds the scheduler with one piece of a file replaced.
func TestSimulationCatchesDeliberateFaults(t *testing.T) {
	if testing.Short() {
		t.Skip("it compiles the package many times")
	}
	for name, c := range map[string]struct{ file, piece, replacement, violation string }{
		"no refresh":             {"sched.go", "s.refresh(src)", "", "a claim has lapsed"},
		"late refresh":           {"refresh.go", "min(s.config.Keepalive, src.lease/4)", "2 * src.lease", "a claim has lapsed"},
		"early acknowledgement":  {"start.go", "s.do(Start{jobs})", "s.do(Start{jobs}); s.do(Settle{Source: src.index, Target: NoTarget, Jobs: jobs})", "settled before its handler has finished"},
		"no new round":           {"claim.go", "src.asked, src.askedForRisk = false, false", "src.askedForRisk = false", "served before an earlier one"},
		"endless patience":       {"claim.go", "t.busy && !t.timedOut && !s.due(t.askedAt.Add(claimPatience))", "t.busy", "a slot idles"},
		"endless stop":           {"stop.go", " || s.due(stop.exitAt)", "", "a stop does not end"},
		"outcome given up":       {"finish.go", "q.kind == Forwarded && len(q.finished) > 0", "q.target != NoTarget && len(q.finished) > 0", "an outage costs a message its outcome"},
		"no flush":               {"flush.go", "s.busy, b.flushing = s.busy+1, true\n\t\ts.do(Flush{})", "", "never finished"},
		"no report of permits":   {"permits.go", "if !src.Limited || src.reporting {", "if src.Limited || len(src.done) == 0 {", "permit is kept"},
		"no order":               {"../../keyed/line.go", "\t\tcase l.Ordered:", "\t\tcase false:", "overtakes an earlier one"},
		"run past a failure":     {"run.go", "from.result.isFinal()", "from.result.Kind >= Handled", "overtakes an earlier one"},
		"failure before release": {"finish.go", " || src.waitsForRelease(q)", "", "the rest of its run is claimed"},
		"job not taken back":     {"finish.go", "s.takeBack(src, unstarted)", "_ = unstarted", "never finished"},
		"write beside refresh":   {"finish.go", " || src.refreshing", "", "overlap"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			out, _ := exec.Command("go", "test", "-vet=off", mutant.Flag(t, c.file, c.piece, c.replacement), "-run", "TestSimulation$", ".").CombinedOutput()
			if !strings.Contains(string(out), c.violation) || !strings.Contains(string(out), "-seed ") {
				t.Fatalf("want %q and a seed, got:\n%s", c.violation, out)
			}
		})
	}
}
