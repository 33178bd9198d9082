package e2e

import (
	"encoding/json"
	"fmt"
	"testing"

	"msgctl/internal/testenv"
)

func (proc *process) transports() map[string]object {
	proc.t.Helper()
	var stats struct{ Transports map[string]object }
	must(proc.t, json.Unmarshal([]byte(proc.stdout.String()), &stats))
	return stats.Transports
}

func TestStatsSplitsSymfonysCountByState(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 7)
	p.exec(`UPDATE messenger_messages SET created_at = created_at - interval '9 days',
		available_at = available_at + CASE WHEN id = 1 THEN interval '-1 hour' WHEN id IN (4, 5) THEN interval '1 day' ELSE interval '0' END,
		delivered_at = CASE id WHEN 6 THEN created_at WHEN 7 THEN created_at - interval '2 hours' END`)
	before := p.snapshot()

	got := p.ok("stats", "--format=json").transports()["async"]
	if age := got["oldest_age_seconds"].(float64); age < 3600 || age > 4200 {
		t.Errorf("oldest age %v, want an hour", age)
	}
	for key, want := range map[string]float64{"count": 4, "ready": 3, "delayed": 2, "in_flight": 1, "expired": 1} {
		equal(t, key, got[key], any(want))
	}
	contains(t, p.symfony("stats", "async").all(), "async 4")
	equal(t, "rows", p.snapshot(), before)
}

func TestStatsMarksWhatItCannotCount(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	port, err := testenv.FreePort()
	must(t, err)
	p.write("msgctl.yaml", fmt.Sprintf(`
connections: {down: '%s'}
transports: {far: 'doctrine://down', near: 'doctrine://default', now: 'sync://'}`, testenv.URL(port, "x")))
	p.seed("default", 1, 2)
	got := p.start("stats", "--format=json").wait(1)
	equal(t, "count of the reachable one", got.transports()["near"]["count"], any(2.0))
	equal(t, "count of the other", got.transports()["far"]["count"], nil)
	contains(t, got.transports()["far"]["error"].(string), "cannot reach")
	contains(t, got.stdout.String(), `"uncountable_transports"`)
}

func TestStatsGivesUpAtItsTimeout(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.begin("LOCK messenger_messages")
	contains(t, p.start("stats", "async", "--timeout=0.3").wait(1).all(), "no answer in time")
}
