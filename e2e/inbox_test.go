package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"msgctl/internal/testenv"
)

const withInbox = `
failure_transport: failed
transports:
  async:
    dsn: doctrine://default?queue_name=async
    retry_strategy: {max_retries: 2, delay: 0}
    inbox: {key: {App\Import: order.key, App\Export: key}}
  other: doctrine://default?queue_name=other
  failed: doctrine://default?queue_name=failed
`

func newInboxProject(t *testing.T) *project {
	t.Helper()
	p := newProject(t, withInbox)
	p.exec("CREATE TABLE effects (effect text)")
	return p
}

func (p *project) entries() int { return p.number("SELECT count(*) FROM messenger_inbox") }

func (p *project) effectCount() int { return p.number("SELECT count(*) FROM effects") }

// deliverAgain copies every row.
func (p *project) deliverAgain(times int) {
	p.exec(`INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
		SELECT body, headers, queue_name, created_at, available_at FROM messenger_messages, generate_series(1, $1)`, times)
}

// stallDeletes has each DELETE on a table wait. The function that it returns
// waits for one, kills a process there, and ends the stall.
func (p *project) stallDeletes() (killThere func(*process)) {
	p.exec(`CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END $$;
		CREATE TRIGGER stall BEFORE DELETE ON messenger_messages FOR EACH ROW EXECUTE FUNCTION stall()`)
	unlock := p.begin("SELECT pg_advisory_xact_lock(1)")
	return func(w *process) {
		eventually(p.t, "a DELETE waits", func() bool {
			return p.number("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'") > 0
		})
		w.signal(syscall.SIGKILL).wait(-1)
		unlock()
		p.exec("DROP FUNCTION stall CASCADE; UPDATE messenger_messages SET delivered_at = NULL")
	}
}

func TestThreeDeliveriesToKilledWorkersLeaveOneEffect(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"sql", "bridge", "sql without inbox", "bridge without inbox"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			total, kills := scaled(500, 10_000), scaled(4, 20)
			args := []string{"consume", "high", "--heartbeat-timeout=3s", "--sleep=0.1"}
			if strings.HasPrefix(name, "sql") {
				args = append(args, "--sql=INSERT INTO effects SELECT @payload->>'text' FROM pg_sleep(0.001)")
			}
			p, recorded := newTrial(t, testenv.Symfony), !strings.HasSuffix(name, "without inbox")
			p.write("msgctl.yaml", fmt.Sprintf("transports: {high: {inbox: %t}}", recorded))
			var lines strings.Builder
			for n := range total {
				fmt.Fprintf(&lines, `{"do":"record","text":"%d"}`+"\n", n)
			}
			p.launch(lines.String(), tools.Fast, "send", "--transport=high", `--type=App\Trial\Order`).wait(0)
			p.deliverAgain(2)
			p.exec("UPDATE messenger_messages SET available_at = available_at - (random() * 1000)::int * interval '1s'")

			var workers []*process
			for range 4 {
				workers = append(workers, p.launch("", tools.Fast, args...))
			}
			for n := range kills {
				eventually(t, "more is handled", func() bool { return p.count("true") < 3*total-(n+1)*2*total/kills })
				victim := rand.IntN(len(workers))
				workers[victim].signal(syscall.SIGKILL).wait(-1)
				workers[victim] = p.launch("", tools.Fast, args...)
			}
			p.waitCount("true", 0)
			equal(t, "messages that had an effect", p.number("SELECT count(DISTINCT effect) FROM effects"), total)
			if recorded {
				equal(t, "effects", p.effectCount(), total)
			} else if n := p.effectCount(); n < 3*total {
				t.Fatalf("only %d effects", n)
			}
		})
	}
}

func TestOutboxAndInboxTogetherLeaveOneEffect(t *testing.T) {
	t.Parallel()
	far := emptyProject(t)
	p := newProject(t, fmt.Sprintf(`
connections: {other: '%s'}
transports:
  outbox: doctrine://default?queue_name=outbox
  orders: {dsn: 'doctrine://other?queue_name=orders', outbox: outbox, inbox: true, handler: {sql: "INSERT INTO effects VALUES (@payload->>'order')"}}`, server.URL(far.database)))
	p.exec("CREATE TABLE effects (effect text)")
	p.begin(`SELECT msgctl.send('orders', 'Order', '{"order": "rolled back"}')`)()
	equal(t, "rows after a rollback", p.queues(), "")
	p.exec(`SELECT msgctl.send('orders', 'Order', '{"order": "committed"}')`)

	p.stallDeletes()(p.start("consume", "outbox"))
	p.ok("consume", "outbox", "--until-empty")
	equal(t, "rows that the two relays sent", far.queues(), "orders=2")

	far.stallDeletes()(p.start("consume", "orders"))
	equal(t, "effects before any ack", p.effects(), []string{"committed"})
	contains(t, p.ok("consume", "orders", "--until-empty").all(), "handled=0", "duplicates=2")
	equal(t, "effects", p.effects(), []string{"committed"})
	equal(t, "rows", p.queues()+far.queues(), "")
}

func TestConcurrentDuplicateWaitsForTheFirst(t *testing.T) {
	t.Parallel()
	for verdict, runs := range map[string]int{"0": 1, "65": 2} {
		t.Run("exit "+verdict, func(t *testing.T) {
			t.Parallel()
			p := newInboxProject(t)
			p.ok("send", "{}", "--type=A", "--transport=async")
			p.deliverAgain(1)
			w := p.start("consume", "async", "--until-empty", "--concurrency=2", "--heartbeat-timeout=1s", "--exec", gated+"; exit "+verdict)
			// The holder outlasts its idle limit, so it must be pinging.
			eventually(t, "the second has waited for long", func() bool {
				return p.number("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid' AND now() - xact_start > '2.5s'") == 1
			})
			equal(t, "runs meanwhile", len(p.lines("started")), 1)
			p.write("go", "")
			w.wait(0)
			equal(t, "runs", len(p.lines("started")), runs)
		})
	}
}

func TestFrozenHolderLetsGoOfItsEntry(t *testing.T) {
	t.Parallel()
	p := newInboxProject(t)
	p.ok("send", "{}", "--type=A", "--transport=async")
	frozen := p.start("consume", "async", quickDeath, "--exec", gated)
	p.waitLines("started", 1)
	frozen.signal(syscall.SIGSTOP)
	p.deliverAgain(1)
	contains(t, p.ok("consume", "async", "--limit=1", "--exec=true").all(), "handled=1")
	p.write("go", "")
	frozen.signal(syscall.SIGCONT)
	p.waitCount("true", 0)
	equal(t, "entries", p.entries(), 1)
}

func TestIDIsTheSameThroughTheFailureTransportAndBack(t *testing.T) {
	eachSerializer(t, func(t *testing.T, serializer string) {
		p := newInboxProject(t)
		p.symfony("send", "async", serializer)
		p.symfony("send", "async", serializer, "--id=stamped")
		const failing = "--exec=echo $MESSAGE_ID >> ids; exit 1"
		p.ok("consume", "async", "--until-empty", failing)
		p.start("failed:retry", "--all", "--force", "--handle", failing).wait(2)
		p.ok("failed:retry", "--all", "--force")
		p.ok("consume", "async", "--until-empty", failing)
		equal(t, "entries of failures", p.entries(), 0)

		// One is handled from the failure transport, and the other from a transport without an inbox.
		p.ok("failed:retry", "--limit=1", "--all", "--force", "--to=other")
		p.ok("consume", "other", "failed", "--until-empty", "--exec=true")
		equal(t, "attempts", len(p.lines("ids")), 14)
		equal(t, "entries", column[string](p, "SELECT message_id FROM messenger_inbox WHERE consumer = 'async' ORDER BY 1"), slices.Compact(sorted(p.lines("ids"))))
	})
}

func TestKeyDeduplicatesABusinessEvent(t *testing.T) {
	t.Parallel()
	p := newInboxProject(t)
	for messageType, payloads := range map[string]string{
		`App\Import`: `{"order":{"key":"k"}} {"order":{"key":"k"},"more":1} {"order":{"key":7}} {"order":{"key":"7"}} {"order":{"key":""}} {}`,
		`App\Export`: `{"key":"k"} {"key":"k"} {"key":null}`,
		`App\Other`:  `{"key":"k"} {"key":"k"}`,
	} {
		p.launch(payloads, tools.Msgctl, "send", "--transport=async", "--type", messageType).wait(0)
	}
	p.ok("consume", "async", "--until-empty", "--sql=INSERT INTO effects VALUES (@type)")
	equal(t, "effects", p.effects(), []string{`App\Export`, `App\Import`, `App\Import`, `App\Other`, `App\Other`})
	equal(t, "rows", p.queues(), "failed=3")
	for _, failure := range p.failures() {
		contains(t, failure["error"].(string), "missing, empty", failure["type"].(string))
	}
	contains(t, p.ok("inbox:show", "k").all(), `key of App\Import`, `key of App\Export`)
	contains(t, p.start("inbox:show", "never").wait(2).all(), "has not been handled")
	equal(t, "entries", p.ok("inbox:show", "--format=json").records()[0]["entries"], any(5.0))
}

// Symfony 8.2's DoctrineInbox writes and looks for exactly this row.
func TestEntriesAreSharedWithSymfonysInbox(t *testing.T) {
	t.Parallel()
	p := newInboxProject(t)
	p.exec("INSERT INTO messenger_inbox VALUES ('async', 'm1', " + utcNow + "), ('other', 'm2', " + utcNow + ")")
	p.symfony("send", "async", "--count=2", "--id=m{n}")
	equal(t, "handled", p.ok("consume", "async", "--until-empty", "--timezone=Asia/Tokyo", "--exec=echo $MESSAGE_ID").stdout.String(), "m2\n")
	equal(t, "entries in UTC", p.number("SELECT count(*) FROM messenger_inbox WHERE consumer = 'async' AND handled_at BETWEEN "+utcNow+" - interval '10 minutes' AND "+utcNow), 2)
}

func TestTwoPrunesUnderLoadKeepWhatIsInRetention(t *testing.T) {
	t.Parallel()
	p := newInboxProject(t)
	p.bulk = true
	p.exec(`INSERT INTO messenger_inbox SELECT consumer, 'e' || n, ` + utcNow + ` - interval '7 days' + CASE WHEN n % 10 = 0 THEN interval '1 hour' ELSE -n * interval '1s' END
		FROM generate_series(1, 30000) n, unnest(ARRAY['async', 'elsewhere']) consumer;
		CREATE TABLE batches (size int);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO batches SELECT count(*) FROM gone; RETURN NULL; END $$;
		CREATE TRIGGER note AFTER DELETE ON messenger_inbox REFERENCING OLD TABLE AS gone EXECUTE FUNCTION note()`)
	contains(t, p.ok("inbox:prune", "--dry-run").all(), "Would prune 27000")
	p.seed("async", 1, 3000)
	for _, proc := range []*process{
		p.start("consume", "async", "--until-empty", "--concurrency=2", "--sql=INSERT INTO effects VALUES (@message_id)"), p.start("inbox:prune"), p.start("inbox:prune"),
	} {
		equal(t, "has warnings", strings.Contains(proc.wait(0).all(), "WARN"), false)
	}
	equal(t, "entries", column[int](p, "SELECT count(*) FROM messenger_inbox GROUP BY consumer ORDER BY consumer"), []int{6000, 30000})
	equal(t, "largest batch", p.number("SELECT max(size) FROM batches"), 1000)

	p.exec("UPDATE messenger_inbox SET handled_at = '2020-01-01' WHERE consumer = 'async'")
	w := p.start("consume", "async", "--exec=true")
	eventually(t, "a worker has pruned by itself", func() bool { return p.entries() == 30000 })
	w.stop()
}

func TestBridgeCommitsEffectsWithTheEntry(t *testing.T) {
	eachSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.write("config/packages/z.yaml", "framework: {messenger: {transports: {away: 'doctrine://other?queue_name=away'}}}")
		p.write("msgctl.yaml", "transports: {high: {inbox: true}}")
		p.dispatch("high:once", "high:once in:transaction", "high:fail", "high:swallow", "high:nested", "high:follow medium", "high:follow away", "high:once:batch")
		p.drainBridged()
		equal(t, "effects", p.effects(), []string{
			"batch once", "first follow medium", "first nested", "first ok after", "first once", "first once in", "medium ok after",
			"second follow medium", "second nested", "second ok after", "second once", "second once in",
		})
		equal(t, "entries", p.entries(), 5)
		want := map[any]string{"fail": "always", "swallow": "current transaction is aborted", "follow away": `transport "away" cannot commit with the inbox of "high"`}
		equal(t, "rows", p.queues(), "failed=3")
		for _, failure := range p.failures() {
			contains(t, failure["error"].(string), want[failure["payload"].(object)["do"]])
		}

		// The first handler was rolled back each time, so it must run once more.
		p.edit("src/Trial/Second.php", "'fail' =>", "'mended' =>")
		p.ok("failed:retry", "--error-filter=always", "--force", "--handle")
		equal(t, "effects of the mended one", p.number("SELECT count(*) FROM effects WHERE effect LIKE '% fail'"), 2)
		equal(t, "entries under the transport that it failed on", p.number("SELECT count(*) FROM messenger_inbox WHERE consumer = 'high'"), 6)
	})
}

func TestBridgeNeverSkipsAMessageWhoseHandlerCommittedAndThrew(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.write("msgctl.yaml", "transports: {high: {inbox: true}}")
		p.dispatch("high:commit")
		p.drainBridged()
		equal(t, "times that it finished", p.number("SELECT count(*) FROM effects WHERE effect = 'second commit'"), 1)
	})
}

// Symfony 8.2 registers this service for a transport with an inbox.
func TestBridgeDefersToTheApplicationsInbox(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.write("config/packages/z.yaml", "services: {.messenger.transport.high.inbox: {class: stdClass}}")
		p.write("msgctl.yaml", "transports: {high: {inbox: true}, medium: {inbox: true}}")
		p.dispatch("high:ok", "medium:ok")
		p.drainBridged()
		equal(t, "entries of ours", column[string](p, "SELECT consumer FROM messenger_inbox"), []string{"medium"})
		p.write("msgctl.yaml", "transports: {high: {inbox: {key: {A: b}}}}")
		contains(t, p.start("consume", "high").wait(1).all(), "knows no key")
	})
}

func TestListenersOwnMessagesNeverTakeTheEntry(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.write("config/packages/z.yaml", "framework: {messenger: {transports: {now: 'sync://'}}}")
		p.write("msgctl.yaml", "transports: {high: {inbox: true}}")
		p.setenv("ALERTS", "1")
		p.dispatch("high:once")
		p.drainBridged()
		equal(t, "effects", p.effects(), []string{"alert failed", "alert handled", "alert received", "alert received", "first once", "second once"})
	})
}

func TestBridgePostponesAMessageWhoseEntryStaysHeld(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.write("msgctl.yaml", "transports: {high: {inbox: true}}")
		p.ok("send", `{"do":"ok"}`, `--type=App\Trial\Job`, "--transport=high", "--id=held")
		p.dispatch("high:ok other")
		end := p.begin("INSERT INTO messenger_inbox VALUES ('high', 'held', now())")
		w := p.start("consume", "high")
		w.waitLog("another worker holds its inbox entry")
		p.waitCount("true", 1)
		end()
		p.waitCount("true", 0)
		contains(t, w.stop().all(), "handled=2 forwarded=0 retried=0")
	})
}

// While pg_restore runs, the inbox has no primary key for a time.
func TestBridgeWaitsForAnInboxThatIsBeingRestored(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.write("msgctl.yaml", "transports: {high: {inbox: true}}")
		w := p.start("consume", "high")
		p.waitWorkers(1)
		p.exec("ALTER TABLE messenger_inbox DROP CONSTRAINT messenger_inbox_pkey")
		p.dispatch("high:ok other")
		w.waitLog("ON CONFLICT")
		p.exec("ALTER TABLE messenger_inbox ADD PRIMARY KEY (consumer, message_id)")
		p.waitCount("queue_name = 'high'", 0)
		contains(t, w.stop().all(), "handled=1 forwarded=0 retried=0")
	})
}

func TestHandlerThatEndsTheInboxsTransactionNeitherLosesNorRepeats(t *testing.T) {
	eachSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.write("msgctl.yaml", "transports: {high: {inbox: true}}")
		p.dispatch("high:commit-die", "high:commit-ok", "high:commit-close", "high:rollback", "high:disconnect")
		p.drainBridged()
		equal(t, "effects", p.effects(), []string{"first commit-close", "first commit-die", "first commit-die", "first commit-ok", "second commit-die", "second commit-ok", "second rollback"})
		equal(t, "entries", p.entries(), 2)
		equal(t, "rows", p.queues(), "failed=3")
		for _, failure := range p.failures() {
			contains(t, failure["error"].(string), "inbox")
		}
	})
}

func TestBridgesInboxWorksWhetherOrNotItsPlansAreKept(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		arrange func(*project)
		job     string
		kept    string
	}{
		"a session of its own":       {func(*project) {}, "ok", "4"},
		"a pooler":                   {func(p *project) { p.behindPgBouncer() }, "ok", "0"},
		"the other driver":           {func(p *project) { p.edit("src/Database.php", "'pdo_pgsql'", "'pgsql'") }, "ok", "0"},
		"a handler that deallocates": {func(p *project) { p.does("free", `$db->executeStatement('DEALLOCATE ALL')`) }, "free", "0"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newTrial(t, testenv.Symfony)
			p.does("count", `Note::add('kept', (string) $db->fetchOne("SELECT count(*) FROM pg_prepared_statements WHERE name LIKE 'msgctl%'"))`)
			p.own("transports: {high: {inbox: true}}")
			p.ok("setup-transports")
			c.arrange(p)
			for _, m := range [][2]string{{"first", "ok"}, {`it's \' ? :a; --`, c.job}, {`it's \' ? :a; --`, c.job}, {"last", "count"}} {
				p.ok("send", `--type=App\Trial\Job`, "--transport=high", "--id="+m[0], `{"do":"`+m[1]+`"}`)
			}
			contains(t, p.drainThroughPostponements(), "handled=3 forwarded=0 retried=0 failed=0", "duplicates=1")
			equal(t, "entries", column[string](p, "SELECT message_id FROM messenger_inbox ORDER BY 1"), []string{"first", `it's \' ? :a; --`, "last"})
			equal(t, "effects", len(p.effects()), 6)
			equal(t, "prepared statements", p.lines("kept"), []string{c.kept})
		})
	}
}
