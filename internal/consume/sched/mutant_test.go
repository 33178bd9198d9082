//go:build soak

package sched

import (
	"os/exec"
	"strings"
	"testing"

	"msgctl/internal/testenv/mutant"
)

// Each case builds the scheduler with one piece of a file replaced.
func TestSimulationCatchesDeliberateFaults(t *testing.T) {
	for name, c := range map[string]struct{ file, piece, replacement, violation string }{
		"no refresh":            {"sched.go", "s.refresh(src)", "", "a claim has lapsed"},
		"late refresh":          {"refresh.go", "min(s.config.Keepalive, src.lease/4)", "2 * src.lease", "a claim has lapsed"},
		"early acknowledgement": {"start.go", "s.do(Start{jobs})", "s.do(Start{jobs}); s.do(Settle{Source: src.index, Target: NoTarget, Jobs: jobs})", "settled before its handler has finished"},
		"no new round":          {"claim.go", "src.asked, src.askedForRisk = false, false", "src.askedForRisk = false", "served before an earlier one"},
		"endless patience":      {"claim.go", "t.busy && !t.timedOut && !s.due(t.askedAt.Add(claimPatience))", "t.busy", "a slot idles"},
		"endless stop":          {"stop.go", " || s.due(stop.exitAt)", "", "a stop does not end"},
		"outcome given up":      {"finish.go", "q.kind == Forwarded && len(q.finished) > 0", "q.target != NoTarget && len(q.finished) > 0", "an outage costs a message its outcome"},
		"no flush":              {"flush.go", "s.busy, b.flushing = s.busy+1, true\n\t\ts.do(Flush{})", "", "never finished"},
		"no report of permits":  {"permits.go", "if !src.Limited || src.reporting {", "if src.Limited || len(src.done) == 0 {", "permit is kept"},
		"no order":              {"../../keyed/line.go", "\t\tcase l.Ordered:", "\t\tcase false:", "overtakes an earlier one"},
		"job not taken back":    {"finish.go", "s.takeBack(src, unstarted)", "_ = unstarted", "never finished"},
		"claim during a boot":   {"pool.go", "return min(s.slots(), src.pool.ready)", "return s.slots()", "no process is ready"},
		"start during a boot":   {"pool.go", "src.pool.ready-src.pool.busy", "src.pool.ready", "a process that is not ready"},
		"suspect in a batch":    {"start.go", "j.Source != src.index || j.Suspect", "j.Source != src.index", "a suspect runs in a batch"},
		"one death isolates":    {"isolate.go", "j.Deaths >= 2", "j.Deaths >= 1", "a slot idles"},
		"no isolation":          {"isolate.go", "j.Deaths >= 2", "j.Deaths >= 3", "has company"},
		"relay past the limit":  {"relay.go", "s.done += e.Forwarded", "", "than the limit allows"},
		"relays side by side":   {"relay.go", " || src.OneAtATime && src.relays > 0", "", "may overtake another"},
		"no confirmation":       {"sched.go", "s.confirm(src)", "", "never finished"},
		"hasty confirmation":    {"confirm.go", "waits = waits || j.state == running || j.state == deferred", "", "runs without its claim"},
		"claims not checked":    {"confirm.go", "j.checkedAt.Before(src.doubtedAt)", "false", "runs without its claim"},
		"start on joining":      {"flush.go", "deferred, s.now, time.Time{}", "deferred, s.now, j.startedAt", "than the rate allows"},
		"start before a delete": {"finish.go", "if r.Kind != Handled && r.Kind != Forwarded {\n\t\ts.handOver(j, r.Kind == Committed)", "{\n\t\ts.handOver(j, r.Kind >= Handled && r.Kind != Failed)", "overtakes an earlier one"},
		"start after a failure": {"finish.go", "s.handOver(j, r.Kind == Committed)", "s.handOver(j, true)", "overtakes an earlier one"},
		"one message breaks":    {"breaker.go", " && !slices.Contains(b.culprits, r.Culprit)", "", "does not follow the failures"},
		"probes without a rest": {"breaker.go", "b.until = s.now.Add(b.rest)", "", "without a rest"},
		"probes side by side":   {"breaker.go", "return j.IsProbe &&", "return false &&", "a probe has company"},
		"write beside refresh":  {"finish.go", " || src.refreshing", "", "overlap"},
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
