package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/testenv"
)

func TestOrdinaryRedisDSNsConnect(t *testing.T) {
	t.Parallel()
	b := sharedBroker(t, "redis")
	user, authorities := rand.Text(), t.TempDir()
	must(t, redisClient(t).Do(t.Context(), "ACL", "SETUSER", user, "on", ">a/b+c=", "~*", "+@all").Err())
	must(t, os.Symlink(b.CAFile, authorities+"/1a2b.0"))
	plain, secure := fmt.Sprintf("%s:a/b+c=@127.0.0.1:%d/%[1]s", user, b.Port), fmt.Sprintf("%s:a/b+c=@127.0.0.1:%d/%[1]s", user, b.TLSPort)
	for _, dsn := range []string{"redis://" + plain, "valkey://" + plain, "valkeys://" + secure + "?ssl[allow_self_signed]=true", "rediss://" + secure + "?ssl[capath]=" + authorities} {
		s := newSubject(t, "redis", dsn, "")
		s.send(1, 1)
		equal(t, "messages", s.drainNumbers(), 1)
		equal(t, "the password is shown", strings.Contains(s.ok("config").all(), "b+c"), false)
	}
	p := emptyProject(t)
	for _, options := range []string{"", "?ssl[allow_self_signed]=true&ssl[peer_name]=other.example"} {
		p.write("msgctl.yaml", "transports: {async: 'rediss://"+secure+options+"'}")
		contains(t, p.start("stats", "async").wait(1).all(), "certificate")
	}
}

func TestRedisInClusterModeIsRefusedByName(t *testing.T) {
	t.Parallel()
	port, err := testenv.FreePort()
	must(t, err)
	b, err := testenv.StartRedis(testenv.Redis, "--cluster-enabled", "yes", "--cluster-port", fmt.Sprint(port))
	must(t, err)
	defer b.Close()
	client := b.RedisClient()
	defer func() { _ = client.Close() }()
	must(t, client.ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
	eventually(t, "the cluster is up", func() bool { return client.XGroupCreateMkStream(t.Context(), "messages", "symfony", "0").Err() == nil })
	p := newProject(t, "")
	p.write("msgctl.yaml", "transports: {async: '"+b.DSN("messages")+"'}")
	contains(t, p.start("consume", "async", "--exec=true").wait(1).all(), "cluster mode")
}

func TestAMQPOptionsAreHonouredOrRefused(t *testing.T) {
	t.Parallel()
	b, name, authorities := sharedBroker(t, "amqp"), rand.Text(), t.TempDir()
	must(t, os.Symlink(b.CAFile, authorities+"/1a2b.0"))
	secure := strings.Replace(b.DSNAt(b.TLSPort, name), "amqp:", "amqps:", 1)
	s := newSubject(t, "amqp", secure+"?cacert="+authorities+"&delay[exchange_name]="+name+".delays", "")
	s.send(1, 1)
	s.waitReady(1)
	must(t, rabbitChannel(t).ExchangeDeclarePassive(name+".delays", "direct", false, false, false, false, nil))
	s.setenv("ASYNC_DSN", b.DSN(name)+"?queues[q][bindings][0][key]=a")
	contains(t, s.start("setup-transports").wait(1).all(), "queues.q.bindings", "binding_keys")

	// A quorum queue ranks a message without a priority above one with 2.
	s = newSubject(t, "quorum", freshDSN(t, "quorum"), "")
	const stamp = `Symfony\Component\Messenger\Bridge\Amqp\Transport\AmqpPriorityStamp`
	for n, priority := range []int{0, 2} {
		s.insert("events", fmt.Sprintf(`{"n":%d}`, n), fmt.Sprintf(`{"type":"A",%q:"[{\"priority\":%d}]"}`, "X-Message-Stamp-"+stamp, priority))
	}
	s.ok("consume", "events", "--until-empty")
	s.waitReady(2)
	equal(t, "first", s.ok("consume", "async", "--limit=1", "--exec=cat").records()[0]["n"], any(1.0))
}

func TestPostgresURLMayNameSeveralHostsAndSessionOptions(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	closed, err := testenv.FreePort()
	must(t, err)
	url := strings.Replace(server.URL(p.database), "@", fmt.Sprintf("@127.0.0.1:%d,", closed), 1)
	p.setenv("DATABASE_URL", url+"?target_session_attrs=read-write&sslcrl=none.pem&options=-c+work_mem=77MB")
	p.exec("CREATE TABLE seen (value text)")
	p.seed("async", 1, 1)
	p.ok("consume", "async", "--until-empty", "--sql=INSERT INTO seen SELECT current_setting('work_mem')")
	equal(t, "work_mem", column[string](p, "TABLE seen"), []string{"77MB"})
	for query, want := range map[string]string{"target_session_attrs=standby": "standby", "channel_binding=require": "channel binding", "options=-c+search_path=x": "search_path"} {
		p.setenv("DATABASE_URL", url+"?"+query)
		contains(t, p.start("stats").wait(1).all(), want)
	}
}

func TestNothingNotifiesWithoutUseNotify(t *testing.T) {
	t.Parallel()
	p := newProject(t, "transports: {silent: 'doctrine://default?queue_name=silent&use_notify=false&table_name=quiet'}")
	conn, err := pgx.Connect(t.Context(), server.URL(p.database))
	must(t, err)
	defer func() { _ = conn.Close(context.Background()) }()
	_, err = conn.Exec(t.Context(), "LISTEN quiet")
	must(t, err)
	p.ok("send", "{}", "--type=a.b", "--transport=silent")
	p.ok("consume", "silent", "--until-empty", "--exec=false")
	p.exec("NOTIFY quiet, 'the end'")
	first, err := conn.WaitForNotification(t.Context())
	must(t, err)
	equal(t, "first notification", first.Payload, "the end")
}

func TestFullPoolerIsNotTakenForAWrongPassword(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	pooler := p.behindPgBouncer()
	// A refusal does not show that the pooler stays full, so the test holds every place itself.
	const maxClientConn = 100
	for range maxClientConn {
		eventually(t, "the pooler takes a client", func() bool {
			conn, err := pgx.Connect(t.Context(), testenv.URL(pooler.Port, p.database))
			if err == nil {
				t.Cleanup(func() { _ = conn.Close(context.Background()) })
			}
			return err == nil
		})
	}
	contains(t, p.start("stats").wait(1).all(), "takes no connection just now", "max_client_conn")
}
