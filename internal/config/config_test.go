package config

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

func load(t *testing.T, yaml string, env map[string]string, overrides ...Override) (*Config, error) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, FileName), []byte(yaml), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(Options{ProjectDir: dir, Overrides: overrides, LookupEnv: func(name string) (string, bool) {
		value, set := env[name]
		return value, set
	}})
}

func mustLoad(t *testing.T, yaml string, env map[string]string, overrides ...Override) *Config {
	t.Helper()
	c, err := load(t, yaml, env, overrides...)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func mustTransport(t *testing.T, c *Config, name string) *Transport {
	t.Helper()
	found, err := c.Transport(name)
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func TestWithoutTransportsANameIsAQueue(t *testing.T) {
	c := mustLoad(t, "# nothing\n", nil)
	equal(t, "queue", mustTransport(t, c, "high").Queue, Queue{"default", "messenger_messages", "high", time.Hour, true, true, ""})
	equal(t, "failure transports", c.FailureTransports(), []string{"failed"})
}

func TestOverlaysMergeKeyByKey(t *testing.T) {
	c := mustLoad(t, `
timezone: Europe/Paris
transports:
  Async: &base
    dsn: '%env(DSN)%'
    options: {queue_name: from_options, table_name: Billing.Queue}
    retry_strategy: {max_retries: '%env(int:RETRIES)%', delay: 50}
    handler: {worker: php w.php}
  async: {<<: *base, dsn: 'doctrine://default?queue_name=a.b'}
when@prod:
  transports:
    Async: doctrine://other?queue_name=from_dsn
    async: {retry_strategy: {delay: 70}, handler: {exec: 'date +%s%N ${x%%.*} %env(RETRIES)%'}}
when@test:
  transports: {Async: 'sync://'}
`, map[string]string{"APP_ENV": "prod", "RETRIES": "7"}, Override{Key: "timezone", Value: "Asia/Tokyo"})

	upper, lower := mustTransport(t, c, "Async"), mustTransport(t, c, "async")
	equal(t, "queue", upper.Queue, Queue{"other", "Billing.Queue", "from_dsn", time.Hour, true, true, ""})
	equal(t, "table", upper.Queue.Table.SQL(), `"billing"."queue"`)
	equal(t, "retries", lower.Retry, RetryStrategy{7, 70 * time.Millisecond, 2, 0, 0.1, false})
	equal(t, "timezone", c.Timezone, "Asia/Tokyo")
	equal(t, "failure transports", c.FailureTransports(), []string{"msgctl_failed"})
	handler, err := c.HandlerOf(lower)
	equal(t, "error", err, nil)
	equal(t, "handler", handler.Kind+" "+handler.Text, "exec date +%s%N ${x%%.*} 7")
}

func TestFileAsPeopleSaveItReadsTheSame(t *testing.T) {
	const clean = "failure_transport: échecs\ntransports:\n  a: 'doctrine://default?queue_name=é'\n  échecs:\n    dsn: doctrine://default\n"
	read := func(yaml string) (summary []any) {
		for _, found := range mustLoad(t, yaml, nil).Transports {
			summary = append(summary, found.Name, found.Queue, found.FailureTransport, found.Err)
		}
		return summary
	}
	want := read(clean)
	for name, saved := range map[string]string{
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"byte-order mark": "\uFEFF" + clean,
		"blank lines":     "\n\n" + strings.ReplaceAll(clean, "\n", "  \n\n"),
		"double quotes":   strings.ReplaceAll(clean, "'", `"`),
		"wide indent":     strings.ReplaceAll(clean, "  ", "    "),
		"markers":         "---\n" + clean + "---\n",
	} {
		equal(t, name, read(saved), want)
	}
}

func TestMistakesAreRefusedByName(t *testing.T) {
	const a = "transports:\n  a:\n    dsn: doctrine://default?queue_name=a\n"
	for yaml, want := range map[string]string{
		"transport: {}":                     `msgctl.yaml:1: transport: unknown key: did you mean "transports"?`,
		"when@prod: {timezon: UTC}":         `when@prod.timezon: unknown key`,
		"framework: {messenger: {}}":        "at the top level",
		"transports: [a]":                   "expected a map",
		"timezone: UTC\ntimezone: UTC":      "stands twice",
		"timezone: UTC\n---\ntimezone: UTC": "more than one YAML document",
		"transports:\n\ta: b":               "indent with spaces",
		"a: &x {b: *x}":                     "aliases expand",
		"timezone: '+02:00'":                "not a time zone",
		"timezone: CET":                     "give a name such as",
		a + "    relay_to: 'amqp://u:pw@h'": "a DSN stands where",
		a + "    relay_to: b\n  b: 'doctrine://default?queue_name=a&table_name=public.messenger_messages'": "a -> b leads back",
		a + "    max_wait: soon":        "a duration such as",
		"symfony_version: 4.4":          "from 5.4 on",
		"handler: {sql: {statment: x}}": `did you mean "statement"?`,
		"failure_transport: b\n" + a:    `"b" is not configured`,
		a + "    inbox: {retention: 0}": "must be above 0",
		a + "    inbox: {key: id}":      "a map from message types to fields",
		a + "    inbox: maybe":          "true or false",
		a + "    sign: true":            "no secret to sign with",
		"serializer: {signing_secret: pw}\nfailure_transport: b\n" + a + "    sign: true\n  b: doctrine://default": `its failure transport "b" does not`,
		"serializer: {signing_secret: pw}\n" + a + "    relay_to: b\n  b: {dsn: 'redis://h', sign: true}":          `its outbox "a" does not`,
		a + "    relay_to: {transport: b, routing_key: k}\n  b: redis://h":                                         "only an amqp:// transport",
		"transports: {a: 'redis://h?auth=s3&pw'}":                                                                  "percent-encoded",
		"transports: {a: 'amqp://u:12/pw@h'}":                                                                      "percent-encoded",
		"transports: {a: 'amqp://u:12?pw@h'}":                                                                      "percent-encoded",
		"transports: {a: 'amqp://u:pw@h?exchange[typ]=x'}":                                                         `did you mean "type"?`,
		"transports: {a: 'amqp://h?queues[q][arguments][x-max-priority]=high'}":                                    "not a number",
		"transports: {a: 'redis://pw@h1,redis://pw@h2'}":                                                           "one server",
		"transports: {a: 'redis://pw@h?sentinel_master=m'}":                                                        "neither Sentinel",
		"transports: {a: 'redis://pw@h?serializer=2'}":                                                             "igbinary",
		a + "    relay_to: nowhere":                                                                                `transports.a.relay_to: transport "nowhere" is not configured`,
		a + "    outbox: a":                                                                                        "a -> a leads back",
		a + "    options: {queue: b}":                                                                              `unknown option "queue"`,
		a + "    options: {table_name: a.b.c}":                                                                     "not usable",
		a + "    retry_strategy: {jitter: 2}":                                                                      "from 0 to 1",
		a + "    retry_strategy: {delay: 1s}":                                                                      `"1s" is not a number`,
		"transports: {a: {options: {}}}":                                                                           "has no dsn",
		"transports: {a: '%env(NOPE)%'}":                                                                           "NOPE is not set",
		"transports: {a: 'gps://u:pw@host'}":                                                                       "does not support gps transports",
		"transports: {a: 'doctrine://u:pw@h/x'}":                                                                   "names a connection",
		a + "    relay_to: b\n  b: {dsn: 'doctrine://default', relay_to: a}":                                       "a -> b -> a leads back",
		a + "    relay_to: b\n  b: 'doctrine://default?queue_name=a'":                                              "a -> b leads back",
	} {
		c, err := load(t, yaml, nil)
		if err == nil {
			_, err = c.Transport("a")
			if err == nil {
				err = c.Configured("a").ConsumeErr
			}
		}
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "pw") {
			t.Errorf("%q: got %v, want %q", yaml, err, want)
		}
	}
}

func TestOutboxDSNCreatesATransport(t *testing.T) {
	c := mustLoad(t, `transports: {orders: {dsn: 'doctrine://default', outbox: 'doctrine://default?queue_name=o', retry_strategy: {max_retries: 9}}}`, nil)
	outbox := mustTransport(t, c, "orders.outbox")
	equal(t, "retries", outbox.Retry.MaxRetries, 9)
	equal(t, "targets", c.RelayTargets(outbox), c.Transports[:1])
}

func TestDatabaseURLIsReadAsDoctrineDoes(t *testing.T) {
	for url, want := range map[string]string{
		"postgresql://app:!ChangeMe!@127.0.0.1:5432/app?serverVersion=16&charset=utf8": `dbname='app' host='127.0.0.1' password='!ChangeMe!' port='5432' user='app'`,
		"pgsql://u:a%40b@h/d?serverVersion=15.1 (Debian)&sslmode=require&x=%zz":        `dbname='d' host='h' password='a@b' sslmode='require' user='u'`,
		"postgres://u:a%%40%%40b@[::1]/d?dbname_suffix=_test":                          `dbname='d_test' host='::1' password='a@@b' user='u'`,
		"pdo-pgsql://u:it's^ @50%@%2Fvar%2Frun/d\r\n":                                  `dbname='d' host='/var/run' password='it\'s^ @50%' user='u'`,
		"pgsql://h/d?sslmode=require;connect_timeout=9":                                `connect_timeout='9' dbname='d' host='h' sslmode='require'`,
		"pgsql://h/d;sslmode=verify-full;options='-c a=b'":                             `dbname='d' host='h' options='-c a=b' sslmode='verify-full'`,
		"pgsql://u:a;b=c@h/d":       `dbname='d' host='h' password='a;b=c' user='u'`,
		"postgresql:///d?host=/tmp": `dbname='d' host='/tmp'`,
	} {
		conn, err := mustLoad(t, "", map[string]string{"DATABASE_URL": url}).Connection("default")
		if err != nil {
			t.Fatal(err)
		}
		equal(t, url, conn.Database.ConnString(), want)
	}
	for _, url := range []string{"postgresql://u:secret@h", "postgresql://u:12/secret@h/d", "u:secret@h/d", "postgresql://u:sec#ret@h/d",
		"pgsql://h/d?sslmode=require;password=secret", "pgsql://h/d?sslmode=require;secret", "pgsql://h/d?charset=secret;sslmode=require"} {
		if _, err := ParseDatabaseURL(url, "X"); err == nil || strings.Contains(err.Error(), "ret") {
			t.Errorf("%s: got %v", url, err)
		}
	}
}

func TestRetryDelaysMatchSymfony(t *testing.T) {
	s := RetryStrategy{Delay: time.Second, Multiplier: 2, Jitter: 0.1}
	equal(t, "third retry", s.Wait(2, 0.5), 4*time.Second)
	equal(t, "least jitter", s.Wait(2, 0), 3600*time.Millisecond)
	equal(t, "far beyond any number", s.Wait(5000, 0.9), MaxDelay)
	s.MaxDelay = 3 * time.Second
	equal(t, "capped", s.Wait(2, 0.9), 3*time.Second)
}
