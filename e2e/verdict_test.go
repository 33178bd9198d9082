package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

// hurry is makeDue for while a worker runs, and leaves its claims alone.
func (p *project) hurry() {
	p.exec("UPDATE messenger_messages SET available_at = " + utcNow + " WHERE delivered_at IS NULL AND available_at > " + utcNow)
}

// drainThroughPostponements runs a worker until only failures are left, and spares the messages their waits.
func (p *project) drainThroughPostponements(flags ...string) string {
	p.t.Helper()
	w := p.start(slices.Concat([]string{"consume", "--sleep=0.05"}, allTransports, flags)...)
	eventually(p.t, "only failures are left", func() bool {
		p.hurry()
		if len(p.lines("runs")) > 60 {
			p.t.Fatalf("the runs do not end: %.300v", p.lines("runs"))
		}
		return p.count("queue_name NOT LIKE '%failed%'") == 0
	})
	return w.stop().all()
}

func (p *project) expectRuns(want map[string]int) {
	p.t.Helper()
	got := map[string]int{}
	for _, job := range p.lines("runs") {
		got[job]++
	}
	equal(p.t, "runs", got, want)
}

func raise(state string) string {
	return `$db->executeStatement("DO 'BEGIN RAISE SQLSTATE ''` + state + `''; END'")`
}

func TestUnrecoverableExceptionWinsOverItsCause(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		want := map[string]int{}
		for job, fault := range map[string]string{
			"deadlocked": raise("40P01"), "full": raise("53100"), "cut": `$db->executeQuery('SELECT pg_terminate_backend(pg_backend_pid())')`,
			"unanswered": `new \PDO('pgsql:host=127.0.0.1;port=1')`,
		} {
			p.does(job, `(function () use ($db) { try { `+fault+`; } catch (\Exception $e) {
				throw new M::Exception\UnrecoverableMessageHandlingException('charged', 0, $e); } })()`)
			p.dispatch("high:" + job)
			want[job] = 1
		}
		contains(t, p.drainThroughPostponements(), "retried=0 failed=4 set_aside=0 postponed=0")
		p.expectRuns(want)
	})
}

func TestFaultOfAMessageCountsOnAServerThatIsWell(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.withConnection(p.pg.URL("dropped"))
		connect := func(change string) string {
			return `\Doctrine\DBAL\DriverManager::getConnection([` + change + `] + $db->getParams())->executeQuery('SELECT 1')`
		}
		want := map[string]int{}
		for job, fault := range map[string]string{
			"internal": raise("XX000"), "disk": raise("53100"), "file": `$db->executeQuery("SELECT pg_read_file('none')")`,
			"parameters": `$db->executeQuery('SELECT '.str_repeat('?,', 70000).'1 WHERE false', range(1, 70000))`,
			"tenant":     connect(`'dbname' => 'dropped'`), "role": connect(`'user' => 'nobody_here'`),
			"certificate": connect(`'sslmode' => 'verify-full', 'sslrootcert' => 'none.pem'`),
			"registered":  `$this->doctrine->getConnection('other')->executeQuery('SELECT 1')`,
			"readonly":    `$db->transactional(fn () => [$db->executeStatement('SET TRANSACTION READ ONLY'), $db->insert('effects', ['effect' => ''])])`,
		} {
			p.does(job, fault)
			p.dispatch("low:" + job)
			want[job] = 2
		}
		contains(t, p.drainThroughPostponements(), "retried=9 failed=9 set_aside=0 postponed=0")
		p.expectRuns(want)
	})
}

func TestListenersHearOfNoBreakThatIsFree(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.does("conflict", raise("40001"))
		p.dispatch("low:conflict", "low:break")
		contains(t, p.drainThroughPostponements(), "retried=2 failed=2 set_aside=0 postponed=6")
		p.expectRuns(map[string]int{"conflict": 5, "break": 5})
		equal(t, "events", sorted(p.lines("events")), []string{"failed low break", "failed low conflict", "retried low break", "retried low conflict"})
	})
}

func TestReadOnlyIsAnOutageOnlyWhereWritesHaveWorked(t *testing.T) {
	t.Parallel()
	p, other := newTrial(t, testenv.Symfony), emptyProject(t)
	other.exec("CREATE TABLE notes (n int)")
	setReadOnly := func(on bool) {
		p.exec(fmt.Sprintf("ALTER DATABASE %s SET default_transaction_read_only = %v", other.database, on))
		p.exec("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = $1 AND application_name LIKE 'msgctl%'", other.database)
	}
	p.withConnection(p.pg.URL(other.database))
	p.does("note", `$this->doctrine->getConnection('other')->insert('notes', ['n' => 1])`)
	setReadOnly(true)
	p.dispatch("low:note")
	contains(t, p.drainThroughPostponements(), "retried=1 failed=1 set_aside=0 postponed=0")

	setReadOnly(false)
	p.dispatch("low:note")
	w := p.start("consume", "low", "--sleep=0.05")
	p.waitCount("queue_name = 'low'", 0)
	setReadOnly(true)
	p.dispatch("low:note")
	eventually(t, "it has had more than its free breaks", func() bool { p.hurry(); return len(p.lines("runs")) > 9 })
	setReadOnly(false)
	p.waitCount("queue_name = 'low'", 0)
	contains(t, w.stop().all(), "handled=2 forwarded=0 retried=0 failed=0")
}

func TestListenersHearOfEveryFinalFailure(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.transports("high: {retry_strategy: {max_retries: 0}}, json: {retry_strategy: {max_retries: 1}}")
		stamps := ""
		if stack == testenv.Symfony81 { // which frees the key of a message that has failed for good
			p.withLocks()
			stamps = `, new M::Stamp\DeduplicateStamp($do)`
		}
		p.own("transports: {high: {timeout: 2s}, low: {ordered: {on_failure: continue}, key: missing}}")
		p.ok("setup-transports")
		send := `foreach (['fail', 'child', 'exit', 'kill'] as $do) $bus->dispatch(new Job($do), [new PriorityStamp('high')` + stamps + `]);`
		p.script(send)
		p.dispatch("json:exit json", "low:keyless")
		p.drainBridged("--concurrency=2")
		p.expectRuns(map[string]int{"fail": 1, "child": 1, "exit": 1, "kill": 1, "exit json": 2})
		equal(t, "events", sorted(p.lines("events")), []string{
			"failed high child", "failed high exit", "failed high fail", "failed high kill",
			"failed json exit json", "failed low keyless", "retried json exit json",
		})
		equal(t, "rows", p.queues(), "failed=6")
		contains(t, p.console("trial").all(), `Msgctl\\HandlerTimeout`, `Msgctl\\HandlerDied`, "its timeout of 2s")
		p.script(send)
		equal(t, "rows after dispatching them again", p.queues(), "failed=6 high=4")
	})
}

func TestFailureDuringAStopIsAnnouncedToo(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony)
	p.transports("high: {retry_strategy: {max_retries: 0}}")
	p.does("last", `[self::await('go'), exit(1)]`)
	p.dispatch("high:last")
	w := p.start("consume", "high")
	p.waitLines("runs", 1)
	p.ok("stop-workers")
	w.waitLog("stopping")
	p.write("go", "")
	w.wait(0)
	equal(t, "events", p.lines("events"), []string{"failed high last"})
}

func TestMessageThatTheApplicationKeepsFromItsFailuresIsNeverRunAgain(t *testing.T) {
	eachSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.transports("medium: {failure_transport: medium}")
		p.listen("WorkerMessageFailedEvent", messenger.Replace(
			`'high' === $event->getReceiverName() && $event->addStamps(new M::Stamp\SentToFailureTransportStamp('high'));`))
		p.dispatch("high:unrecoverable 1", "medium:unrecoverable 2", "low:unrecoverable 3")
		p.ok("consume", "--all", "--until-empty")
		equal(t, "rows", p.queues(), "failed=1 msgctl_failed=2")
		contains(t, p.ok("stats").all(), "msgctl_failed")
		equal(t, "listed", len(p.ok("failed:show", "--transport=msgctl_failed", "--format=json").records()), 2)
		p.ok("failed:retry", "--all", "--force")
		equal(t, "rows", p.queues(), "low=1 msgctl_failed=2")
	})
}

func TestListenerThatFailsLosesNeitherTheMessageNorItsError(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony)
	p.edit("config/packages/messenger.yaml", "failure_transport: failed", "")
	p.edit("src/Trial/Listener.php", "$this->alert('failed');", `'json' === $event->getReceiverName() && throw new \LogicException();
		try { $this->bus->dispatch($event->getEnvelope()->getMessage(), [new PriorityStamp('medium')]); } catch (\Exception) {}`)
	p.exec("ALTER TABLE messenger_messages ADD CHECK (queue_name <> 'medium')")
	p.dispatch("high:unrecoverable", "json:euro")
	p.drainBridged()
	equal(t, "rows", p.queues(), "msgctl_failed=2")
	contains(t, p.ok("failed:show", "--format=json").all(), "never", "is too little")
}

func TestHandlerWhoseFollowUpsWereThrownAwayRunsAgain(t *testing.T) {
	eachSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.edit("src/Trial/First.php", "$doctrine)", messenger.Replace("$doctrine, private M::MessageBusInterface $bus)"))
		p.edit("src/Trial/First.php", "if ('traced'", messenger.Replace(`'ok' === strtok($job->do, ' ') || $this->bus->dispatch(
			new Job("ok after $job->do"), [new \App\Priority\PriorityStamp('medium'), new M::Stamp\DispatchAfterCurrentBusStamp()]);
			if ('traced'`))
		p.does("conflict", "$run > 1 || "+raise("40P01"))
		p.recompile()
		p.dispatch("high:conflict", "high:once")
		p.drainThroughPostponements()
		p.expectRuns(map[string]int{"conflict": 2, "once": 2, "ok after conflict": 1, "ok after once": 1})
	})
}

func TestRetriesGoWhereTheApplicationSendsThem(t *testing.T) {
	t.Parallel()
	for name, arrange := range map[string]func(*project){
		"its own listener": (*project).withOwnRetries,
		"its own locator": func(p *project) {
			p.compilerPass(`$container->getDefinition('messenger.retry.send_failed_message_for_retry_listener')->replaceArgument(0,
				DI::Compiler\ServiceLocatorTagPass::register($container, ['high' => new DI::Reference('messenger.transport.medium')]));`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onSymfony(t, func(t *testing.T, stack testenv.Stack) {
				p := newTrial(t, stack)
				arrange(p)
				p.own("transports: {high: {inbox: true}}")
				p.dispatch("high:once")
				p.ok("consume", "high", "--until-empty")
				equal(t, "rows", p.queues(), "medium=1")
				p.ok("consume", "medium", "--until-empty")
				equal(t, "effects", p.effects(), []string{"first once", "medium once", "second once"})

				// What the listener sends in a transaction that the handler has left open is never committed.
				p.own("")
				p.does("careless", `[$db->beginTransaction(), throw new \RuntimeException()]`)
				p.dispatch("high:careless")
				p.ok("consume", "high", "--until-empty")
				equal(t, "rows", p.queues(), "failed=1")
			})
		})
	}
}

func TestClearedCacheFailsNoMessage(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		w := p.start("consume", "high")
		p.waitWorkers(1)
		p.configure("parameters: {changed: true}")
		p.dispatch(slices.Repeat([]string{"high:ok"}, 20)...)
		p.waitCount("queue_name = 'high'", 0)

		// Here it is cleared in the middle of a message, which then needs a service for the first time.
		p.does("lazy", `[self::await('go'), $this->bus->dispatch(new Batched('ok'))]`)
		p.configure("parameters: {changed: again}")
		p.dispatch("high:lazy")
		p.waitLines("runs", 21)
		p.configure("parameters: {changed: more}")
		p.write("go", "")
		p.waitCount("true", 0)
		contains(t, w.stop().all(), "handled=21 forwarded=0 retried=0 failed=0 set_aside=0")
	})
}

func TestManagerThatTheResetReopensCostsNoRestart(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.edit("src/Trial/Registry.php", "private ?EntityManager", "public ?EntityManager")
		p.edit("src/Trial/Listener.php", "$this->doctrine->getManager()->clear();", "$this->doctrine->manager = null;")
		p.dispatch(slices.Repeat([]string{"high:close"}, 5)...)
		contains(t, p.drainBridged().all(), "handled=5 ")
		equal(t, "processes", len(slices.Compact(p.lines("pids"))), 1)
	})
}

func TestInboxMakesNoConflictsUnderSerializable(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.own("transports: {high: {inbox: true}}")
		p.does("slow", `[usleep(20000), 'on' === $db->fetchOne('SHOW enable_seqscan') || throw new \LogicException()]`)
		p.dispatch(slices.Repeat([]string{"high:slow"}, 40)...)
		p.exec("ANALYZE messenger_inbox; ALTER DATABASE " + p.database + " SET default_transaction_isolation = serializable")
		contains(t, p.drainBridged("--concurrency=4").all(), "handled=40 forwarded=0 retried=0 failed=0 set_aside=0 postponed=0")
		equal(t, "runs", len(p.lines("runs")), 40)
	})
}

func TestInboxOutlastsTheServersLimitsOnATransaction(t *testing.T) {
	eachPostgres(t, func(t *testing.T, pg *testenv.Postgres) {
		p := projectOn(t, pg).on(testenv.Symfony).withTrial()
		p.own("transports: {high: {inbox: true}}")
		limits := []string{"SET idle_in_transaction_session_timeout = 1000"}
		if pg == server {
			limits = append(limits, "SET transaction_timeout = 1500")
		}
		p.onConnect("", strings.Join(limits, "; "))
		p.dispatch("high:late")
		contains(t, p.drainBridged().all(), "handled=1 forwarded=0 retried=0 failed=0 set_aside=0 postponed=0")
	})
}
