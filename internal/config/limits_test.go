package config

import (
	"strings"
	"testing"
	"time"

	"msgctl/internal/envelope"
)

func TestLimitsAreRead(t *testing.T) {
	c := mustLoad(t, `transports: {a: {dsn: 'doctrine://default', key: k, limits: {concurrency: 8, rate: 600/1m, per_key: {rate: 10/s}}}}`, nil)
	a := mustTransport(t, c, "a")
	equal(t, "limits", []Limit{a.Limit, a.KeyLimit}, []Limit{{8, 600, time.Minute}, {0, 10, time.Second}})
	equal(t, "shortest window", a.ShortestWindow(), time.Second)
}

func TestKeyIsFoundByTypeAndPath(t *testing.T) {
	c := mustLoad(t, `transports: {a: {dsn: 'doctrine://default', key: {'App\Paid': order.id, 'App\*': id, '*': other}}}`, nil)
	for _, m := range [][3]string{
		{`App\\Paid`, `{"order":{"id":42}}`, "42"},
		{`App\\Paid`, `{"order":{"id":"42"}}`, "42"},
		{`App\\Paid`, `{"order":null}`, ""},
		{`App\\Paid`, `{"order":7}`, "missing order.id"},
		{`App\\Placed`, `{"id":"é\u0000"}`, `\u00e9\x00`},
		{`App\\Placed`, `{"id":{"uid": "x"}}`, `{"uid":"x"}`},
		{`Else`, `{"id":1}`, "missing other"},
	} {
		e, err := envelope.Decode(envelope.Encoded{Body: m[1], Headers: `{"type":"` + m[0] + `"}`})
		equal(t, "error", err, nil)
		key, missing := c.KeyOf(mustTransport(t, c, "a"), e)
		if missing != "" {
			key = "missing " + missing
		}
		equal(t, m[1], key, m[2])
	}
}

func TestKeysThatCannotBeHonouredAreRefused(t *testing.T) {
	for settings, want := range map[string]string{
		`dsn: 'doctrine://default', fair: true`:                            "has no key",
		`dsn: 'doctrine://default', key: 'a..b'`:                           "a field of the payload",
		`dsn: 'doctrine://default', key: k, ordered: {on_failure: skip}`:   "hold or continue",
		`dsn: 'doctrine://default', limits: {rate: 0/s}`:                   "such as 10/s",
		`dsn: 'doctrine://default?queue_name=b', limits: {concurrency: 1}`: "shares its queue",
		`dsn: 'doctrine://far', key: k, ordered: true`:                     "on_failure: continue",
		`dsn: 'doctrine://default', key: k, ordered: true, serializer: messenger.transport.symfony_serializer, failure_transport: php`: "the same serializer",
		`dsn: 'amqp://rabbit/%2f/a', key: k`:                   "relay_to a doctrine://",
		`dsn: 'amqp://rabbit/%2f/a', ordered: true`:            "relay_to a doctrine://",
		`dsn: 'beanstalkd://host', ordered: true, relay_to: b`: "does not keep the order",
	} {
		c, err := load(t, `{database_url: 'postgresql://host/app', connections: {far: 'postgresql://host/far'}, failure_transport: failed,
			transports: {a: {`+settings+`}, b: 'doctrine://default?queue_name=b',
			php: {dsn: 'doctrine://default?queue_name=php', serializer: messenger.transport.native_php_serializer}, failed: 'doctrine://default?queue_name=failed'}}`, nil)
		if err == nil {
			err = c.CheckKeys(mustTransport(t, c, "a"))
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}

func TestSkimmedKeyIsTheTargetUnlessRelayToCouldBeTheTrueOne(t *testing.T) {
	c := mustLoad(t, `
transports:
  stamped: {dsn: 'doctrine://default?queue_name=stamped', ordered: true}
  plain: {dsn: 'doctrine://default?queue_name=plain', ordered: true, relay_to: async}
  async: {dsn: 'doctrine://default', outbox: stamped, key: id}`, nil)
	const bare, stamped = `O:1:\"E\":0:{}`, `O:11:\"OutboxStamp\":1:{s:13:\"transportName\";s:5:\"other\";}`
	for _, m := range [][3]string{{"stamped", stamped, "other"}, {"plain", bare, "async"}, {"plain", stamped, "decode it"}, {"async", bare, "decode it"}} {
		key, ok := mustTransport(t, c, m[0]).SkimKey(envelope.Encoded{Body: m[1], Headers: "[]"})
		if !ok {
			key = "decode it"
		}
		equal(t, m[0]+" "+m[1], key, m[2])
	}
}
