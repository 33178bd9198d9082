package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
)

// These tests put a copy in the place of the database, or of its table, while the workers stay alive.

// backUp copies the database now. The function that it returns puts the copy in the database's place.
type backUp func(p *project) (bringBack func())

func copyOfServer(flags ...string) backUp {
	return func(p *project) func() {
		copied, err := p.pg.Copy(flags...)
		must(p.t, err)
		p.t.Cleanup(copied.Close)
		return func() {
			must(p.t, copied.TakeOver(p.pg))
			p.pg = copied
			p.db.Reset()
		}
	}
}

func dumpOfDatabase(p *project) func() {
	clone := freshName()
	must(p.t, p.pg.CloneByDump(p.database, clone))
	return func() {
		must(p.t, p.pg.Replace(p.database, clone))
		p.db.Reset()
	}
}

// eachBadDay gives a test the table "orders" with these settings. Only make soak restores a snapshot of the server's disk.
func eachBadDay(t *testing.T, settings string, test func(t *testing.T, p *project, backUp backUp)) {
	t.Parallel()
	ways := map[string]backUp{"failover": copyOfServer("-R"), "restore": dumpOfDatabase, "snapshot": copyOfServer()}
	for _, name := range scaled([]string{"failover", "restore"}, []string{"failover", "restore", "snapshot"}) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			newProject := projectWithOwnServer
			if name == "restore" {
				newProject = emptyProject
			}
			p := newProject(t)
			p.keyedSettings(settings)
			test(t, p.setUp(""), ways[name])
		})
	}
}

// hangsOnce has the first run of a message last until there is a file named "go". A lock on a file shows any overlap.
func hangsOnce(name, lock string) string {
	return `$lock = fopen(` + lock + `, 'c'); if (!flock($lock, LOCK_EX | LOCK_NB)) note('overlaps', $name);
		note('started', $name);
		if ($name === '` + name + `' && @mkdir('hung')) await('go');
		fclose($lock);`
}

const lockOfKey = `"lock-{$m['payload']['k']}"`

func (p *project) startTwo(code string) (stop func()) {
	args := []string{"consume", "orders", "--concurrency=2", "--keepalive=1h", "--heartbeat-timeout=3s", p.keyedWorker(code)}
	first, second := p.start(args...), p.start(args...)
	// A worker writes its version once it has read the answer to a heartbeat.
	const joinedSQL = "SELECT count(*) FROM msgctl.workers WHERE pid IN ($1, $2) AND version IS NOT NULL"
	eventually(p.t, "both know the database, and so can tell a copy from it", func() bool {
		return p.number(joinedSQL, first.cmd.Process.Pid, second.cmd.Process.Pid) == 2
	})
	return func() {
		p.t.Helper()
		first.stop()
		second.stop()
	}
}

func TestKeyKeepsItsOrderWhenTheClaimOfARunningMessageIsLost(t *testing.T) {
	eachBadDay(t, ordered, func(t *testing.T, p *project, backUp backUp) {
		p.sendKeyed("a1 a2 a3")
		bringBack := backUp(p)
		stop := p.startTwo(hangsOnce("a2", lockOfKey))
		p.waitLines("started", 2)
		p.waitWorkers(2)
		bringBack()
		p.waitCount("true", 0)
		p.write("go", "")
		stop()
		equal(t, "overlaps", len(p.lines("overlaps")), 0)
		equal(t, "done", p.done(), "a1 a1 a2 a3")
	})
}

func TestMessageThatACopyBringsBackIsNotPassedOver(t *testing.T) {
	eachBadDay(t, ordered, func(t *testing.T, p *project, backUp backUp) {
		p.sendKeyed("b1 b2 b3")
		p.exec(insertKeyedSQL("other", "z1"))
		p.ok("pause", "other")
		// The worker has b1 in its index and has not claimed it. Once it has deleted b1, it is busy elsewhere.
		unlock := p.begin("SELECT FROM messenger_messages WHERE id = 1 FOR UPDATE")
		w := p.start("consume", "other", "orders", "--heartbeat-timeout=3s", p.keyedWorker(`note('started', $name);
			if ($name === 'b1') await('resumed'); if ($name === 'z1') await('go');`))
		eventually(t, "b1 is in the index", func() bool { return p.number("SELECT count(*) FROM msgctl.key_lines") == 3 })
		bringBack := backUp(p)
		unlock()
		p.waitLines("started", 1)
		p.ok("resume", "other")
		w.waitLog(`"the paused transports are now" transports=[]`)
		p.write("resumed", "")
		p.waitLines("started", 2)
		bringBack()
		p.write("go", "")
		p.waitCount("queue_name = 'orders'", 0)
		w.stop()
		equal(t, "done", p.done(), "b1 z1 b1 b2 b3")
	})
}

func TestClaimThatOnlyACopyHasIsReleased(t *testing.T) {
	t.Parallel()
	for _, workers := range []string{"the same workers", "new workers"} {
		t.Run(workers, func(t *testing.T) {
			eachBadDay(t, ordered, func(t *testing.T, p *project, backUp backUp) {
				p.sendKeyed("a1 a2 a3")
				stop := p.startTwo(hangsOnce("a1", lockOfKey))
				p.waitLines("started", 1)
				bringBack := backUp(p)
				p.write("go", "")
				p.waitCount("true", 0)
				if workers == "new workers" {
					stop()
					bringBack()
					stop = p.startTwo("")
				} else {
					bringBack()
				}
				p.waitCount("true", 0)
				stop()
				equal(t, "done", p.done(), "a1 a2 a3 a1 a2 a3")
			})
		})
	}
}

func TestHandlerWhoseClaimSurvivesRunsOnAndOnce(t *testing.T) {
	eachBadDay(t, "key: k, fair: true", expectHandlerRunsOn)
}

func TestOrderedHandlerRunsOnIfTheStandbyHasItsClaim(t *testing.T) {
	t.Parallel()
	p := projectWithOwnServer(t)
	p.keyedSettings(ordered)
	expectHandlerRunsOn(t, p.setUp(""), copyOfServer("-R"))
}

func expectHandlerRunsOn(t *testing.T, p *project, backUp backUp) {
	p.sendKeyed("a1")
	stop := p.startTwo(hangsOnce("a1", lockOfKey))
	p.waitLines("started", 1)
	version := p.number("SELECT xmin::text::int FROM messenger_messages")
	backUp(p)()
	eventually(t, "the worker has renewed its claim", func() bool {
		return p.number(fmt.Sprintf("SELECT count(*) FROM msgctl.claims, messenger_messages m WHERE m.xmin = ANY(versions::xid[]) AND m.xmin <> %d", version)) == 1
	})
	p.sendKeyed("b1")
	p.waitLines("done", 1)
	p.write("go", "")
	p.waitCount("true", 0)
	stop()
	equal(t, "started", p.lines("started"), []string{"a1", "b1"})

}

// The copy has the claim, and lacks what the handler wrote just after it.
func TestMessageWhoseEffectMayBeLostRunsAgain(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, "")
	p.exec("CREATE TABLE effects (effect text)")
	p.sendKeyed("a1")
	w := p.start("consume", "orders", p.keyedWorker(fmt.Sprintf(`note('started', $name); await('go');
		(new PDO('pgsql:host=127.0.0.1;port=%d;dbname=%s', 'app', 's3cret-pw'))->exec("INSERT INTO effects VALUES ('$name')");`, p.pg.Port, p.database)))
	p.waitLines("started", 1)
	bringBack := dumpOfDatabase(p)
	p.exec(`CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); RETURN NULL; END';
		CREATE TRIGGER slowly BEFORE DELETE ON messenger_messages EXECUTE FUNCTION slowly()`)
	p.write("go", "")
	eventually(t, "the delete is under way", func() bool {
		return p.number("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'") == 1
	})
	bringBack()
	p.waitCount("true", 0)
	w.stop()
	equal(t, "effects", p.effects(), []string{"a1"})
}

func TestLimitHoldsWhenThePermitOfARunningMessageIsLost(t *testing.T) {
	eachBadDay(t, "limits: {concurrency: 1}", func(t *testing.T, p *project, backUp backUp) {
		p.sendKeyed("a1 b1 c1")
		bringBack := backUp(p)
		stop := p.startTwo(hangsOnce("a1", "'lock'"))
		p.waitLines("started", 1)
		bringBack()
		eventually(t, "both have been back for longer than their time-out", func() bool {
			return p.number("SELECT count(*) FROM msgctl.workers WHERE seen_at - started_at > '4s'") == 2
		})
		p.write("go", "")
		p.waitCount("true", 0)
		stop()
		equal(t, "overlaps", len(p.lines("overlaps")), 0)
	})
}

// repack copies the rows in one transaction and swaps the tables in another, as pg_repack does.
func (p *project) repack() {
	p.exec(`CREATE TABLE repacked (LIKE messenger_messages INCLUDING ALL)`)
	p.exec(`INSERT INTO repacked OVERRIDING SYSTEM VALUE TABLE messenger_messages`)
	p.exec(`LOCK messenger_messages; ALTER SEQUENCE messenger_messages_id_seq OWNED BY repacked.id;
		DROP TABLE messenger_messages; ALTER TABLE repacked RENAME TO messenger_messages`)
}

func TestClaimOutlastsARepack(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string]string{"plain": "", "ordered": ordered} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := emptyProject(t)
			p.keyedSettings(settings)
			p.exec(`CREATE TABLE messenger_messages (id bigserial PRIMARY KEY, body text, headers text, queue_name varchar(190),
				created_at timestamp(0), available_at timestamp(0), delivered_at timestamp(0))`)
			p.setUp("").sendKeyed("a1 a2")
			w := p.start("consume", "orders", quickDeath, "--keepalive=1h", p.keyedWorker(hangsOnce("a1", lockOfKey)))
			p.waitLines("started", 1)
			p.repack()
			p.write("go", "")
			p.waitCount("true", 0)
			w.stop()
			equal(t, "started", p.lines("started"), []string{"a1", "a2"})
		})
	}
}

func TestTruncatedTableHasNoKeysLeftInTheIndex(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	p.sendKeyed("a1 b1 c1")
	p.drainKeyed(`$reply = ['result' => 'retry', 'delay_ms' => 3600000] + $reply;`)
	created := column[string](p, "SELECT created_at::text FROM messenger_messages")[0]
	p.exec("TRUNCATE messenger_messages RESTART IDENTITY;" + insertKeyedSQL("orders", "d1 d2 d3") + "; UPDATE messenger_messages SET created_at = '" + created + "'")
	p.ok("consume", "orders", "--until-empty", "--concurrency=3", p.keyedWorker(`note('steps', "+$name"); usleep(50000); note('steps', "-$name");`))
	equal(t, "steps", strings.Join(p.lines("steps"), " "), "+d1 -d1 +d2 -d2 +d3 -d3")
}

func TestInboxKnowsTheMessagesOfABackupUnderAnotherName(t *testing.T) {
	t.Parallel()
	queues, p := emptyProject(t), emptyProject(t)
	settings := func(database string) {
		p.write("msgctl.yaml", fmt.Sprintf(`{connections: {queues: '%s'},
  transports: {async: {dsn: 'doctrine://queues?queue_name=async', inbox: {connection: default}}}}`, server.URL(database)))
	}
	settings(queues.database)
	p.setUp("")
	queues.seed("async", 1, 20)
	restored := freshName()
	must(t, server.CloneByDump(queues.database, restored))
	contains(t, p.ok("consume", "async", "--until-empty", "--exec=true").all(), "handled=20 ")
	settings(restored)
	contains(t, p.ok("consume", "async", "--until-empty", "--exec=true").all(), "handled=0 ", "duplicates=20")
}

func TestImportedMessagesKeepTheirOrder(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	p.sendKeyed("a1 a2 a3")
	exported := p.ok("export", "orders").stdout.String()
	p.exec("DELETE FROM messenger_messages WHERE id > 1; UPDATE messenger_messages SET queue_name = 'other'")
	p.sendKeyed("b1")
	equal(t, "before", p.drainKeyed(""), "b1")
	p.importing(exported, "--force").wait(0)
	p.sendKeyed("a4")
	equal(t, "after", p.drainKeyed(""), "a1 a2 a3 a4")
}

// A restore gives all rows one xmin, which the first worker to come back then has in its note.
func TestClaimThatOnlyACopyHasIsReleasedBesideOneThatSurvives(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, "")
	worker := p.keyedWorker(`note('started', $name); if ($n === 1) await("go-$name");`)
	p.sendKeyed("a1")
	early := p.start("consume", "orders", worker)
	p.waitLines("started", 1)
	p.sendKeyed("b1 b2")
	late := p.start("consume", "orders", worker)
	p.waitLines("started", 2)
	bringBack := dumpOfDatabase(p)
	p.write("go-b1", "")
	p.waitCount("true", 1)
	late.signal(syscall.SIGSTOP)
	bringBack()
	eventually(t, "the first worker has noted the new version of its row", func() bool {
		return p.number("SELECT count(*) FROM msgctl.claims, messenger_messages m WHERE m.id = 2 AND m.xmin = ANY(versions::xid[])") == 1
	})
	late.signal(syscall.SIGCONT)
	p.write("go-a1", "")
	p.waitCount("true", 0)
	early.stop()
	late.stop()
}

// The copy is from when one claim had taken a1 and a2. The worker has claimed a2 again within that second.
func TestEarlierClaimInACopyIsNotTakenForTheCurrentOne(t *testing.T) {
	eachBadDay(t, ordered, func(t *testing.T, p *project, backUp backUp) {
		p.sendKeyed("a1")
		p.exec("CREATE TABLE first AS TABLE messenger_messages")
		equal(t, "before", p.drainKeyed(""), "a1")
		p.sendKeyed("a2 a3")
		w := p.start("consume", "orders", "--keepalive=1h", "--heartbeat-timeout=3s", p.keyedWorker(hangsOnce("a2", lockOfKey)))
		p.waitLines("started", 1)
		p.exec(`INSERT INTO messenger_messages OVERRIDING SYSTEM VALUE TABLE first;
			UPDATE messenger_messages SET delivered_at = (SELECT max(delivered_at) FROM messenger_messages) WHERE id < 3;
			UPDATE msgctl.claims SET ids = '{1,2}', versions = ARRAY[pg_current_xact_id()::xid];
			DELETE FROM msgctl.key_lines; DELETE FROM msgctl.key_turns;
			DELETE FROM msgctl.key_indexes`)
		backUp(p)()
		p.waitCount("true", 0)
		w.stop()
		equal(t, "done", p.done(), "a1 a1 a2 a3")
	})
}

func TestRateCountsTheStartsThatACopyLacks(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, "limits: {rate: 3/1h}")
	w := p.start("consume", "orders", "--heartbeat-timeout=3s", p.keyedWorker(""))
	p.waitWorkers(1)
	bringBack := dumpOfDatabase(p)
	p.sendKeyed("a1 b1")
	p.waitCount("true", 0)
	bringBack()
	p.sendKeyed("c1 d1 e1")
	eventually(t, "the rate is used up", func() bool { return p.number("SELECT count(*) FROM msgctl.permits WHERE running_until IS NULL") == 3 })
	w.stop()
	equal(t, "done", p.done(), "a1 b1 c1")
}
