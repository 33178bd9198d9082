package main

import (
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"
	"github.com/redis/go-redis/v9"

	"msgctl/internal/testenv"
)

const bareDeleteSQL = `
DELETE FROM messenger_messages WHERE ctid = ANY(ARRAY(
  SELECT ctid FROM messenger_messages WHERE queue_name = 'outbox' ORDER BY available_at LIMIT 1000 FOR UPDATE SKIP LOCKED)) RETURNING body, headers`

// relaySides drain the outbox into b.async, which arrived then checks and empties.
func (b *bench) relaySides(n int, arrived func(n int)) []side {
	symfony := func(processes int) func() float64 {
		return func() float64 {
			b.prepare("outbox", few)
			defer arrived(few)
			return b.symfony(processes, "outbox", "--handler=relay", "--define=async="+b.async)
		}
	}
	return []side{{"Symfony, one process", symfony(1)}, {"Symfony, two processes", symfony(2)}, {"msgctl", func() float64 {
		b.prepare("outbox", n)
		rate, _ := b.consume("outbox", n)
		b.expectRows("outbox", 0)
		arrived(n)
		return rate
	}}}
}

func (b *bench) outboxBody() (body string) {
	b.prepare("outbox", 1)
	b.async, body = tableDSN, b.async
	b.consume("outbox", 1)
	b.async = body
	check(b.conn.QueryRow(b.ctx, "SELECT body FROM messenger_messages").Scan(&body))
	return body
}

func (b *bench) relays() {
	f := b.compare("Relay within PostgreSQL", "messages/s", append(b.relaySides(many, func(n int) {
		b.expectRows("async", n)
		expect("different messages", b.number("SELECT count(DISTINCT substring(body from strpos(body, '\"n\\\";i:') for 14)) FROM messenger_messages WHERE body NOT LIKE '%OutboxStamp%'"), n)
	}), side{"msgctl, to two targets in turn", func() float64 {
		b.reset()
		b.fill("outbox", many)
		b.sql("UPDATE messenger_messages SET body = replace(body, 'async', 'other') WHERE id % 2 = 0")
		b.sql("CLUSTER messenger_messages USING messenger_messages_pkey; ANALYZE messenger_messages; CHECKPOINT")
		rate, _ := b.consume("outbox", many)
		b.expectRows("async", many/2)
		b.expectRows("other", many/2)
		return rate
	}}, side{"Ceiling: a bare batched DELETE", func() float64 {
		b.prepare("outbox", many)
		b.sql("SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off; SET jit = off")
		defer b.sql("RESET ALL")
		start := time.Now()
		for range many / 1000 {
			b.sql(bareDeleteSQL)
		}
		defer b.expectRows("outbox", 0)
		return many / time.Since(start).Seconds()
	}})...)
	b.target("over one Symfony process", ratio(f[2], f[0]), 50, 100)
	b.draw("Relay within PostgreSQL", f[:3]...)

	server := must(testenv.StartRedis(testenv.Redis, "--appendonly", "no"))
	defer server.Close()
	client, body := server.RedisClient(), b.outboxBody()
	b.async = server.DSN("async") + "?delete_after_ack=1"
	defer func() { b.async = tableDSN }()
	arrived := func(n int) {
		expect("entries", int(must(client.XLen(b.ctx, "async").Result())), n)
		check(client.FlushAll(b.ctx).Err())
	}
	f = b.compare("Relay to Redis", "messages/s", append(b.relaySides(many, arrived), side{"Ceiling: Redis fed from memory", func() float64 {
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
	b.target("over one Symfony process", ratio(f[2], f[0]), 50, 100)
	b.draw("Relay to Redis", f[:3]...)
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
	f := b.compare("Relay to RabbitMQ", "messages/s", append(b.relaySides(n, arrived), side{"Ceiling: RabbitMQ fed from memory", func() float64 {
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
	b.target("over the ceiling", ratio(f[2], f[3]), 0.8, 0.95)
	b.draw("Relay to RabbitMQ", f...)
}
