package main

import (
	"bufio"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

const samples = 1000

// The worker says when it starts on a message.
const timedWorker = `<?php
$out = fopen('php://fd/3', 'w');
while (false !== $line = fgets(STDIN)) {
    printf("%.0f\n", microtime(true) * 1e6);
    fwrite($out, json_encode(['id' => json_decode($line)->id, 'result' => 'ack'])."\n");
}
`

// p99 times messages from the start of their COMMIT until the moment that noticed returns, in milliseconds.
func (b *bench) p99(noticed func() time.Time) float64 {
	const warmUp = 20
	var spans []time.Duration
	for range warmUp + samples {
		time.Sleep(10 * time.Millisecond) // so that it is idle
		b.sql(`BEGIN; INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
			VALUES ('{"padding":"' || repeat('x', 586) || '"}', '{"type":"A"}',
  'async', '2020-01-01', date_trunc('second', now() AT TIME ZONE 'UTC'));
			NOTIFY messenger_messages, 'async'`)
		start := time.Now()
		b.sql("COMMIT")
		spans = append(spans, noticed().Sub(start))
	}
	return slices.Sorted(slices.Values(spans[warmUp:]))[samples*99/100].Seconds() * 1000
}

func (b *bench) latency() {
	b.write("timed.php", timedWorker)
	f := b.compare("From commit to an idle consumer, p99", "ms",
		side{"A bare LISTEN client", func() float64 {
			b.reset()
			listener, heard := must(pgx.Connect(b.ctx, b.url)), make(chan time.Time, 1)
			must(listener.Exec(b.ctx, "LISTEN messenger_messages"))
			go func() {
				for range 20 + samples {
					_, _ = listener.WaitForNotification(b.ctx)
					heard <- time.Now()
				}
				_ = listener.Close(b.ctx)
			}()
			return b.p99(func() time.Time { return <-heard })
		}},
		side{"msgctl, to the start of a PHP worker's handler", func() float64 {
			b.reset()
			cmd := b.command(b.tools.Msgctl, "consume", "async", "-q", "--worker=php timed.php")
			lines := bufio.NewReader(must(cmd.StderrPipe()))
			check(cmd.Start())
			defer func() {
				stop(cmd)
				b.expectRows("async", 0)
			}()
			return b.p99(func() time.Time {
				var micros int64
				must(fmt.Fscanln(lines, &micros))
				return time.UnixMicro(micros)
			})
		}})
	b.target("over the bare client", ratio(f[1], f[0]), 5, 2)
}
