package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

type project map[string]string

const (
	messengerYAML = "config/packages/messenger.yaml"
	doctrineYAML  = "config/packages/doctrine.yaml"
)

func loadApp(t *testing.T, app project, env ...string) (*Config, error) {
	t.Helper()
	dir := t.TempDir()
	for name, content := range app {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return Load(Options{ProjectDir: dir, LookupEnv: func(name string) (string, bool) {
		for _, pair := range env {
			if value, found := strings.CutPrefix(pair, name+"="); found {
				return value, true
			}
		}
		return "", false
	}})
}

func mustLoadApp(t *testing.T, app project, env ...string) *Config {
	t.Helper()
	c, err := loadApp(t, app, env...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// withQueueName is an application whose transport "a" gets its queue_name from a placeholder.
func withQueueName(placeholder string, more project) project {
	more[messengerYAML] = "framework: {messenger: {transports: {a: {dsn: 'doctrine://default', options: {queue_name: '" + placeholder + "'}}}}}"
	return more
}

func TestApplicationFilesApplyInSymfonysOrder(t *testing.T) {
	c := mustLoadApp(t, project{
		"composer.lock": `{"packages": [{"name": "symfony/messenger", "version": "v6.4.13"}, {"name": "doctrine/dbal", "version": "4.1.0"}]}`,
		"config/packages/a_first.yml": `
imports: [{resource: ../shared/}, {resource: '../more.{yaml,yml}'}, {resource: '@AcmeBundle/Resources/config.yaml'}, {resource: a_first.yml}]
framework:
  mailer: {transports: {main: 'native://default'}}
  messenger:
    transports:
      iFood: {dsn: 'doctrine://default', options: '%queue_options%', retry_strategy: {max_retries: 1, delay: 5}}
contao: {messenger: {transports: [decoy]}}`,
		"config/more.yml":      "parameters: {unrelated: [http://a/?b=c, \"it\\/s\"], failed_queue: failed}",
		"config/shared/x.yaml": "parameters: {queue_options: {queue_name: imported, redeliver_timeout: 120}, retries: 4}",
		messengerYAML: `
framework:
  messenger:
    failure-transport : failed
    buses: {default.bus: ~, sylius.command_bus: []}
    transports:
      failed: { dsn: doctrine://default?queue_name=%failed_queue%&auto_setup=0 }
      Async: &async {dsn: "doctrine://default?queue_name=a", options: {queue_name: b}}
      async: {dsn: 'doctrine://default?queue_name=c', options: ~, failure_transport: Async}
      hooks: 'shop-webhook://default'
      pubsub: 'gps:'
      rabbit: {dsn: 'amqps://h/%2f', options: {exchange: {type: !php/const AMQP_EX_TYPE_TOPIC}}}
    routing:
      App\Message\Order: [Async, async]
      'App\Mail\*': {senders: [iFood]}
      '*': async
when@prod:
  framework: {messenger: {routing: {App\Message\Order: failed}, transports: {iFood: {retry_strategy: {max_retries: '%retries%'}}}}}
when@test:
  framework: {messenger: {transports: {iFood: 'in-memory://'}}}`,
		"config/packages/prod/messenger.yaml": "messenger: {identity_stamps: true, transports: {iFood: 'doctrine://default?table_name=late', async: {priority: 3, inbox: ~, sign: false}}}",
		"config/packages/security.yaml":       "security: {{{ not read",
		"config/services.yaml":                "parameters: {retries: 6}\nservices: {App\\: {resource: ../src}, x: {arguments: [!tagged_iterator y]}}",
		"config/services_prod.yaml":           "parameters: {retries: 7}",
		FileName:                              "transports: {iFood: {max_wait: 90, retry_strategy: {delay: 9}}}",
	}, "APP_ENV=prod")

	equal(t, "names", c.Names(), []string{"iFood", "failed", "Async", "async", "hooks", "pubsub", "rabbit"})
	food := mustTransport(t, c, "iFood")
	equal(t, "queue", food.Queue, Queue{"default", "late", "imported", 2 * time.Minute, true, true, ""})
	equal(t, "retries", food.Retry, RetryStrategy{7, 9 * time.Millisecond, 2, 0, 0.1, false})
	equal(t, "deadline", food.MaxWait, 90*time.Second)
	equal(t, "source", strings.Contains(food.Sources["max_retries"], "retries from ") && strings.HasSuffix(food.Sources["max_retries"], "services_prod.yaml:1"), true)
	equal(t, "the DSN beats options", mustTransport(t, c, "Async").Queue.Name, "a")
	equal(t, "auto_setup", mustTransport(t, c, "failed").Queue.AutoSetup, false)
	lower := mustTransport(t, c, "async")
	equal(t, "8.2 keys", []any{lower.Priority, lower.Inbox.Native, lower.Signing.Required, c.IdentityStamps}, []any{3, true, false, true})
	equal(t, "kinds", []string{c.Configured("hooks").Kind, c.Configured("pubsub").Kind, c.Configured("rabbit").Kind}, []string{"other", "other", "amqp"})
	equal(t, "failure transports", c.FailureTransports(), []string{"failed", "Async"})
	equal(t, "routing", c.Routing, []Route{{`App\Message\Order`, []string{"failed"}, false}, {`App\Mail\*`, []string{"iFood"}, false}, {"*", []string{"async"}, false}})
	equal(t, "versions", []any{c.SymfonyVersion, c.DBALVersion}, []any{Version{6, 4}, 4})
}

func TestTwoTransportsOnOneQueueGetAWarning(t *testing.T) {
	c := mustLoadApp(t, project{messengerYAML: `framework: {messenger: {transports: {
		a: {dsn: 'doctrine://default?queue_name=q', options: {queue_name: a}}, b: {dsn: 'doctrine://default?queue_name=q', options: {queue_name: b}}}}}`})
	equal(t, "warnings", len(c.Warnings) == 1 && strings.Contains(c.Warnings[0], `"a" and "b" share the queue "q"`), true)
}

func TestEnvFilesApplyInSymfonysOrder(t *testing.T) {
	const dump = "<?php\n\n// Made by composer.\n\nreturn array (\n  'APP_ENV' => 'prod',\n  'Q' => 'it\\'s dumped',\n);\n"
	for want, c := range map[string]struct {
		files project
		env   []string
	}{
		"dist":        {files: project{".env.dist": "Q=dist"}},
		"base":        {files: project{".env.dist": "Q=dist", ".env": "Q=base", ".env.local": "Q=local", ".env.local.php": dump}, env: []string{"APP_ENV=test"}},
		"local":       {files: project{".env": "Q=base", ".env.local": "Q=local", ".env.prod": "Q=prod"}},
		"staging":     {files: project{".env": "APP_ENV=prod", ".env.local": "APP_ENV=staging", ".env.prod": "Q=prod", ".env.staging": "Q=$APP_ENV"}},
		"dev-local":   {files: project{".env.dev": "Q=dev", ".env.dev.local": "Q=${Q}-local"}},
		"real":        {files: project{".env": "Q=base", ".env.local.php": "<?php return getenv();"}, env: []string{"Q=real", "APP_ENV=prod"}},
		"from-real":   {files: project{".env": "R=file\nQ=from-$R"}, env: []string{"R=real"}},
		"it's dumped": {files: project{".env": "Q=base", ".env.local.php": dump}},
		"fallback":    {files: project{"config/services.yaml": "parameters:\n  env(Q): '%env(string:R)%back'\n  env(R): fall"}},
	} {
		equal(t, "queue", mustTransport(t, mustLoadApp(t, withQueueName("%env(Q)%", c.files), c.env...), "a").Queue.Name, want)
	}
}

func TestEnvProcessors(t *testing.T) {
	for placeholder, want := range map[string]string{
		"%env(resolve:PARAMS)%":                 "dev-50%-x",
		"%env(default:fallback:NOPE)%":          "param",
		"%env(default:fallback:bool:NOPE)%":     "param",
		"q%env(default::NOPE)%%env(EMPTY)%":     "q",
		"%env(default:fallback:EMPTY)%":         "param",
		"%env(int:NUMBER)%/%env(float:NUMBER)%": "12/12.5",
		"%env(bool:NUMBER)%/%env(not:EMPTY)%":   "true/true",
		"%env(defined:NOPE)%":                   "false",
		"%env(trim:file:PATH_TO)%":              "from a file",
		"%env(base64:B64)%":                     "é?",
		"%env(key:b:key:a:json:JSON)%":          "deep",
		"%env(key:1:csv:LIST)%":                 "b,c",
		"%env(key:0:shuffle:csv:X)%":            "x",
		"%env(key:path:url:URL)%":               "db",
		"%env(key:q:query_string:URL)%":         "1 2",
		"%env(urlencode:LIST)%":                 "a%2C%22b%2Cc%22",
	} {
		c := mustLoadApp(t, withQueueName(placeholder, project{"config/services.yaml": "parameters: {fallback: param}", "secret.txt": " from a file\n"}),
			"PARAMS=%kernel.environment%-50%%-%env(X)%", "X=x", "EMPTY=", "NUMBER=12.5", "PATH_TO=secret.txt", "B64=w6k_",
			`JSON={"a":{"b":"deep"}}`, `LIST=a,"b,c"`, "URL=pgsql://h/db?q=1+2")
		equal(t, placeholder, mustTransport(t, c, "a").Queue.Name, want)
	}
}

func TestDoctrineConnections(t *testing.T) {
	const resolved = "doctrine: {dbal: {driver: pdo_mysql, url: '%env(resolve:DATABASE_URL)%'}}\nwhen@test: {doctrine: {dbal: {dbname_suffix: '_test%env(default::TOKEN)%'}}}"
	for want, c := range map[string]struct {
		yaml string
		env  []string
	}{
		"dbname='d' host='h' password='a@b' user='u'":        {resolved, []string{"DATABASE_URL=pgsql://u:a%40b@h/d?serverVersion=11&charset=UTF-8"}},
		"dbname='d_test' host='h' password='a@@b' user='u'":  {resolved, []string{"DATABASE_URL=postgres://u:a%%40%%40b@h/d", "APP_ENV=test"}},
		"dbname='d' host='/var/run/postgresql'":              {resolved, []string{"DATABASE_URL=postgresql://%%2fvar%%2frun%%2fpostgresql/d"}},
		"dbname='d' host='localhost' port='6432' user='u'":   {"doctrine: {dbal: {driver: pdo_pgsql, dbname: d, user: u, port: '%env(int:PORT)%', password: ~}}", []string{"PORT=6432"}},
		"dbname='url' host='h' sslmode='require' user='key'": {"doctrine: {dbal: {url: 'postgresql://h/url', dbname: '%unknown%', user: key, sslmode: require}}", nil},
		"dbname='main' host='h'":                             {"doctrine: {dbal: {default_connection: m, connections: {o: {url: '%env(NOPE)%'}, m: {url: 'pgsql://h/main'}}}}", []string{"DATABASE_URL=pgsql://h/other"}},
	} {
		cfg := mustLoadApp(t, project{doctrineYAML: c.yaml}, c.env...)
		conn, err := cfg.Connection(cfg.DefaultConnection)
		if err != nil {
			t.Fatalf("%s: %v", want, err)
		}
		equal(t, "connection", conn.Database.ConnString(), want)
	}
}

func TestWhatNeedsPHPIsNamedWithItsWayRound(t *testing.T) {
	url := func(value string) project { return project{doctrineYAML: "doctrine: {dbal: {url: " + value + "}}"} }
	with := func(app project, name, content string) project { app[name] = content; return app }
	for want, app := range map[string]project{
		`messenger.php: framework.messenger is configured in a file that needs PHP: run msgctl setup-bridge, or repeat its transports`: {"config/packages/messenger.php": "<?php $framework->messenger()->transport('a');"},
		`doctrine.php: doctrine.dbal is configured in a file that needs PHP: run msgctl setup-bridge, set database_url`:                {"config/packages/doctrine.php": "<?php $doctrine->dbal();"},
		`doctrine.dbal.url: the env processor "decrypt" needs the application's PHP: give the value`:                                   url("'%env(default::decrypt:X)%'"),
		`doctrine.dbal.url: the tag !php/const needs PHP`:                                                                              url("!php/const DB_URL"),
		`the parameter "database_url" is not in any YAML file`:                                                                         url("'%database_url%'"),
		`refers to itself`:                                         with(url("'%a%'"), "config/services.yaml", "parameters: {a: '%b%', b: '%a%'}"),
		`VAULTED is in the secrets vault`:                          with(url("'%env(default::VAULTED)%'"), "config/secrets/dev/dev.VAULTED.1a2b3c.php", ""),
		`.env:2: CMD runs a command with $(...)`:                   with(url("'%env(CMD)%'"), ".env", "\nCMD=\"$(touch /nonexistent/x)\""),
		`.env.local.php is more than a list of strings`:            with(url("'%env(X)%'"), ".env.local.php", "<?php return ['X' => getenv('Y')];"),
		`write each percent sign of a password as %%`:              url("'pgsql://u:a%40secret%40b@h/d'"),
		`the database is mysql, and msgctl works only on`:          url("'mysql://u:secret@h/d'"),
		`the database is pdo_mysql`:                                {doctrineYAML: "doctrine: {dbal: {dbname: d}}"},
		`names no database`:                                        {doctrineYAML: "doctrine: {dbal: {driver: pdo_pgsql, host: h}}"},
		`.env has NUL bytes`:                                       with(url("'%env(X)%'"), ".env", "X\x00=\x001\x00"),
		`default_connection: the environment variable NOPE`:        {doctrineYAML: "doctrine: {dbal: {default_connection: '%env(NOPE)%', connections: {default: {url: 'pgsql://h/a'}, b: {url: 'pgsql://h/b'}}}}"},
		`the URL is empty`:                                         url("''"),
		`connection "default" is not configured`:                   {doctrineYAML: "doctrine: {dbal: {connections: {main: {url: 'pgsql://h/d'}}}}"},
		`without the bridge`:                                       withQueueName("a", project{FileName: "transports: {o: 'doctrine://default', a: {outbox: o}}"}),
		`framework.messenger.transports.a: unknown option "queue"`: {messengerYAML: "framework: {messenger: {transports: {a: 'doctrine://default?queue=a'}}}"},
	} {
		// A usable DATABASE_URL must never stand in for what the application configures.
		c, err := loadApp(t, app, "DATABASE_URL=pgsql://h/guess", "APP_ENV=dev")
		if err == nil {
			_, err = c.Transport("a")
		}
		if err == nil {
			_, err = c.Connection("default")
		}
		if err == nil {
			_, err = c.Connection(c.DefaultConnection)
		}
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret%") || strings.Contains(err.Error(), ":secret") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestDatabaseURLBesideAnImportThatNeedsPHPIsNoGuess(t *testing.T) {
	c := mustLoadApp(t, project{"config/packages/x.php": "<?php $c->import('../d.yaml');"}, "DATABASE_URL=pgsql://h/d")
	equal(t, "a reader's warnings", len(c.Warnings) == 1 && strings.Contains(c.Warnings[0], "x.php"), true)

	equal(t, "what doctor reports", c.ChangeErr != nil, true)

	c.options.ChangesMessages = true
	c, err := Load(c.options)
	equal(t, "error", err, nil)
	_, err = c.Connection("default")
	equal(t, fmt.Sprint("the error ", err, " names the file"), err != nil && strings.Contains(err.Error(), "x.php"), true)
}

func TestValueThatNobodyNeedsFailsNothing(t *testing.T) {
	c := mustLoadApp(t, project{
		".env":        "BROKEN=two words\nCMD=$(id)\n= junk\nDSN=doctrine://default",
		doctrineYAML:  "doctrine: {dbal: {url: 'pgsql://h/d', server_version: '%nope%', options: {!php/const PDO::X: 1}}}",
		messengerYAML: "framework: {secret: '%env(NOPE)%', messenger: {transports: {a: {dsn: '%env(DSN)%', options: {auto_setup: '%nope%'}, retry_strategy: {delay: '%env(NOPE)%'}}, b: '%env(BROKEN)%'}}}",
	})
	equal(t, "only a worker needs the retries", mustTransport(t, c, "a").ConsumeErr != nil, true)
	_, err := c.Connection("default")
	equal(t, "connection", err, nil)
}

func TestApplicationAsPeopleSaveItReadsTheSame(t *testing.T) {
	clean := project{
		".env":        "# é\nNAME='café'\nexport DSN=\"doctrine://default?queue_name=${NAME}\" # note\n",
		messengerYAML: "framework:\n  messenger:\n    transports:\n      a: '%env(DSN)%'\n",
	}
	for name, save := range map[string]func(string) string{
		"clean":           func(s string) string { return s },
		"CRLF":            func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") },
		"CR":              func(s string) string { return strings.ReplaceAll(s, "\n", "\r") },
		"byte-order mark": func(s string) string { return "\uFEFF" + strings.TrimPrefix(s, "# é\n") },
		"blank lines":     func(s string) string { return "\n \n" + strings.ReplaceAll(s, "\n", " \t\n\n") },
		"double quotes":   func(s string) string { return strings.ReplaceAll(s, "'", `"`) },
		"indented":        func(s string) string { return "  " + strings.ReplaceAll(s, "\n", "\n  ") },
		"no last newline": strings.TrimSpace,
	} {
		saved := project{}
		for file, content := range clean {
			saved[file] = save(content)
		}
		equal(t, name, mustTransport(t, mustLoadApp(t, saved), "a").Queue.Name, "café")
	}
}

func TestSecretsAreMasked(t *testing.T) {
	for dsn, want := range map[string]string{
		"postgresql://app:s3@c/r?t@h/d?serverVersion=16&password=x": "postgresql://app:***@h/d?serverVersion=16&password=***",
		"mysql://app@h/d":                      "mysql://app@h/d",
		"redis://s3cret@h/stream":              "redis://***@h/stream",
		"redis://s3?cret@h/x":                  "redis://***@h/x",
		"redis://:s3cret@h":                    "redis://***@h",
		"redis://h?auth=s3@cret":               "redis://h?auth=***",
		"sqs://default?secret_key=x&region=eu": "sqs://default?secret_key=***&region=eu",
		"doctrine://default?queue_name=a":      "doctrine://default?queue_name=a",
		"host=h password=s3cret dbname=d":      "***",
		"postgresql://app:s3?a=cr&et@h/d":      "postgresql://app:***@h/d",
	} {
		equal(t, dsn, MaskDSN(dsn), want)
	}
}
