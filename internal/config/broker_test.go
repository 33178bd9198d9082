package config

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func brokerOf(t *testing.T, transport string) Broker {
	t.Helper()
	c, err := load(t, "transports: {a: "+transport+"}", nil)
	if err != nil {
		t.Fatal(err)
	}
	return mustTransport(t, c, "a").Broker
}

func TestAMQPSettingsHaveSymfonysPrecedence(t *testing.T) {
	plain := brokerOf(t, "'amqp://'").(*AMQP)
	equal(t, "defaults", []any{plain.Host, plain.VHost, plain.User, plain.Exchange.Name, plain.Exchange.Type, plain.Consumed},
		[]any{"localhost:5672", "/", "guest", "messages", "fanout", []string{"messages"}})

	a := brokerOf(t, `{dsn: 'amqps://me:p%%40ss@h/v%%2f1/x?exchange[type]=topic&queues[q][binding_keys][]=k1&queues[q][binding_keys][]=k2', options: {
		login: other, port: 1, exchange: {name: y, type: direct}, queues: {q: {arguments: {x-max-priority: '5', flag: true, n: 1, text: '1'}}}}}`).(*AMQP)
	equal(t, "connection", []any{a.Host, a.VHost, a.User, a.Password, a.TLS.Verify}, []any{"h:1", "v/1", "me", "p@ss", true})
	equal(t, "exchange", []string{a.Exchange.Name, a.Exchange.Type}, []string{"y", "topic"})
	equal(t, "bindings", a.Queues[0].Bindings, []AMQPBinding{{"y", "k1", map[string]any{}}, {"y", "k2", map[string]any{}}})
	equal(t, "arguments", a.Queues[0].Arguments, map[string]any{"x-max-priority": int64(5), "flag": true, "n": int64(1), "text": "1"})
}

func TestRedisSettingsHaveSymfonysPrecedence(t *testing.T) {
	equal(t, "path, query, options", brokerOf(t, `{dsn: 'redis://pw@h/s?stream=no&group=g&dbindex=2', options: {group: no, serializer: 0}}`),
		Broker(&Redis{Host: "h:6379", Password: "pw", Database: 2, Stream: "s", Group: "g", AutoSetup: true, DeleteAfterAck: true, RedeliverTimeout: time.Hour}))
	equal(t, "auth by key", brokerOf(t, "'redis://h?auth[pass]=pw&auth[user]=me'").(*Redis).Password, "pw")
	equal(t, "masked", MaskDSN("redis://h?auth=s3&cret"), "redis://h?auth=***&***")
	socket := brokerOf(t, "'redis:///run/redis.sock?auth[]=me&auth[]=pw'").(*Redis)
	equal(t, "socket", []string{socket.Host, socket.User, socket.Password, socket.Stream}, []string{"/run/redis.sock", "me", "pw", "messages"})
}

func TestSQSThatLeavesFailuresToItsRedrivePolicyIsNotConsumed(t *testing.T) {
	c := mustLoad(t, "transports: {a: 'sqs://default/q?delete_on_rejection=false', b: 'sqs://default/r?delete_on_rejection=true&retry_delay=5'}", nil)
	equal(t, "the refusal names the option", strings.Contains(fmt.Sprint(mustTransport(t, c, "a").CheckConsume()), "delete_on_rejection"), true)
	equal(t, "with its default", mustTransport(t, c, "b").CheckConsume(), nil)
}

func TestSQSAndBeanstalkdSettingsHaveSymfonysPrecedence(t *testing.T) {
	for dsn, want := range map[string][4]string{
		"https://sqs.us-east-2.amazonaws.com/123/q.fifo?region=no": {"https://sqs.us-east-2.amazonaws.com", "us-east-2", "123", "q.fifo"},
		"https://sqs.cn-north-1.amazonaws.com.cn/123/q":            {"https://sqs.cn-north-1.amazonaws.com.cn", "cn-north-1", "123", "q"},
		"sqs://sqs.eusc-de-east-1.amazonaws.eu/123/q":              {"https://sqs.eusc-de-east-1.amazonaws.eu", "eusc-de-east-1", "123", "q"},
		"sqs://default?queue_name=q&region=r":                      {"", "r", "", "q"},
		"sqs://localhost:9494/q?sslmode=disable&account=7":         {"http://localhost:9494", "eu-west-1", "7", "q"},
	} {
		s := brokerOf(t, "'"+dsn+"'").(*SQS)
		equal(t, dsn, [4]string{s.Endpoint, s.Region, s.Account, s.Queue}, want)
	}
	equal(t, "options beat the query", brokerOf(t, "{dsn: 'beanstalkd://h?tube_name=no&ttr=5', options: {tube_name: t}}"), Broker(&Beanstalkd{"h:11300", "t", 5 * time.Second}))
}
