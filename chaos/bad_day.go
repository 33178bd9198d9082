package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/testenv"
)

// A failover or a restore undoes commits, so it strikes a server of its own, whose account rests only on what that server still has.
// Its workers stay alive throughout. See app/fragile.

const fragileDatabase = "fragile"

var badDays = []fault{
	{"promotion of a standby that lacks the last commits", badDay(prepareFailover)},
	{"restore of a dump", badDay(prepareRestore)},
}

var errBadDay = errors.New("a failover or a restore has broken an order, a limit or an inbox")

func (w *world) startFragile() (err error) {
	w.fragile = &site{database: fragileDatabase}
	if err := w.fragile.start(); err != nil {
		return err
	}
	command := func(args ...string) *exec.Cmd {
		cmd := w.command(w.tools.Msgctl, args...)
		cmd.Dir, cmd.Env = w.path("fragile"), append(cmd.Env, "DATABASE_URL="+testenv.URL(w.fragile.proxy.Port, fragileDatabase))
		return cmd
	}
	schema, _ := app.ReadFile("app/fragile/schema.sql")
	if err := w.fragile.server.Exec("postgres", "CREATE DATABASE "+fragileDatabase); err != nil {
		return err
	}
	if err := command("setup-transports").Run(); err != nil {
		return fmt.Errorf("setup-transports: %w\n%s", err, w.logTail())
	}
	for range 2 {
		w.actors[survivor] = append(w.actors[survivor], supervise(func() *exec.Cmd {
			return command("consume", "calls", "jobs", "steps", "--concurrency=4", "--heartbeat-timeout=6")
		}))
	}
	return w.fragile.server.Exec(fragileDatabase, string(schema))
}

// badDay copies the database amid a backlog, lets the workers go on for a while, and then puts the copy in its place.
func badDay(prepare func(*site) (replace func() error, err error)) func(*world, *rand.Rand) error {
	return func(w *world, r *rand.Rand) error {
		s := w.fragile
		if err := s.server.Exec(fragileDatabase, "SELECT produce(12)"); err != nil {
			return err
		}
		time.Sleep(between(r, 0, 200*time.Millisecond))
		replace, err := prepare(s)
		if err != nil {
			return err
		}
		time.Sleep(between(r, 0, 3*time.Second))
		s.proxy.SetRefusing(true)
		defer s.proxy.SetRefusing(false)
		time.Sleep(500 * time.Millisecond)
		return replace()
	}
}

func prepareFailover(s *site) (func() error, error) {
	standby, err := s.server.Copy("-R")
	return func() error {
		primary := s.server
		s.server = standby
		defer primary.Close()
		return standby.TakeOver(primary)
	}, err
}

func prepareRestore(s *site) (func() error, error) {
	return func() error { return s.server.Replace(fragileDatabase, "restored") }, s.server.CloneByDump(fragileDatabase, "restored")
}

// survivorsSQL counts the effects and the steps that have none, and lists the effects that are out of order.
// Only an inbox rules out a repeat.
const survivorsSQL = `
SELECT count(*), (SELECT sum(steps) FROM accounts) - count(DISTINCT (queue, account, step)),
  array_agg(format('%s %s: step %s after %s', queue, account, step, before))
    FILTER (WHERE step <> before + 1 AND (step <> before OR queue = 'steps'))
FROM (SELECT *, lag(step, 1, 0) OVER (PARTITION BY queue, account ORDER BY id) AS before FROM effects) e`

// survivors is the end state of the fragile server.
type survivors struct {
	Effects, Missing int
	OutOfOrder       []string
}

func (w *world) judgeFragile(ctx context.Context, log func(format string, args ...any)) error {
	if err := w.await(ctx, "SELECT count(*) FROM messenger_messages", []*site{w.fragile}); err != nil {
		return fmt.Errorf("%w: %w", errBadDay, err)
	}
	w.stop(survivor)
	found, err := query(ctx, w.fragile, pgx.RowToStructByPos[survivors], survivorsSQL)
	if err != nil {
		return err
	}
	overlaps, _ := os.ReadFile(w.path("fragile/overlaps")) // there is no such file if all is well
	s, overlapping := found[0], strings.Fields(string(overlaps))
	log("%7d  effects that failovers and restores have left, with %d missing, %d out of order and %d beside their key or past a limit\n",
		s.Effects, s.Missing, len(s.OutOfOrder), len(overlapping))
	if s.Missing+len(s.OutOfOrder)+len(overlapping) > 0 {
		return fmt.Errorf("%w: %q", errBadDay, append(s.OutOfOrder, overlapping...))
	}
	return nil
}
