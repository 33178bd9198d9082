package main

import (
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"
	"github.com/redis/go-redis/v9"

	"msgctl/internal/testenv"
)

const moveSQL = `
WITH taken AS (DELETE FROM messenger_messages WHERE ` + oldestSQL + ` RETURNING body, headers)
INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at) SELECT body, headers, 'async', now(), now() FROM taken`

// relaySides drain the outbox into b.async, which arrived then checks and empties. msgctl is the fourth.
func (b *bench) relaySides(n int, arrived func(n int)) []side {
	return append(b.symfonySides("outbox", arrived, "--handler=relay", "--define=async="+b.async), side{"msgctl", func() float64 {
		b.prepare("outbox", n)
		rate, _ := b.consume("outbox", n)
		b.expectRows("outbox", 0)
		arrived(n)
		return rate
	}})
}

// outboxBody returns a message as it is after its relay to a table.
func (b *bench) outboxBody() string {
	b.prepare("outbox", 1)
	b.consume("outbox", 1)
	return b.firstBody()
}

func (b *bench) relays() {
	f := b.compare("Relay within PostgreSQL", "messages/s", append(b.relaySides(many, func(n int) {
		b.expectRows("async", n)
		expect("different messages", b.number("SELECT count(DISTINCT substring(body from strpos(body, "+
			"'\"n\\\";i:') for 14)) FROM messenger_messages WHERE body NOT LIKE '%OutboxStamp%'"), n)
	}), side{"msgctl, to two targets in turn", func() float64 {
		b.reset()
		b.fill("outbox", many)
		b.sql("UPDATE messenger_messages SET body = replace(body, 'async', 'other') WHERE id % 2 = 0")
		b.sql("CLUSTER messenger_messages USING messenger_messages_pkey; ANALYZE messenger_messages; CHECKPOINT")
		rate, _ := b.consume("outbox", many)
		b.expectRows("async", many/2)
		b.expectRows("other", many/2)
		return rate
	}}, side{"Limit: a bare INSERT with its DELETE", func() float64 {
		defer b.expectRows("async", many)
		return b.bare("outbox", func() { b.sql(moveSQL, "outbox") })
	}})...)
	b.report("over "+fetchSize, ratio(f[3], f[1]))
	b.target("over the limit", ratio(f[3], f[5]), 0.5, 0.85)
	b.beyondReach("the same", ratio(f[3], f[5]), 0.6)
	b.draw("A relay within PostgreSQL", f[0], f[1], f[3])
}

// redis gives every side a Redis with an append-only file, in both of the ways that msgctl accepts.
func (b *bench) redis() {
	b.redisWith("always")
	b.redisWith("everysec")
}

func (b *bench) redisWith(appendfsync string) {
	server := must(testenv.StartRedis(testenv.Redis, "--appendfsync", appendfsync))
	defer server.Close()
	client, body := server.RedisClient(), b.outboxBody()
	b.async = server.DSN("async") + "?delete_after_ack=1"
	defer func() { b.async = tableDSN }()
	arrived := func(n int) {
		expect("entries", int(must(client.XLen(b.ctx, "async").Result())), n)
		check(client.FlushAll(b.ctx).Err())
	}
	f := b.compare("Relay to Redis with appendfsync "+appendfsync,
		"messages/s", append(b.relaySides(many, arrived), side{"Limit: Redis fed from memory", func() float64 {
			defer arrived(many)
			start := time.Now()
			for range many / 1000 {
				must(client.Pipelined(b.ctx, func(pipe redis.Pipeliner) error {
					for range 1000 {
						pipe.XAdd(b.ctx, &redis.XAddArgs{Stream: "async", Values: []any{"message", body}})
					}
					return nil
				}))
			}
			return many / time.Since(start).Seconds()
		}})...)
	b.report("over "+fetchSize, ratio(f[3], f[1]))
}

func (b *bench) rabbitMQ() {
	const n, window = many / 2, 1000
	server := must(testenv.StartRabbitMQ())
	defer server.Close()
	body := []byte(b.outboxBody())
	b.async = server.DSN("async")
	defer func() { b.async = tableDSN }()
	ch := must(must(server.DialRabbitMQ()).Channel())
	check(ch.Confirm(false))
	arrived := func(n int) {
		// Symfony waits for no confirm.
		for range 100 {
			if must(ch.QueueDeclarePassive("async", true, false, false, false, nil)).Messages < n {
				time.Sleep(20 * time.Millisecond)
			}
		}
		expect("messages in the queue", must(ch.QueueDelete("async", false, false, false)), n)
	}
	f := b.compare("Relay to RabbitMQ", "messages/s", append(b.relaySides(n, arrived), side{"Limit: RabbitMQ fed from memory", func() float64 {
		b.prepare("outbox", 1)
		defer arrived(n)
		start := time.Now()
		var confirms []*rabbit.DeferredConfirmation
		for i := range n + window {
			if i >= window && !confirms[i-window].Wait() {
				expect("confirms", i-window, n)
			} else if i < n {
				m := rabbit.Publishing{Body: body, DeliveryMode: rabbit.Persistent, ContentType: "text/plain", Timestamp: start}
				confirms = append(confirms, must(ch.PublishWithDeferredConfirm("async", "", true, false, m)))
			}
		}
		return n / time.Since(start).Seconds()
	}})...)
	b.beyondReach("over the limit", ratio(f[3], f[4]), 0.85)
}
