package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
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
	contains(t, strings.Join(strings.Fields(p.symfony("stats", "async").all()), " "), "async 4")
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

const monitored = `
failure_transport: failed
transports:
  high: {dsn: 'doctrine://default?queue_name=high', weight: 100, inbox: true, alarm: {max_age: 5m}}
  medium: {dsn: 'doctrine://default?queue_name=medium', weight: 10}
  low: doctrine://default?queue_name=low
  events: {dsn: 'doctrine://default?queue_name=events', relay_to: low, weight: 0}
  failed: doctrine://default?queue_name=failed`

func (p *project) age(queue, interval string) {
	p.exec("UPDATE messenger_messages SET available_at = "+utcNow+" - $2::interval WHERE queue_name = $1", queue, interval)
}

func TestLimitsNameWhatIsLateAndAreSilentOtherwise(t *testing.T) {
	t.Parallel()
	p := newProject(t, monitored)
	for queue, n := range map[string]int{"high": 2, "medium": 3, "low": 4, "events": 1, "failed": 9} {
		p.seed(queue, 1, n)
	}
	p.age("high", "-1 day") // a delay is never late
	p.age("failed", "9 days")
	equal(t, "output", p.ok("stats", "-q", "--max-age=10m", "--max-count=4").all(), "")
	contains(t, p.start("stats", "-q", "--max-count=3").wait(2).stderr.String(), `"low" has 4 waiting, past the limit of 3`)
	contains(t, p.start("stats", "-q", "failed", "--max-age=1h").wait(2).stderr.String(), `"failed" is late`)
	p.exec("UPDATE messenger_messages SET queue_name = 'failed.undecodable' WHERE queue_name = 'failed'")
	p.start("stats", "failed", "--max-count=0").wait(2)

	p.age("high", "6 minutes")
	p.age("events", "1 hour")
	p.exec("INSERT INTO messenger_inbox SELECT 'high', n, now() FROM generate_series(1, 7) n")
	contains(t, p.start("stats", "-q").wait(2).all(), `"high" is late: its oldest message has waited 6m`, "Load 234, outbox lag 1h, failed 9, inbox entries 7.")
	p.ok("stats", "--max-age=2h")
	got := p.start("stats", "--format=json").wait(2)
	equal(t, "alarms", len(got.transports()["high"]["alarms"].([]any)), 1)
	contains(t, got.stdout.String(), `"load": 234`, `"failed": 9`, `"role": "outbox"`)

	p.exec("UPDATE messenger_messages SET delivered_at = " + utcNow + " - interval '3 hours' WHERE queue_name = 'low'")
	contains(t, p.start("stats", "low", "--max-age=90m").wait(2).all(), `"low" is late: its oldest message has waited 2h`)

	p.edit("msgctl.yaml", "max_age: 5m", "max_age: soon")
	contains(t, p.start("stats", "-q").wait(1).all(), "alarm.max_age")
}

func TestAgeLimitOnRabbitMQIsAFaultAndNeverAPass(t *testing.T) {
	t.Parallel()
	s := newSubject(t, "amqp", freshDSN(t, "amqp"), "")
	got := s.start("stats", "async", "--max-age=1h", "--format=json").wait(1)
	contains(t, got.all(), "cannot tell how long", `"delayed": null`, `"oldest_age_seconds": null`)
}

func TestLargeInboxIsEstimated(t *testing.T) {
	t.Parallel()
	p := newProject(t, monitored)
	p.exec("ALTER TABLE messenger_inbox DROP CONSTRAINT messenger_inbox_pkey; INSERT INTO messenger_inbox SELECT 'high', '', now() FROM generate_series(1, 250000); ANALYZE")
	equal(t, "entries", p.ok("stats", "--format=json").transports()["high"]["inbox_entries"], any(250000.0))
}

func TestReadingWorksWithAReadOnlyRoleOnAStandby(t *testing.T) {
	t.Parallel()
	p := projectWithOwnServer(t).setUp(monitored)
	p.seed("high", 1, 2)
	p.seed("failed", 3, 3)
	p.exec("CREATE ROLE reader LOGIN PASSWORD '" + testenv.Password + "'; GRANT SELECT ON messenger_messages TO reader")
	standby, err := p.pg.StartStandby()
	must(t, err)
	t.Cleanup(standby.Close)
	p.setenv("DATABASE_URL", strings.Replace(standby.URL(p.database), testenv.User, "reader", 1))
	equal(t, "ready", p.ok("stats", "--format=json").transports()["high"]["ready"], any(2.0))
	equal(t, "pending", len(p.ok("show", "high", "--format=json").records()), 2)
	equal(t, "failures", len(p.failures()), 1)
	contains(t, p.start("move", "high", "--all", "--to=low", "--force").wait(1).all(), "read-only")
}

func TestMessageThatIsRetriedWithoutEndRaisesTheAlarm(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony)
	p.dispatch("high:recoverable")
	p.age("high", "1 hour")
	for _, status := range []int{0, 0, 2, 2} { // its transport allows two retries
		p.ok("consume", "high", "--limit=1")
		p.start("stats", "--max-age=10m").wait(status)
	}
}
