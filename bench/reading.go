package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"time"

	"github.com/beanstalkd/go-beanstalk"
	"github.com/redis/go-redis/v9"

	"msgctl/internal/testenv"
)

// growth times a job at two sizes ten times apart, in milliseconds. It returns the figure of the larger, and then those of the others.
func (b *bench) growth(title string, large int, measure func(n int) float64, others ...side) []figure {
	f := b.atTwoSizes(title, large, measure, others...)
	b.target("ten times the input", ratio(f[1], f[0]), mostGrowth, 10)
	return f[1:]
}

// atTwoSizes gives the times of a tenth of the large input, of all of it, and of the others.
func (b *bench) atTwoSizes(title string, large int, measure func(n int) float64, others ...side) []figure {
	sized := func(n int) side { return side{fmt.Sprint("msgctl, ", n), func() float64 { return measure(n) }} }
	return b.compare(title, "ms", append([]side{sized(large / 10), sized(large)}, others...)...)
}

// kinds times each kind of handler, doing nothing.
func (b *bench) kinds() {
	endpoint := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer endpoint.Close()
	shop := b.shop("Count")
	for _, kind := range []struct {
		name  string
		n     int
		where *bench
		flags []string
	}{
		{"exec", 3000, b, []string{"--exec=true"}}, {"worker", many, b, []string{"--worker=php worker.php"}},
		{"http", many / 2, b, []string{"--http=" + endpoint.URL}}, {"sql", many / 2, b, []string{"--sql=SELECT 1"}},
		{"bridge", many / 2, shop, nil},
	} {
		b.growth("Four slots of the kind "+kind.name, kind.n, func(n int) float64 {
			b.prepare("async", n)
			defer b.expectRows("async", 0)
			return milliseconds(func() { kind.where.consume("async", n, append(kind.flags, bestConcurrency)...) })
		})
	}
}

// readFrom times four empty workers on a broker, beside a bare client that takes n messages.
func (b *bench) readFrom(name string, server *testenv.Broker, n int, bare func(), others ...side) []figure {
	return b.growth("Reading from "+name, n, func(n int) float64 { return b.readThrough(server, server.Port, n) },
		append([]side{{"Limit: a bare client", func() float64 {
			b.fillBroker(server, n)
			return milliseconds(bare)
		}}}, others...)...)
}

func (b *bench) fillBroker(server *testenv.Broker, n int) {
	b.async = server.DSN("async")
	defer func() { b.async = tableDSN }()
	b.prepare("outbox", n)
	b.consume("outbox", n)
}

func (b *bench) readThrough(server *testenv.Broker, port, n int) float64 {
	b.fillBroker(server, n)
	b.async = server.DSNAt(port, "async")
	defer func() { b.async = tableDSN }()
	return milliseconds(func() { b.drain(n, bestConcurrency) })
}

func (b *bench) readRabbitMQ() {
	const n, prefetch = many, 250
	server := must(testenv.StartRabbitMQ())
	defer server.Close()
	far := startDelay(server.Port, time.Millisecond)
	defer func() { check(far.Close()) }()
	f := b.readFrom("RabbitMQ", server, n, func() {
		conn := must(server.DialRabbitMQ())
		ch := must(conn.Channel())
		check(ch.Qos(prefetch, 0, false))
		deliveries := must(ch.Consume("async", "", false, false, false, false, nil))
		for range n {
			check((<-deliveries).Ack(false))
		}
		check(ch.Close())
		check(conn.Close())
	}, side{"msgctl, with 1 ms more for each round trip", func() float64 { return b.readThrough(server, far.Addr().(*net.TCPAddr).Port, n) }})
	b.target("rate over the bare client's", ratio(f[1], f[0]), 0.3, 0.8)
	b.target("rate with the delay over without", ratio(f[0], f[2]), 0.7, 0.95)
}

func (b *bench) readRedis() {
	const n, page = many, 250
	server := must(testenv.StartRedis(testenv.Redis, "--appendfsync", "always"))
	defer server.Close()
	client := server.RedisClient()
	f := b.readFrom("Redis", server, n, func() {
		for range n / page {
			read := &redis.XReadGroupArgs{Group: "symfony", Consumer: "bare", Streams: []string{"async", ">"}, Count: page, Block: -1}
			var ids []string
			for _, entry := range must(client.XReadGroup(b.ctx, read).Result())[0].Messages {
				ids = append(ids, entry.ID)
			}
			must(client.Pipelined(b.ctx, func(pipe redis.Pipeliner) error {
				pipe.XAck(b.ctx, "async", "symfony", ids...)
				return pipe.XDel(b.ctx, "async", ids...).Err()
			}))
		}
	})
	b.report("rate over the bare client's", ratio(f[1], f[0]))
}

func (b *bench) readBeanstalkd() {
	const n = many / 5
	server := must(testenv.StartBeanstalkd())
	defer server.Close()
	f := b.readFrom("Beanstalkd", server, n, func() {
		conn := must(beanstalk.Dial("tcp", "127.0.0.1:"+strconv.Itoa(server.Port)))
		tube := beanstalk.NewTubeSet(conn, "async")
		for range n {
			id, _, err := tube.Reserve(time.Second)
			check(err)
			check(conn.Delete(id))
		}
		check(conn.Close())
	})
	b.report("rate over the bare client's", ratio(f[1], f[0]))
}

// startDelay starts a proxy that holds back each answer of a server, and keeps no later answer waiting for it.
func startDelay(port int, delay time.Duration) net.Listener {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server := must(net.Dial("tcp", "127.0.0.1:"+strconv.Itoa(port)))
			go func() {
				_, _ = io.Copy(server, client)
				_ = server.Close()
			}()
			go copyLater(client, server, delay)
		}
	}()
	return listener
}

func copyLater(to io.WriteCloser, from io.Reader, delay time.Duration) {
	type packet struct {
		data  []byte
		dueAt time.Time
	}
	onTheWay := make(chan packet, 1<<14)
	defer close(onTheWay)
	go func() {
		for p := range onTheWay {
			time.Sleep(time.Until(p.dueAt))
			_, _ = to.Write(p.data)
		}
		_ = to.Close()
	}()
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		onTheWay <- packet{append([]byte(nil), buffer[:n]...), time.Now().Add(delay)}
	}
}
