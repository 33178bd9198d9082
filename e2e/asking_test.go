package e2e

import (
	"os"
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

func TestDecoratedTransportIsLeftToSymfony(t *testing.T) {
	t.Parallel()
	for name, throughFactory := range map[string]bool{"the transport": false, "the factory": true} {
		t.Run(name, func(t *testing.T) {
			onSymfony(t, func(t *testing.T, stack testenv.Stack) {
				p := newTrial(t, stack)
				p.withTenants("medium", throughFactory)
				p.does("tenant", `Note::add('tenants', $GLOBALS['tenant'] ?? 'none')`)
				p.dispatch("medium:tenant", "high:ok")
				contains(t, p.ok("stats", "medium", "--format=json").all(), `"ready": 1`)
				contains(t, p.start("consume", "medium", "--exec=true").wait(1).all(), `"medium"`, "no other handler")
				contains(t, p.start("send", "--transport=medium", `--type=App\Trial\Job`, `{"do": "ok"}`).wait(1).all(), `App\More\Tenants`)
				w := p.start("consume", "high", "medium")
				p.waitCount("true", 0)
				contains(t, w.stop().all(), "handled=1 ")
				equal(t, "tenants", p.lines("tenants"), []string{"acme"})
			})
		})
	}
}

func TestTablesAreWhereTheApplicationsConnectionFindsThem(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.exec("DROP TABLE messenger_messages, messenger_inbox; CREATE SCHEMA shop; ALTER TABLE effects SET SCHEMA shop")
		p.onConnect("", "SET search_path = shop")
		p.transports("high: {options: {use_notify: true}}")
		p.own("transports: {high: {inbox: true}}")
		p.console("messenger:setup-transports")
		p.dispatch("high:ok 1", "high:ok 2", "high:unrecoverable")
		p.ok("setup-transports")
		equal(t, "tables", column[string](p, "SELECT schemaname || '.' || tablename FROM pg_tables WHERE tablename LIKE 'messenger%' ORDER BY 1"),
			[]string{"shop.messenger_inbox", "shop.messenger_messages"})
		contains(t, p.drainBridged().all(), "handled=2 forwarded=0 retried=0 failed=1")
		equal(t, "entries", p.number("SELECT count(*) FROM shop.messenger_inbox"), 2)

		w := p.start("consume", "high", "--sleep=1h")
		p.waitListening()
		p.dispatch("high:ok woken")
		p.waitLines("runs", 4)
		w.stop()
		p.ok("failed:retry", "--all", "--force")
	})
}

func TestNothingIsWrittenUntilTheApplicationHasSaidWhereItsTablesAre(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony)
	p.exec("DROP TABLE messenger_messages; CREATE SCHEMA shop")
	p.onConnect(`is_file('slow') ? sleep(4) : throw new \RuntimeException();`, "SET search_path = shop")
	contains(t, p.start("setup-transports").wait(1).all(), "has not said where its tables are")
	p.write("slow", "")
	p.ok("setup-transports")
	equal(t, "schemas", column[string](p, "SELECT schemaname::text FROM pg_tables WHERE tablename = 'messenger_messages'"), []string{"shop"})
}

func TestDatabaseThatTheApplicationSwitchesIsRefused(t *testing.T) {
	t.Parallel()
	p, real := newTrial(t, testenv.Symfony), emptyProject(t)
	p.onConnect(`$params['dbname'] = '`+real.database+`';`, "SELECT 1")
	contains(t, p.start("setup-transports").wait(1).all(), real.database, "msgctl.yaml")
	p.own("database_url: '" + p.pg.URL(real.database) + "'")
	p.ok("setup-transports")
	p.dispatch("high:ok")
	equal(t, "listed", len(p.ok("show", "high", "--format=json").records()), 1)
}

func TestOldSymfonysZoneIsTheApplications(t *testing.T) {
	t.Parallel()
	for _, zone := range []string{"America/Los_Angeles", "Asia/Tokyo"} {
		p := newTrial(t, testenv.Symfony54)
		p.edit("autoload.php", "spl_autoload_register(", "date_default_timezone_set('"+zone+"');\nspl_autoload_register(")
		p.script(`$bus->dispatch(new Job('ok now'), [new PriorityStamp('high')]);
			$bus->dispatch(new Job('ok later'), [new PriorityStamp('high'), new M::Stamp\DelayStamp(3600000)]);`)
		p.drainBridged()
		equal(t, "runs in "+zone, p.lines("runs"), []string{"ok now"})

		must(t, os.Remove(p.dir+"/config/packages/msgctl_bridge.yaml"))
		p.lockVersions()
		contains(t, p.start("consume", "high", "--until-empty", "--exec=true").wait(1).all(), "set timezone")
		p.ok("stats")
		contains(t, p.ok("consume", "high", "--until-empty", "--exec=true", "--timezone="+zone).all(), "handled=0")
	}
}

func TestSendGoesWhereTheApplicationWouldSend(t *testing.T) {
	onCurrentSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.class("Urgent", "interface Urgent {}")
		p.class("Base", "class Base {}")
		classes := map[string]string{
			"ByInterface": "class ByInterface implements Urgent {}", "ByParent": "class ByParent extends Base {}",
			"Both": "class Both implements Urgent {}", "Plain": "class Plain {}", "Custom": "class Custom {}",
		}
		for name, code := range classes {
			p.class(name, code)
		}
		p.class("Marked", "#[M::Attribute\\AsMessage('json')] class Marked {}")
		p.configure(`framework: {messenger: {routing: {App\More\Urgent: high, App\More\Base: high, App\More\Both: medium, App\More\Custom: custom}}}`)
		p.compilerPass(`$container->getDefinition('messenger.transport.medium')->replaceArgument(0, 'doctrine://default?queue_name=moved');`)
		compare := func(name string) {
			const rows = "DELETE FROM messenger_messages RETURNING queue_name"
			p.script(`$bus->dispatch(new App\More\` + name + `());`)
			theirs := sorted(column[string](p, rows))
			p.ok("send", `--type=App\More\`+name, "{}")
			equal(t, "queues of "+name, sorted(column[string](p, rows)), theirs)
		}
		compare("Marked")
		p.configure(`framework: {messenger: {routing: {'*': low}}}`)
		for name := range classes {
			compare(name)
		}

		contains(t, p.start("send", "--transport=high", `--type=App\More\Missing`, "{}").wait(1).all(), "cannot make a message")
		contains(t, p.start("send", "--transport=high", `--type=App\Trial\Job`, `{"do": 5}`).wait(1).all(), "cannot make a message")
		contains(t, p.start("send", "--transport=high", `--type=App\Trial\Job`, "{}").wait(1).all(), `lacks the field "do"`)
		p.write("autoload.php", "<?php exit(3);")
		contains(t, p.start("send", "--transport=high", `--type=App\More\Plain`, "{}").wait(1).all(), "did not tell its settings")
		equal(t, "rows", p.queues(), "")
		p.ok("pause", "high")
		p.write("msgctl.yaml", "transports: {high: 'doctrine://default?queue_name=high'}")
		p.ok("send", "--transport=high", `--type=App\More\Plain`, "{}")
	})
}

// signJobs has Symfony refuse a Job that lacks its signature.
func (p *project) signJobs() {
	p.edit("src/Trial/Second.php", "#[AsMessageHandler]", "#[AsMessageHandler(sign: true)]")
	p.recompile()
}

func TestApplicationSignsWhatIsSentAndJudgesSignatures(t *testing.T) {
	onCurrentSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.signJobs()
		p.compilerPass(`foreach ($container->getDefinitions() as $id => $definition) {
			str_starts_with($id, '.signing.') && $definition->replaceArgument(1, 'a key that is in no setting');
		}`)
		for _, transport := range []string{"high", "json"} {
			p.ok("send", "--transport="+transport, `--type=App\Trial\Job`, `{"do": "ok"}`)
		}
		p.dispatch("high:once", "low:ok forged")
		p.exec("UPDATE messenger_messages SET body = replace(body, 'forged', 'edited')")
		p.drainBridged()
		p.expectRuns(map[string]int{"ok": 2, "once": 2})
		equal(t, "rows", p.queues(), "failed.undecodable=1")
	})
}

func TestSetLeavesAMessageThatTheApplicationCouldNotDecode(t *testing.T) {
	onCurrentSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.class("Status", "enum Status: string { case Open = 'open'; case Paid = 'paid'; }")
		p.class("Level", "enum Level: int { case Low = 1; case High = 2; }")
		p.class("Invoice", "final class Invoice { public function __construct(public Status $status, public Level $level) {} }")
		p.transports("failed: {serializer: messenger.transport.symfony_serializer}")
		p.script(`$bus->dispatch(new App\More\Invoice(App\More\Status::Open, App\More\Level::Low), [new PriorityStamp('json')]);`)
		p.drainBridged() // which finds no handler
		before := p.snapshot()
		for _, change := range []string{"status=Paid", "level=3"} {
			contains(t, p.start("failed:retry", "--all", "--force", "--set", change).wait(2).all(), "could not decode it")
			equal(t, "rows", p.snapshot(), before)
		}
		p.ok("failed:retry", "--all", "--force", "--redispatch", "--set=status=paid", "--set=level=2")
		equal(t, "bodies", column[string](p, "SELECT queue_name || body FROM messenger_messages"), []string{`json{"status":"paid","level":2}`})
	})
}

func TestRetryIsConvertedForAnotherSerializer(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.dispatch("custom:fail custom", "json:fail json")
		p.drainBridged()
		p.ok("failed:retry", "--all", "--force")
		equal(t, "rows", p.queues(), "custom=1 json=1")
		p.drainBridged()
		p.expectRuns(map[string]int{"fail custom": 6, "fail json": 6})
	})
}

func TestMessageThatIsDiscardedFreesItsKey(t *testing.T) {
	onCurrentSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.withLocks()
		p.own(`transports: {low: {inbox: {key: {App\Trial\Job: do}}}}`)
		send := func(transport, do string) {
			p.script(`$bus->dispatch(new Job('` + do + `'), [new PriorityStamp('` + transport + `'), new M::Stamp\DeduplicateStamp('key', null)]);`)
		}
		for _, transport := range []string{"high", "custom"} {
			send(transport, "ok")
			send(transport, "ok")
			p.ok("remove", transport, "--all", "--dry-run")
			send(transport, "ok")
			equal(t, "rows", p.queues(), transport+"=1")
			p.ok("remove", transport, "--all", "--force")
		}
		send("high", "unrecoverable")
		p.drainBridged()
		equal(t, "rows", p.queues(), "failed=1")
		p.ok("failed:remove", "--all", "--force")
		for _, want := range []string{"handled=1 ", "duplicates=1", "duplicates=1"} {
			send("low", "ok")
			contains(t, p.drainBridged().all(), want)
		}
	})
}

// Debian lacks DoctrineBundle, so a compiler pass stands in for the one of that bundle which collects the tagged filters.
func TestDoctrinesDiffSeesNoTableOfMsgctls(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.own("transports: {high: {inbox: {table_name: seen_messages}}}")
		p.ok("setup-transports")
		p.class("Filters", `final class Filters {
			public static function apply(\Doctrine\DBAL\Connection $db, callable ...$filters): \Doctrine\DBAL\Connection {
				$filters && $db->getConfiguration()->setSchemaAssetsFilter($filters[0]);
				return $db;
			}
			public static function connection($doctrine, callable ...$filters) { return self::apply($doctrine->getConnection(), ...$filters); } }`)
		p.edit("src/Kernel.php", "use MicroKernelTrait;", messenger.Replace(`use MicroKernelTrait;
			protected function build(DI::ContainerBuilder $container): void {
				$container->addCompilerPass(new class implements DI::Compiler\CompilerPassInterface { public function process(DI::ContainerBuilder $container): void {
					$ids = ['doctrine', ...array_keys($container->findTaggedServiceIds('doctrine.dbal.schema_filter'))];
					$container->getDefinition(\Doctrine\DBAL\Connection::class)->setFactory([More\Filters::class, 'connection'])
						->setArguments(array_map(fn ($id) => new DI::Reference($id), $ids));
				} });
			}`))
		sql := p.script(`$manager = $db->createSchemaManager();
			$diff = $manager->createComparator()->compareSchemas($manager->introspectSchema(), new Doctrine\DBAL\Schema\Schema());
			echo implode("\n", $db->getDatabasePlatform()->getAlterSchemaSQL($diff));`)
		contains(t, sql, "DROP TABLE effects", "DROP TABLE messenger_messages")
		for _, ours := range []string{"msgctl", "messenger_inbox", "seen_messages"} {
			equal(t, "mentions of "+ours+" in "+sql, strings.Count(sql, ours), 0)
		}
	})
}
