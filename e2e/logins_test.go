package e2e

import (
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

// These tests are about a password that is changed under a running worker.

func TestWorkerWhoseDatabaseRejectsItsPasswordExits(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries)
	p.asWorkersRole("GRANT USAGE ON SCHEMA msgctl TO worker; GRANT ALL ON ALL TABLES IN SCHEMA msgctl TO worker")
	w := p.start("consume", "async", "--exec=true")
	p.waitListening()
	p.exec("ALTER ROLE " + p.database + " PASSWORD 'new'")
	p.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = $1", p.database)
	p.seed("async", 1, 1)
	contains(t, w.wait(1).all(), "waiting for the transport", "refused the login", "fresh settings")
	equal(t, "rows that nobody has claimed", p.count("delivered_at IS NULL"), 1)
}

func TestRejectedPasswordEndsABrokersConsumerAtOnceAndItsRelayWithNewSettings(t *testing.T) {
	t.Parallel()
	b := ownRedis(t, testenv.Redis)
	s := newSubject(t, "redis", b.DSN("async"), "")
	s.edit("msgctl.yaml", "%env(ASYNC_DSN)%", b.DSN("async"))
	consumer, relay := s.start("consume", "async", "--exec=true"), s.start("consume", "events", "table", "--exec=true")
	s.waitWorkers(2)
	client := b.RedisClient()
	defer func() { _ = client.Close() }()
	must(t, client.ConfigSet(t.Context(), "requirepass", "new").Err())
	must(t, client.ClientKillByFilter(t.Context(), "TYPE", "normal").Err())
	s.seed("events", 1, 3)
	contains(t, consumer.wait(1).all(), "refused the login", "fresh settings")

	s.seed("table", 4, 4)
	s.waitCount("queue_name = 'table'", 0)
	s.edit("msgctl.yaml", b.DSN("async"), strings.Replace(b.DSN("async"), testenv.Password, "new", 1))
	contains(t, relay.wait(1).all(), "refused the login", "fresh settings")
	equal(t, "rows", s.queues(), "events=3")
	s.ok("consume", "events", "--until-empty")
	s.waitReady(3)
}
