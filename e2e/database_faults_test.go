package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"msgctl/internal/testenv"
)

// writers set a project up with a handler of each kind that calls the SQL function write(text), and return the flags of consume.
// msgctl sees the errors of sql and of the bridge. The other kinds report an outage themselves, as docs/reference/handlers.md asks.
var writers = map[string]func(*project) []string{
	"sql": func(p *project) []string {
		p.setUp(fastRetries)
		return []string{"--sql=SELECT write(@payload->>'text')"}
	},
	"exec": func(p *project) []string {
		p.setUp(fastRetries)
		return []string{fmt.Sprintf(`--exec=%s -Xq -o /dev/null -c "SELECT write('$(jq -r .text)')" %s || exit 69`, p.pg.Program("psql"), p.pg.URL(p.database))}
	},
	"worker": func(p *project) []string {
		p.setUp(fastRetries)
		return []string{"--worker=exec " + p.phpWorker(fmt.Sprintf(`try { ($db ??= new PDO('pgsql:host=127.0.0.1;port=%d;dbname=%s', '%s', '%s'))->prepare('SELECT write(?)')->execute([$m['payload']['text']]); }
			catch (PDOException) { [$db, $reply['result']] = [null, 'unavailable']; }`, p.pg.Port, p.database, testenv.User, testenv.Password))}
	},
	"http": func(p *project) []string {
		p.setUp(fastRetries)
		return []string{"--http", p.serve(func(w http.ResponseWriter, r *http.Request) {
			if p.pg.Exec(p.database, "SELECT write('"+r.Header.Get("Idempotency-Key")+"')") != nil {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		})}
	},
	"bridge": func(p *project) []string {
		p.withTrial().addAsyncToTrial()
		return nil
	},
}

// addWrite creates write(text), which raises the SQLSTATE in the table fault while there is one.
func (p *project) addWrite() {
	p.exec(`CREATE TABLE IF NOT EXISTS effects (effect text); CREATE TABLE fault (state text);
		CREATE FUNCTION write(text text) RETURNS void LANGUAGE plpgsql AS $$ DECLARE code text := (SELECT state FROM fault); BEGIN
			IF code = 'stuck' THEN PERFORM pg_advisory_lock(1), pg_sleep(600); END IF;
			IF code IS NOT NULL THEN RAISE 'fault %', code USING ERRCODE = code; END IF;
			INSERT INTO effects VALUES (text);
		END $$`)
}

func (p *project) orderWrite(text string) {
	p.insert("async", `{"do":"write","text":"`+text+`"}`, `{"type":"App\\Trial\\Order","message_id":"`+text+`"}`)
}

func TestEveryHandlerSpendsNoAttemptOnItsDatabasesFaults(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"exec", "worker", "http", "sql", "bridge", "sql with an inbox", "bridge with an inbox"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pg, err := testenv.StartPostgres(testenv.PostgreSQL, "fsync=off")
			must(t, err)
			t.Cleanup(pg.Close)
			p := projectOn(t, pg)
			flags := writers[strings.Fields(name)[0]](p)
			p.addWrite()
			if strings.HasSuffix(name, "inbox") {
				p.addInbox()
			}
			w := p.start(append([]string{"consume", "async", "--sleep=0.1"}, flags...)...)
			var want []string
			handle := func(text string, meanwhile func()) {
				p.orderWrite(text)
				meanwhile()
				eventually(t, text+" is settled", func() bool { p.makeDueUnlessClaimed(); return p.count("queue_name = 'async'") == 0 })
				equal(t, "rows after "+text, p.queues(), "")
				want = append(want, text)
			}
			handle("healthy", func() {})

			states := []string{"40P01", "40001"} // a deadlock and a serialization failure
			switch kind := strings.Fields(name)[0]; kind {
			case "bridge": // it asks the server whether it is really read-only, or short of something
			case "sql":
				states = append(states, "25006")
			default:
				states = append(states, "25006", "XX000", "53100", "53200", "58030")
			}
			for _, state := range states {
				p.exec("INSERT INTO fault VALUES ($1)", state)
				handle(state, func() {
					eventually(t, state+" has struck", func() bool { return strings.Contains(pg.Log(), "fault "+state) })
					p.exec("DELETE FROM fault")
				})
			}

			pg.Stop()
			must(t, pg.Start())
			p.db.Reset()
			handle("restarted", func() {})
			contains(t, w.stop().all(), "retried=0 failed=0")
			equal(t, "effects", p.effects(), sorted(want))
		})
	}
}

func TestErrorThatOneMessageKeepsBringingOnItselfCounts(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ kind, state, summary string }{
		{"sql", "40P01", "retried=2 failed=1 set_aside=0 postponed=3"},
		{"sql", "08006", "retried=2 failed=1 set_aside=0 postponed=3"},
		{"sql", "53200", "retried=2 failed=1 set_aside=0 postponed=0"},
		{"bridge", "40001", "retried=2 failed=1 set_aside=0 postponed=3"},
		{"bridge", "53200", "retried=2 failed=1 set_aside=0 postponed=0"},
	} {
		t.Run(c.kind+" "+c.state, func(t *testing.T) {
			t.Parallel()
			p := emptyProject(t)
			flags := writers[c.kind](p)
			p.addWrite()
			p.exec("INSERT INTO fault VALUES ($1)", c.state)
			p.orderWrite("a")
			w := p.start(append([]string{"consume", "async", "--sleep=0.1"}, flags...)...)
			eventually(t, "it has failed", func() bool { p.makeDueUnlessClaimed(); return p.queues() == "failed=1" })
			contains(t, w.stop().all(), c.summary)
			equal(t, "failures that are still under suspicion", p.count("headers LIKE '%X-Msgctl-Br%'"), 0)
		})
	}
}

// The queue is on another server, which stays writable.
func TestBridgeWaitsOutAReadOnlyDatabase(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p, queue := newTrial(t, stack), newProject(t, "")
		p.addAsyncToTrial()
		p.setenv("MSGCTL_DATABASE_URL", server.URL(queue.database))
		queue.exec("ALTER DATABASE " + p.database + " SET default_transaction_read_only = on")
		queue.insert("async", `{"do":"record","text":"a"}`, orderHeaders)
		w := p.start("consume", "async")
		w.waitLog("read-only")
		queue.exec("ALTER DATABASE " + p.database + " RESET ALL") // which only a new connection sees, as after a failover
		queue.waitCount("true", 0)
		contains(t, w.stop().all(), "handled=1 forwarded=0 retried=0")
	})
}

func TestHandlerThatSucceededIsNotRunAgainAfterAnothersOutage(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.dispatch("high:deadlock") // four times, which is past its retries
		w := p.start("consume", "high", "--sleep=0.1")
		eventually(t, "it is settled", func() bool { p.makeDueUnlessClaimed(); return p.count("queue_name = 'high'") == 0 })
		w.stop()
		equal(t, "effects", p.effects(), []string{"first deadlock", "second deadlock"})
	})
}

func TestSessionOfAKilledHandlerEnds(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"exec", "worker", "sql", "bridge"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			p := emptyProject(t)
			flags := writers[kind](p)
			p.addWrite()
			p.exec("INSERT INTO fault VALUES ('stuck')")
			p.orderWrite("a")
			contains(t, p.ok(slices.Concat([]string{"consume", "async", "--limit=1", "--handler-timeout=3s"}, flags)...).all(), "retried=1")
			eventually(t, "its lock is free", func() bool {
				return p.number("SELECT count(*) FROM pg_locks l JOIN pg_database d ON d.oid = l.database WHERE locktype = 'advisory' AND datname = current_database()") == 0
			})
		})
	}
}

func TestErrorTextThatTheDatabaseCannotStoreFailsOnce(t *testing.T) {
	t.Parallel()
	latin1 := func(t *testing.T) *project {
		p := emptyProject(t)
		must(t, server.Exec("postgres", "DROP DATABASE "+p.database))
		must(t, server.Exec("postgres", "CREATE DATABASE "+p.database+" ENCODING LATIN1 TEMPLATE template0"))
		return p
	}
	for _, serializer := range []string{"php", "json"} {
		t.Run(serializer, func(t *testing.T) {
			p := latin1(t).setUp(fastRetries)
			p.symfony("send", "async", "--serializer="+serializer)
			contains(t, p.ok("consume", "async", "--until-empty", "--exec=echo '5 € is too little' >&2; exit 1").all(), "retried=2 failed=1")
			contains(t, p.symfony("failed-show", "--serializer="+serializer).all(), "5 € is too little")
		})
	}
	t.Run("bridge", func(t *testing.T) {
		p := latin1(t).withTrial()
		p.dispatch("high:euro")
		contains(t, p.drainBridged().all(), "retried=2 failed=1")
		contains(t, p.console("trial").stdout.String(), `5 \u20ac is too little`)
		equal(t, "effects", p.effects(), []string{"first euro"})
	})
	t.Run("a broker's message", func(t *testing.T) {
		p := latin1(t)
		p.setenv("ASYNC_DSN", freshDSN(t, "amqp"))
		p.setUp("failure_transport: failed\ntransports: {async: '%env(ASYNC_DSN)%', failed: 'doctrine://default?queue_name=failed'}")
		p.ok("send", `{"price":"5 €"}`, "--type=a.b", "--transport=async")
		p.ok("consume", "async", "--limit=2", "--exec=cat >> seen; [ $MESSAGE_ATTEMPT = 1 ] || exit 65; exit 1")
		equal(t, "failures", len(p.failures()), 1)
		p.ok("failed:retry", p.failures()[0]["id"].(string), "--to=async", "--force")
		p.ok("consume", "async", "--limit=1", "--exec=cat >> seen")
		equal(t, "payloads", parseLines(t, p.lines("seen")), slices.Repeat([]object{{"price": "5 €"}}, 3))
	})
	t.Run("the type of a running message", func(t *testing.T) {
		p := latin1(t).setUp(fastRetries)
		p.insert("async", "{}", `{"type":"5 \u20ac"}`)
		w := p.start("consume", "async", "--limit=1", "--exec", gated)
		eventually(t, "it is listed", func() bool { return strings.Contains(p.ok("workers", "-v").all(), "5 €") })
		contains(t, p.ok("show", "async").all(), "in flight for")
		p.write("go", "")
		w.wait(0)
	})
}

// A promoted standby that lacks the last commits gives their ids and transaction ids out again.
func TestClaimNeverDeletesAnotherRowWithItsIDAndVersion(t *testing.T) {
	t.Parallel()
	for _, count := range []int{1, 10} { // a few are deleted under a lock, and many in one statement
		t.Run(fmt.Sprint(count), func(t *testing.T) {
			t.Parallel()
			p := projectWithOwnServer(t)
			p.exec("ALTER TABLE messenger_messages SET (autovacuum_enabled = false)")
			standby, err := p.pg.StartStandby()
			must(t, err)
			t.Cleanup(standby.Close)
			standby.Stop()
			p.seed("async", 1, count)
			w := p.start("consume", "async", "--keepalive=1h", "--heartbeat-timeout=1h", fmt.Sprint("--fetch-size=", count), fmt.Sprint("--concurrency=", count), fmt.Sprint("--limit=", count), "--exec", gated)
			p.waitLines("started", count)
			xid := p.number("SELECT DISTINCT xmin::text::int FROM messenger_messages")
			w.signal(syscall.SIGSTOP)

			p.pg.Stop()
			standby.Port = p.pg.Port
			must(t, standby.Start("primary_conninfo="))
			p.db.Reset()
			p.exec("SELECT pg_promote()")
			for p.number("SELECT txid_current()") < xid-1 {
			}
			// The rows are written twice, so that they are also in the places of the claimed ones.
			p.exec(fmt.Sprintf(`INSERT INTO messenger_messages SELECT n, '{"new":true}', '{"type":"A"}', 'async', now(), now() FROM generate_series(1, %d) n;
				UPDATE messenger_messages SET created_at = created_at`, count))
			equal(t, "version", p.number("SELECT DISTINCT xmin::text::int FROM messenger_messages"), xid)
			p.write("go", "")
			w.signal(syscall.SIGCONT).wait(0)
			equal(t, "new rows", p.count("true"), count)
		})
	}
}
