package e2e

import (
	"crypto/rand"
	"os"
	"slices"
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

// differences are all that an application may observe under msgctl alone. Each needs its row in the manual.
var differences = map[string]string{"PGAPPNAME": "| The name of PHP's database sessions |"}

// observe has each side run one message that succeeds, one that fails and one that is retried, and compares all that the application saw.
func observe(t *testing.T, stack testenv.Stack, arrange func(*project), flags ...string) {
	manual, err := os.ReadFile("../docs/reference/bridge.md")
	must(t, err)
	args := append([]string{"high", "medium", "--limit=4", "--env=prod"}, flags...)
	run := func(consume func(*project)) []string {
		p := newTrial(t, stack)
		p.setenv("SPY", "1")
		arrange(p)
		p.dispatch("high:ok", "high:unrecoverable", "high:once")
		consume(p)
		return slices.Concat(p.lines("observed"), p.effects(), []string{p.queues()})
	}
	theirs := run(func(p *project) { p.console(append([]string{"messenger:consume", "--sleep=0.05"}, args...)...) })
	ours := run(func(p *project) { p.ok(append([]string{"consume"}, args...)...) })
	for mark, row := range differences {
		contains(t, string(manual), row)
		ours = slices.DeleteFunc(ours, func(line string) bool { return strings.Contains(line, mark) })
	}
	contains(t, strings.Join(theirs, "\n"), "messenger:consume", "WorkerMessageFailedEvent", "ReceivedStamp", "SHELL_VERBOSITY", "console.terminate")
	agree(t, "observed", map[string][]string{"lines": ours}, map[string][]string{"lines": theirs})
	if !t.Failed() {
		equal(t, "their order", ours, theirs)
	}
}

func TestApplicationCannotTellMsgctlFromMessengerConsume(t *testing.T) {
	eachSymfony(t, func(t *testing.T, stack testenv.Stack) {
		observe(t, stack, func(*project) {})
	})
}

func TestApplicationCannotTellAForkedSlotFromMessengerConsume(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		observe(t, stack, func(p *project) { p.forking() })
	})
}

func TestListenersSeeTheFlagsThatTheUserGave(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		observe(t, stack, func(*project) {},
			"-v", "-n", "--failure-limit=9", "--time-limit=600", "--memory-limit=999999999", "--bus=transactional.bus", "--no-reset")
	})
}

func TestSetUpsOfRealApplicationsRunAsUnderSymfony(t *testing.T) {
	t.Parallel()
	for name, arrange := range map[string]func(*project){
		"a replica":    (*project).withReplica,
		"a middleware": func(p *project) { p.onConnect("", "SET search_path = public, pg_catalog") },
		"a decorator":  func(p *project) { p.withTenants("high", true); p.withTenants("medium", false) },
		"own retries":  (*project).withOwnRetries,
		"two connections": func(p *project) {
			url := p.pg.URL(emptyProject(p.t).database)
			p.withConnection(url)
			p.transports("high: 'doctrine://other?queue_name=high'")
			p.own("connections: {other: '" + url + "'}")
			p.ok("setup-transports")
		},
	} {
		t.Run(name, func(t *testing.T) {
			onSymfony(t, func(t *testing.T, stack testenv.Stack) { observe(t, stack, arrange) })
		})
	}
}

func TestBrokersMessagesHaveTheirReceiversStamps(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"amqp", "redis", "sqs", "beanstalkd"} {
		t.Run(kind, func(t *testing.T) {
			eachStack(t, scaled([]testenv.Stack{testenv.Symfony81}, testenv.SymfonyStacks()), func(t *testing.T, stack testenv.Stack) {
				observe(t, stack, func(p *project) {
					const bridges = "'Symfony/Component/Messenger/Bridge/AmazonSqs', 'Symfony/Component/Messenger/Bridge/Beanstalkd', "
					p.edit("extra.php", "'Doctrine/ORM', ", "'Doctrine/ORM', "+bridges)
					p.edit("config/packages/trial.yaml", "high: &quick", "high: {retry_strategy: {delay: 0}}\n            unused: &quick")
					p.transports("unused: 'sync://', high: '" + freshDSN(t, kind) + "'")
					p.ok("setup-transports")
				})
			})
		})
	}
}

func TestHandlersReadThePrimary(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.withReplica()
		p.edit("src/Trial/First.php", "if ('traced'", `Note::add('found', (string) $this->doctrine->getConnection()->fetchOne('SELECT count(*) FROM effects')); if ('traced'`)
		p.exec("INSERT INTO effects VALUES ('committed before the message')")
		p.dispatch("high:ok")
		p.drainBridged()
		equal(t, "rows that the handler found", p.lines("found"), []string{"1"})
	})
}

func TestRabbitMQsIDAndDeadLettersAreAsUnderSymfony(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		run := func(consume func(*project)) []string {
			p, name, ch := newTrial(t, stack), rand.Text(), rabbitChannel(t)
			_, err := ch.QueueDeclare(name+".dead", true, false, false, false, nil)
			must(t, err)
			p.transports(`rabbit: {dsn: '` + sharedBroker(t, "amqp").DSN(name) + `', options: {exchange: {type: direct}, queues: {` + name + `: {
				binding_keys: [eu], arguments: {x-dead-letter-exchange: '', x-dead-letter-routing-key: ` + name + `.dead}}}}}`)
			p.listen("WorkerMessageReceivedEvent", messenger.Replace(`$stamp = $event->getEnvelope()->last(M::Bridge\Amqp\Transport\AmqpReceivedStamp::class);
				$amqp = $stamp?->getAmqpEnvelope();
				Note::add('seen', str_replace('`+name+`', 'NAME', json_encode([$event->getEnvelope()->last(M::Stamp\TransportMessageIdStamp::class)?->getId(),
					$stamp?->getQueueName(), $amqp?->getRoutingKey(), $amqp?->getExchangeName(), $amqp?->getMessageId(), $amqp?->getHeader('tenant')])));`))
			p.ok("setup-transports")
			p.script(`$bus->dispatch(new Job('unrecoverable'), [new PriorityStamp('rabbit'),
				new M::Bridge\Amqp\Transport\AmqpStamp('eu', 0, ['message_id' => 'order-42', 'headers' => ['tenant' => 'acme']])]);`)
			consume(p)
			dead := take(t, ch, name+".dead")
			return append(p.lines("seen"), dead.MessageId, p.queues())
		}
		theirs := run(func(p *project) { p.console("messenger:consume", "rabbit", "--limit=1") })
		contains(t, theirs[0], `"NAME","eu","NAME","order-42"`)
		equal(t, "seen", run(func(p *project) { p.ok("consume", "rabbit", "--limit=1") }), theirs)
	})
}

func TestFlagsReachATransportThatIsLeftToSymfony(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.transports("files: 'directory://files'")
		p.dispatch(slices.Repeat([]string{"files:unrecoverable"}, 6)...)
		p.ok("consume", "files", "--limit=2")
		equal(t, "runs", len(p.lines("runs")), 2)
		p.ok("consume", "high", "files", "--failure-limit=2")
		equal(t, "runs", len(p.lines("runs")), 4)
		for _, flag := range []string{"--handler-timeout=5", "--concurrency=2", "--queues=a"} {
			contains(t, p.start("consume", "files", flag).wait(1).all(), "does not reach Symfony's worker")
		}
		equal(t, "runs", len(p.lines("runs")), 4)
	})
}

func TestConsoleCommandsOfAHandlerPrint(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.transports("files: 'directory://files'")
		p.does("report", `(function () {
			$application = new \Symfony\Component\Console\Application('inside');
			$application->setAutoExit(false);
			$application->run(new \Symfony\Component\Console\Input\StringInput('list'), $output = new \Symfony\Component\Console\Output\BufferedOutput());
			Note::add('printed', strtok($output->fetch(), "\n").' '.strtok((string) shell_exec('php bin/console list'), ' '));
		})()`)
		p.dispatch("high:report", "files:report")
		w := p.start("consume", "high", "files")
		p.waitLines("printed", 2)
		equal(t, "banners", strings.Count(w.stop().all(), "Consuming messages"), 0)
		equal(t, "printed", p.lines("printed"), []string{"inside Symfony", "inside Symfony"})
	})
}

func TestSymfonysStopEndsEveryWorkerThatRunsPHP(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.transports("files: 'directory://files'")
		p.console("messenger:stop-workers") // which is too early to count
		p.dispatch("high:ok", "files:ok")
		workers := []*process{p.start("consume", "high"), p.start("consume", "files")}
		p.waitLines("events", 2)
		p.console("messenger:stop-workers")
		for _, w := range workers {
			contains(t, w.wait(0).all(), "messenger:stop-workers has been run")
		}
	})
}

// Debian has no Symfony 8.2. Here the consume command of 8.1 works with a copy of the listeners, and a stop can be for one transport.
func TestImitationOfSymfony82(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony81)
	p.withChanged("Messenger/Command/ConsumeMessagesCommand", "$receivers = [];", `$receivers = [];
		$copy = new \Symfony\Component\EventDispatcher\EventDispatcher();
		foreach ($this->eventDispatcher->getListeners() as $name => $listeners) {
			foreach ($listeners as $listener) $copy->addListener($name, $listener, $this->eventDispatcher->getListenerPriority($name, $listener) ?? 0);
		}
		$this->eventDispatcher = $copy;`)
	p.class("Builder", `final class Builder { public function __construct(object $transport) {} public function __invoke(): void {} }`)
	p.configure(`framework: {messenger: {transports: {high: {options: {use_notify: true, get_notify_timeout: 600000}}}}}
services:
  idle: {class: Symfony\Component\Messenger\Bridge\Doctrine\EventListener\PostgreSqlNotifyOnIdleListener, tags: [kernel.event_subscriber]}
  App\More\Builder: {arguments: ['@messenger.transport.high'], tags: [{name: kernel.event_listener, event: console.command}]}
  Symfony\Component\Messenger\Bridge\Doctrine\Transport\DoctrineTransportFactory: {arguments: ['@doctrine', '@idle'], tags: [messenger.transport_factory]}`)
	p.listen("WorkerRunningEvent", `$event->isWorkerIdle() && Note::add('idle', 'idle');
		is_file('stop') && $event->getWorker()->stop();`)
	p.does("conflict", "$run > 1 || "+raise("40001"))
	p.does("signal", `$GLOBALS['pool']->save($GLOBALS['pool']->getItem('workers.restart_requested_timestamp.high')->set(microtime(true))) && touch('stop')`)
	p.class("Pool", `final class Pool { public function __construct(object $pool) { $GLOBALS['pool'] = $pool; } public function __invoke(): void {} }`)
	p.configure(`services: {App\More\Pool: {arguments: ['@cache.messenger.restart_workers_signal'], tags: [{name: kernel.event_listener, event: console.command}]}}`)

	w := p.start("consume", "high")
	p.waitLines("idle", 3) // so it does not wait on PostgreSQL
	p.dispatch("high:conflict")
	p.waitCount("true", 0)
	p.dispatch("high:signal")
	contains(t, w.wait(0).all(), "messenger:stop-workers has been run")
	equal(t, "events", p.lines("events"), []string{"handled high conflict", "handled high signal"})
}
