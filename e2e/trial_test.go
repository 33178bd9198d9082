package e2e

import (
	"crypto/rand"
	"os"
	"strings"
)

// This file changes the application of newTrial, as a test needs it.

// recompile has the container compiled anew. cache:clear would take a cache of this same second for fresh.
func (p *project) recompile() { must(p.t, os.RemoveAll(p.dir+"/var")) }

// configure adds a file of settings, which comes after all the others.
func (p *project) configure(yaml string) {
	p.recompile()
	name := "more_" + rand.Text() + ".yaml"
	p.write("config/"+name, yaml)
	for _, env := range []string{"dev", "test", "prod"} {
		p.edit("config/services_"+env+".yaml", "]", ", {resource: "+name+"}]")
	}
}

// transports adds or changes transports, given the entries of a YAML map.
func (p *project) transports(entries string) {
	p.configure("framework: {messenger: {transports: {" + entries + "}}}")
}

// own writes msgctl.yaml, and has the bundle read it.
func (p *project) own(yaml string) {
	p.write("msgctl.yaml", yaml)
	p.recompile()
}

// messenger spares PHP code in a test the full names of Messenger's classes.
var messenger = strings.NewReplacer("M::", `\Symfony\Component\Messenger\`, "DI::", `\Symfony\Component\DependencyInjection\`)

// does has the second handler evaluate an expression for a job. It sees $db, $job, $run and $this->bus.
func (p *project) does(job, expression string) {
	p.edit("src/Trial/Second.php", "'version' =>", "'"+job+"' => "+messenger.Replace(expression)+",\n'version' =>")
}

// class adds a class to the namespace App\More, which is not autowired.
func (p *project) class(name, code string) {
	p.write("src/More/"+name+".php", "<?php namespace App\\More;\n"+messenger.Replace(code))
	p.recompile()
}

// compilerPass gives the Kernel one. Its code sees $container.
func (p *project) compilerPass(code string) {
	p.edit("src/Kernel.php", "extends BaseKernel\n{", messenger.Replace(`extends BaseKernel implements DI::Compiler\CompilerPassInterface {
		public function process(DI::ContainerBuilder $container): void { `+code+` }`))
	p.recompile()
}

// connectWith changes how the default connection is made. The code may change $params and $config.
func (p *project) connectWith(code string) {
	p.edit("src/Database.php", "$this->connection = DriverManager::getConnection((new DsnParser(['postgresql' => 'pdo_pgsql']))->parse($url));", `
		$params = (new DsnParser(['postgresql' => 'pdo_pgsql']))->parse($url);
		$config = new \Doctrine\DBAL\Configuration();
		`+code+`
		$this->connection = DriverManager::getConnection($params, $config);`)
}

// onConnect gives the default connection a middleware, which sees $params before it connects and runs a statement afterwards.
func (p *project) onConnect(code, statement string) {
	p.class("OnConnect", `use Doctrine\DBAL\Driver;
		final class OnConnect implements Driver\Middleware { public function wrap(Driver $driver): Driver {
			return new class($driver) extends Driver\Middleware\AbstractDriverMiddleware { public function connect(array $params): Driver\Connection {
				`+code+`
				$connection = parent::connect($params);
				$connection->exec('`+statement+`');
				return $connection;
		} }; } }`)
	p.connectWith(`$config->setMiddlewares([new \App\More\OnConnect()]);`)
}

// withReplica gives the default connection a replica that never catches up: another database, whose table "effects" stays empty.
func (p *project) withReplica() {
	replica := projectOn(p.t, p.pg)
	replica.exec("CREATE TABLE effects (effect text)")
	p.connectWith(`$params = ['wrapperClass' => \Doctrine\DBAL\Connections\PrimaryReadReplicaConnection::class, 'driver' => 'pdo_pgsql',
		'serverVersion' => '18', 'primary' => $params, 'replica' => [['dbname' => '` + replica.database + `'] + $params]];`)
}

// withConnection adds the connection "other".
func (p *project) withConnection(url string) {
	p.edit("src/Database.php", "return $this->connection;", `return 'other' === $name ? $this->getConnections()['other'] : $this->connection;`)
	p.edit("src/Database.php", "return ['default' => $this->connection];", `static $other;
		$other ??= DriverManager::getConnection((new DsnParser(['postgresql' => 'pdo_pgsql']))->parse('`+url+`?serverVersion=18'));
		return ['default' => $this->connection, 'other' => $other];`)
}

// withLocks lets messages be deduplicated, with locks in the database.
func (p *project) withLocks() {
	p.edit("extra.php", "'Doctrine/ORM', ", "'Doctrine/ORM', 'Symfony/Component/Lock', ")
	p.configure("framework: {lock: 'Doctrine\\DBAL\\Connection'}")
	p.exec("CREATE TABLE lock_keys (key_id varchar(64) PRIMARY KEY, key_token varchar(44) NOT NULL, key_expiration int NOT NULL)")
}

// script runs PHP in the booted application. The code sees $bus and $db.
func (p *project) script(code string) string {
	p.t.Helper()
	return p.startScript(code).wait(0).stdout.String()
}

func (p *project) startScript(code string) *process {
	p.t.Helper()
	name := "script_" + rand.Text() + ".php"
	p.write(name, "<?php use App\\Trial\\Job; use App\\Priority\\PriorityStamp;\n"+messenger.Replace(code))
	return p.launch("", "php", "bin/console", "trial", "--script="+name)
}

// withTenants has a transport's get() choose a tenant, through a decorator of the transport itself or of the factory.
func (p *project) withTenants(transport string, throughFactory bool) {
	p.class("Tenants", `final class Tenants implements M::Transport\TransportInterface {
		public function __construct(private M::Transport\TransportInterface $inner) {}
		public function get(int $fetchSize = 1): iterable { $GLOBALS['tenant'] = 'acme'; return $this->inner->get(); }
		public function ack(M::Envelope $envelope): void { $this->inner->ack($envelope); }
		public function reject(M::Envelope $envelope): void { $this->inner->reject($envelope); }
		public function send(M::Envelope $envelope): M::Envelope { return $this->inner->send($envelope); } }`)
	if !throughFactory {
		p.configure(`services: {App\More\Tenants: {decorates: messenger.transport.` + transport + `, arguments: ['@.inner']}}`)
		return
	}
	p.class("Factory", `final class Factory implements M::Transport\TransportFactoryInterface {
		public function __construct(private M::Transport\TransportFactoryInterface $inner) {}
		public function supports(string $dsn, array $options): bool { return $this->inner->supports($dsn, $options); }
		public function createTransport(string $dsn, array $options, M::Transport\Serialization\SerializerInterface $serializer): M::Transport\TransportInterface {
			$transport = $this->inner->createTransport($dsn, $options, $serializer);
			return '`+transport+`' === $options['transport_name'] ? new Tenants($transport) : $transport;
		} }`)
	p.configure(`services: {App\More\Factory: {decorates: messenger.transport_factory, arguments: ['@.inner']}}`)
}

// withOwnRetries has a listener retry each message once, on "medium", in the place of Symfony's listener.
func (p *project) withOwnRetries() {
	p.class("Retrier", `final class Retrier {
		public function __construct(private M::Transport\TransportInterface $medium) {}
		public function __invoke(M::Event\WorkerMessageFailedEvent $event): void {
			if ('high' === $event->getReceiverName()) {
				$event->setForRetry();
				$this->medium->send($event->getEnvelope()->with(new M::Stamp\RedeliveryStamp(1)));
			}
		} }`)
	p.configure(`framework: {messenger: {transports: {high: {retry_strategy: {max_retries: 0}}}}}
services: {App\More\Retrier: {arguments: ['@messenger.transport.medium'], tags: [{name: kernel.event_listener, priority: 50}]}}`)
}
