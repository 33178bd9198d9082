// Command bench compares the built binary with its peers and limits, in one run on one
// server with fsync on. Arguments name the groups to run. See docs/performance.md.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"time"
)

// onRequest names the group that runs only when it is asked for.
const onRequest = "sustained"

type group struct {
	name string
	run  func(*bench)
}

// groups run in this order. Each stands by itself.
var groups = []group{
	{"bridge", (*bench).bridge}, {"orm", (*bench).orm}, {"waiting", (*bench).waiting}, {"large", (*bench).largeApplication},
	{"batch", (*bench).batches}, {"kinds", (*bench).kinds}, {"commands", (*bench).commands}, {"odd", (*bench).oddJobs},
	{"from-rabbitmq", (*bench).readRabbitMQ}, {"from-redis", (*bench).readRedis},
	{"from-beanstalkd", (*bench).readBeanstalkd}, {"from-sqs", (*bench).readSQS},
	{"worker", (*bench).workers}, {"idle", (*bench).idleTransports}, {"sql", (*bench).statements},
	{"relay", (*bench).relays}, {"redis", (*bench).redis}, {"rabbitmq", (*bench).rabbitMQ},
	{"ordered", (*bench).ordered}, {"hot", (*bench).hotKey}, {"one", (*bench).oneKey}, {"resting", (*bench).keyCosts},
	{"fair", (*bench).fairness}, {"rate", (*bench).rateLimit},
	{"history", (*bench).history}, {"find", (*bench).find}, {"export", (*bench).export},
	{"latency", (*bench).latency}, {"backlog", (*bench).backlog}, {"planner", (*bench).planner}, {"size", (*bench).sizes},
	{onRequest, (*bench).sustained},
}

func main() {
	rounds := flag.Int("rounds", 3, "how often each figure is measured")
	chart := flag.String("chart", "", "draw the rates in this SVG file")
	trial := flag.Duration("trial", time.Minute, "the length of a run in the search for the sustained rate. The last run is ten times as long")
	flag.Parse()
	b := &bench{ctx: context.Background(), rounds: *rounds, trial: *trial}
	if err := b.run(flag.Args(), *chart); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) run(names []string, chart string) (err error) {
	defer func() {
		failure := recover()
		b.close()
		if failure != nil {
			err, _ = failure.(error)
			if err == nil {
				panic(failure)
			}
		}
	}()
	for _, name := range names {
		if !slices.ContainsFunc(groups, func(g group) bool { return g.name == name }) {
			return fmt.Errorf("there is no group %q: bench/main.go lists them", name)
		}
	}
	b.start()
	for _, g := range groups {
		if len(names) == 0 && g.name != onRequest || slices.Contains(names, g.name) {
			g.run(b)
		}
	}
	if chart != "" {
		check(os.WriteFile(chart, []byte(b.chart()), 0o644))
	}
	if b.missed > 0 {
		return fmt.Errorf("%d targets were missed", b.missed)
	}
	return nil
}

// check ends the run at an error, which run recovers.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
