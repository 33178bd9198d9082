package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

// These tests are about a password that is changed under a running worker.

func TestWorkerWhoseDatabaseRejectsItsPasswordExits(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries)
	p.asWorkersRole(allGrants)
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

// breakHandshakes returns a port that leads to a server, and ends each connection when the client answers the server's greeting.
func breakHandshakes(t *testing.T, port int) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		const protocolHeader = 8
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if upstream, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
				go func() { _, _ = io.Copy(client, upstream) }()
				_, _ = io.CopyN(upstream, client, protocolHeader)
				_, _ = client.Read(make([]byte, 4096))
				_ = upstream.Close()
			}
			_ = client.Close()
		}
	}()
	return listener.Addr().(*net.TCPAddr).Port
}

func TestLoginThatGetsNoAnswerIsAnOutageAndNoRefusal(t *testing.T) {
	t.Parallel()
	for kind, spoil := range map[string]func(*subject, *testenv.Broker){
		"amqp": func(s *subject, b *testenv.Broker) {
			s.setenv("ASYNC_DSN", b.DSNAt(breakHandshakes(s.t, b.Port), "async"))
		},
		"sqs": func(s *subject, b *testenv.Broker) {
			s.setenv("ASYNC_DSN", fmt.Sprintf("sqs://127.0.0.1:%d/async?sslmode=disable", b.Port))
			s.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", s.serve(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
		},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := newSubject(t, kind, freshDSN(t, kind), "")
			spoil(s, sharedBroker(t, kind))
			s.seed("events", 1, 1)
			contains(t, s.ok("consume", "events", "--time-limit=2").all(), "waiting for the target")
			equal(t, "rows", s.queues(), "events=1")
		})
	}
}
