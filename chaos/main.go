// Command chaos passes messages through producers, relays and consumers while it
// kills, freezes and cuts them off, and then accounts for every one. See docs/testing.md.
//
// The messages pass through two PostgreSQL servers, a quorum queue and Redis. A fifth of them go to a Symfony handler behind an inbox,
// and as many to a sql handler behind another. Others are numbered for 1,000 keys, and take an ordered way. The end state is checked
// against records that msgctl does not keep: the orders table, a trigger's log of every insert, and a file that the handlers write.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"time"
)

type options struct {
	seed             uint64
	messages, faults int
	kinds            []fault
	// buildFlags lets a test run a broken msgctl, to see that the check can fail.
	buildFlags []string
	log        io.Writer
}

func main() {
	opts := options{kinds: faults, log: os.Stdout}
	flag.Uint64Var(&opts.seed, "seed", rand.Uint64N(1_000_000), "decides the faults, their victims and their lengths")
	flag.IntVar(&opts.messages, "messages", 200_000, "committed messages, at least")
	flag.IntVar(&opts.faults, "faults", 120, "how many faults")
	flag.Parse()
	if err := run(context.Background(), opts); err != nil {
		fmt.Fprintf(os.Stderr, "chaos: seed %d: %v\n", opts.seed, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, opts options) (err error) {
	start := time.Now()
	_, _ = fmt.Fprintf(opts.log, "seed %d: %d messages, %d faults\n", opts.seed, opts.messages, opts.faults)
	w := &world{}
	defer w.close()
	var struck []string
	defer func() {
		if err != nil && opts.buildFlags == nil {
			w.keepEvidence(opts.log, struck)
		}
	}()
	if err := w.start(opts.buildFlags); err != nil {
		return err
	}

	// Each fault strikes while its share of the messages is under way.
	random := rand.New(rand.NewPCG(opts.seed, 0))
	counts := map[string]int{}
	for i, f := range schedule(random, opts.kinds, opts.faults) {
		if err := w.release(ctx, opts.messages*(i+1)/opts.faults); err != nil {
			return err
		}
		time.Sleep(between(random, 0, 200*time.Millisecond))
		struck = append(struck,
			fmt.Sprintf("%s after %d orders: %s", time.Now().UTC().Format(time.RFC3339Nano), opts.messages*(i+1)/opts.faults, f.name))
		if err := f.strike(w, random); err != nil {
			return fmt.Errorf("%s: %w", f.name, err)
		}
		counts[f.name]++
	}
	if err := w.drain(ctx, opts.messages); err != nil {
		return err
	}

	for _, f := range opts.kinds {
		_, _ = fmt.Fprintf(opts.log, "%7d  %s\n", counts[f.name], f.name)
	}
	if err := w.judgeFragile(ctx, func(format string, args ...any) { _, _ = fmt.Fprintf(opts.log, format, args...) }); err != nil {
		return err
	}
	account, err := w.account(ctx)
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintf(opts.log, "\n%s\nin %v\n", account, time.Since(start).Round(time.Second))
	return account.verdict(opts.faults)
}
