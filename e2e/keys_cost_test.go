package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// These tests count what keys cost the database. bench has the figures.

// letSecondsPass waits for the only worker to have run for so much longer.
func (p *project) letSecondsPass(n int) {
	const ran = "SELECT coalesce(max(extract(epoch FROM seen_at - started_at)), 0)::int FROM msgctl.workers"
	until := p.number(ran) + n
	eventually(p.t, "time has passed", func() bool { return p.number(ran) > until })
}

func TestKeyThatWaitsForItsRateWritesNothing(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, "key: k, limits: {per_key: {rate: 1/1h}}")
	p.seedKeys("orders", 20, 2)
	w := p.start("consume", "orders", p.keyedWorker(""))
	p.waitCount("true", 20)
	eventually(t, "all keys sleep", func() bool { return p.number("SELECT count(sleeps_until) FROM msgctl.key_turns") == 20 })
	const versions = "SELECT string_agg(xmin::text, ' ' ORDER BY key) FROM msgctl.key_turns"
	before := column[string](p, versions)
	p.letSecondsPass(2)
	equal(t, "versions of the keys' rows", column[string](p, versions), before)
	w.stop()

	p.keyedSettings("key: k, limits: {per_key: {rate: 2/1h}}")
	p.drainKeyed("")
	equal(t, "rows under a wider limit", p.queues(), "")
}

func TestBusyKeysRowIsRarelyWritten(t *testing.T) {
	t.Parallel()
	for _, settings := range []string{ordered, "key: k, fair: true"} {
		t.Run(settings, func(t *testing.T) {
			t.Parallel()
			p := newKeyed(t, settings)
			p.seedKeys("orders", 10, 100)
			p.exec(`CREATE TABLE writes (at timestamptz DEFAULT clock_timestamp());
				CREATE FUNCTION note_write() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO writes DEFAULT VALUES; RETURN NULL; END';
				CREATE TRIGGER note_write AFTER UPDATE ON msgctl.key_turns FOR EACH ROW EXECUTE FUNCTION note_write()`)
			p.ok("consume", "orders", "--until-empty", "--fetch-size=10", p.keyedWorker(""))
			p.expectOrder(10, 100)
			seconds := p.number("SELECT extract(epoch FROM max(at) - min(at))::int + 2 FROM writes")
			if writes := p.number("SELECT count(*) FROM writes"); writes > 10*seconds {
				t.Fatalf("ten keys were written %d times in %d s", writes, seconds)
			}
		})
	}
}

func TestEmptyKeyedTransportsCostWhatPlainOnesDo(t *testing.T) {
	t.Parallel()
	yaml, names := "transports:\n  busy: doctrine://default?queue_name=busy\n", ""
	for i, settings := range []string{"ordered: true", "fair: true", "limits: {per_key: {rate: 1/s}}"} {
		yaml += fmt.Sprintf("  q%d: {dsn: 'doctrine://default?queue_name=q%[1]d', key: k, %s}\n", i, settings)
		names += fmt.Sprint("q", i, " ")
	}
	p := newProject(t, yaml)
	w := p.start(append(strings.Fields("consume "+names+"busy"), p.keyedWorker(""))...)
	p.letSecondsPass(1)
	p.begin("LOCK msgctl.key_indexes, msgctl.key_lines, msgctl.key_turns")
	p.seed("busy", 1, 20)
	p.letSecondsPass(1)
	equal(t, "sessions that wait for the index", p.number("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"), 0)
	p.waitCount("true", 0)
	w.stop()
}

func TestStuckIndexHoldsUpNoOtherQueueOfItsTable(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	w := p.start("consume", "orders", "other", p.keyedWorker("usleep(60000);"))
	p.letSecondsPass(0)
	unlock := p.begin("LOCK msgctl.key_indexes, msgctl.key_lines, msgctl.key_turns")
	p.sendKeyed("a1")
	p.seed("other", 1, 30)
	p.waitCount("queue_name = 'other'", 0)
	unlock()
	p.waitCount("true", 0)
	w.stop()
}
