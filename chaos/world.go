package main

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/testenv"
)

//go:embed app
var app embed.FS

// stallLimit is how long the run may make no progress before it is called stuck.
const stallLimit = 90 * time.Second

// site is a server, and the proxy through which the actors reach it.
type site struct {
	server   *testenv.Postgres
	proxy    *testenv.Proxy
	database string
}

func (s *site) start() (err error) {
	// The operating system survives our crashes, so the disk need not be waited for.
	s.server, err = testenv.StartPostgres(testenv.PostgreSQL, "fsync=off")
	if err == nil {
		s.proxy, err = testenv.StartProxy(s.server.Port)
	}
	return err
}

func (s *site) close() {
	if s.proxy != nil {
		s.proxy.Close()
	}
	if s.server != nil {
		s.server.Close()
	}
}

// broker is a site of another kind.
type broker struct {
	*testenv.Broker
	proxy *testenv.Proxy
}

// world is two servers, two brokers and the processes that work on them. The first has the
// shop, its outbox and the queues "near" and "app", and the second the queues "far" and "points".
type world struct {
	tools   *testenv.Tools
	sites   []*site
	fragile *site
	brokers []*broker // RabbitMQ and Redis
	actors  map[role][]*actor
	lasting sync.WaitGroup // faults that go on beside later ones
	log     *os.File
}

func (w *world) start(buildFlags []string) (err error) {
	w.tools, err = testenv.BuildTools(buildFlags...)
	if err != nil {
		return err
	}
	if err := os.CopyFS(w.tools.Dir, app); err != nil {
		return err
	}
	w.log, err = os.OpenFile(w.path("log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	for range 2 {
		s := &site{database: "postgres"}
		w.sites = append(w.sites, s)
		if err := s.start(); err != nil {
			return err
		}
	}
	startRedis := func() (*testenv.Broker, error) { return testenv.StartRedis(testenv.Redis) }
	for _, start := range []func() (*testenv.Broker, error){testenv.StartRabbitMQ, startRedis} {
		started, err := start()
		if err != nil {
			return err
		}
		b := &broker{Broker: started}
		w.brokers = append(w.brokers, b)
		b.proxy, err = testenv.StartProxy(b.Port)
		if err != nil {
			return err
		}
	}
	if err := w.command(w.tools.Msgctl, "setup-transports").Run(); err != nil {
		return fmt.Errorf("setup-transports: %w\n%s", err, w.logTail())
	}
	if err := w.installShop(); err != nil {
		return err
	}
	schema, _ := app.ReadFile("app/schema.sql")
	for _, s := range w.sites {
		if err := s.server.Exec("postgres", string(schema)); err != nil {
			return err
		}
	}

	consume := []string{w.tools.Msgctl, "consume", "--heartbeat-timeout", heartbeatTimeout.String(), "--sleep=0.2"}
	handle := func(args ...string) []string { return append(append(args, "--worker"), "php handler.php") }
	w.actors = map[role][]*actor{}
	add := func(r role, command []string, more ...string) {
		args := append(command[1:len(command):len(command)], more...)
		w.actors[r] = append(w.actors[r], supervise(func() *exec.Cmd { return w.command(command[0], args...) }))
	}
	for range 2 {
		add(producer, []string{"php", "producer.php", strconv.Itoa(w.sites[0].proxy.Port), testenv.User, testenv.Password})
		add(relay, consume, "outbox")
		add(consumer, consume, "points")
	}
	add(consumer, consume, handle("near", "--concurrency=2")...)
	add(consumer, consume, handle("far", "amqp")...)
	add(consumer, consume, handle("redis")...)
	add(consumer, consume, handle("amqp", "redis", "--concurrency=2")...)
	add(consumer, consume, handle("near", "far", "--concurrency=1..3")...)
	add(consumer, consume, "app", "--project-dir=shop", "--concurrency=2")
	add(pools, []string{w.tools.Msgctl, "run", "--project-dir=shop"})
	for range 3 {
		add(keyed, consume, "steps", "amqp_steps", "redis_steps", "events", "--concurrency=2")
	}
	return w.startFragile()
}

// installShop completes app/shop with the example application and the bridge.
func (w *world) installShop() error {
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return err
	}
	shop := w.path("shop")
	if err := errors.Join(os.CopyFS(shop, os.DirFS(strings.TrimSpace(string(root))+"/examples/shop")), os.RemoveAll(shop+"/var")); err != nil {
		return err
	}
	autoload, err := os.ReadFile(shop + "/autoload.php")
	const serializer = "require_once 'Symfony/Component/Serializer/autoload.php';\nrequire_once " +
		"'Symfony/Component/PropertyAccess/autoload.php';\n"
	if err := errors.Join(err, os.WriteFile(shop+"/autoload.php", append(autoload, serializer...), 0o600)); err != nil {
		return err
	}
	if err := errors.Join(w.command(w.tools.Msgctl, "setup-bridge", "--project-dir=shop").Run(),
		w.command("php", "shop/bin/console", "cache:warmup").Run()); err != nil {
		return fmt.Errorf("install the shop: %w\n%s", err, w.logTail())
	}
	return nil
}

func (w *world) path(name string) string { return filepath.Join(w.tools.Dir, "app", name) }

func (w *world) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = w.path("."), w.log, w.log
	cmd.Env = append(os.Environ(), w.tools.Opcache,
		"DATABASE_URL="+testenv.URL(w.sites[0].proxy.Port, "postgres"), "FAR_URL="+testenv.URL(w.sites[1].proxy.Port, "postgres"))
	for i, name := range []string{"AMQP", "REDIS"} {
		b := w.brokers[i]
		cmd.Env = append(cmd.Env, name+"_DSN="+b.DSNAt(b.proxy.Port, "orders"), name+"_STEPS_DSN="+b.DSNAt(b.proxy.Port, "steps"))
	}
	return cmd
}

func (w *world) logTail() []byte {
	log, _ := os.ReadFile(w.path("log"))
	return log[max(0, len(log)-3000):]
}

// keepEvidence saves the workers' log, the handlers' ledger and the list of faults of a run that has failed.
func (w *world) keepEvidence(out io.Writer, faults []string) {
	dir, err := os.MkdirTemp("", "msgctl-chaos-")
	if err == nil && w.tools != nil {
		err = errors.Join(os.Rename(w.path("log"), dir+"/log"), os.Rename(w.path("ledger"), dir+"/ledger"),
			os.WriteFile(dir+"/faults", []byte(strings.Join(faults, "\n")), 0o600))
	}
	_, _ = fmt.Fprintf(out, "The log, the ledger and the faults are in %s (error: %v).\n", dir, err)
}

// query goes round the proxy.
func query[T any](ctx context.Context, s *site, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	conn, err := pgx.Connect(ctx, s.server.URL(s.database))
	if err != nil {
		return nil, err
	}
	rows, _ := conn.Query(ctx, sql, args...)
	values, err := pgx.CollectRows(rows, scan)
	return values, errors.Join(err, conn.Close(ctx))
}

// release lets the producers go on until so many orders are committed, once
// they have caught up with their last quota.
func (w *world) release(ctx context.Context, orders int) error {
	if err := w.await(ctx, "SELECT greatest(max(orders) - (SELECT count(*) * 25 FROM commits), 0) FROM quota", w.sites[:1]); err != nil {
		return err
	}
	return w.sites[0].server.Exec("postgres", fmt.Sprintf("INSERT INTO quota VALUES (%d)", orders))
}

// drain waits until only failures are left, and stops everyone.
func (w *world) drain(ctx context.Context, orders int) error {
	w.lasting.Wait()
	if err := w.release(ctx, orders); err != nil {
		return err
	}
	w.stop(producer)
	// A commit may still be on its way from a producer that is gone.
	if err := w.await(ctx, "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'producer'", w.sites[:1]); err != nil {
		return err
	}
	const missingSteps = "SELECT sum(steps) - (SELECT count(DISTINCT (account, step)) FROM steps) FROM accounts"
	if err := w.await(ctx, missingSteps, w.sites[:1]); err != nil {
		return fmt.Errorf("%w, or never handled: %w", errLost, err)
	}
	// Messages flow from the first site to the second, so in this order none slips between the counts.
	if err := w.await(ctx, "SELECT count(*) FROM messenger_messages WHERE queue_name NOT LIKE 'failed%'", w.sites); err != nil {
		return err
	}
	stream := w.brokers[1].RedisClient()
	defer func() { _ = stream.Close() }()
	if err := w.awaitNone("the stream", func() (int64, error) { return stream.XLen(ctx, "orders").Result() }); err != nil {
		return err
	}
	// RabbitMQ does not tell what is in flight, so the last of it goes to one worker that nothing disturbs.
	w.stop(relay, consumer, keyed, pools)
	w.brokers[0].proxy.Cut()
	time.Sleep(time.Second) // for it to requeue
	return w.awaitNone("the retries of RabbitMQ's messages", func() (int64, error) {
		if err := w.command(w.tools.Msgctl, "consume", "amqp", "--until-empty", "--worker", "php handler.php").Run(); err != nil {
			return 0, err
		}
		n, err := query(ctx, w.sites[0], pgx.RowTo[int64], "SELECT count(*) FROM messenger_messages WHERE queue_name = 'failed.waiting.amqp'")
		if err != nil {
			return 0, err
		}
		return n[0], nil
	})
}

// await waits until a count is 0 at all the sites.
func (w *world) await(ctx context.Context, sql string, sites []*site) error {
	return w.awaitNone(sql, func() (total int64, _ error) {
		for _, s := range sites {
			n, err := query(ctx, s, pgx.RowTo[int64], sql)
			if err != nil {
				return 0, err
			}
			total += n[0]
		}
		return total, nil
	})
}

func (w *world) awaitNone(what string, count func() (int64, error)) error {
	lowest, since := int64(-1), time.Now()
	for time.Since(since) < stallLimit {
		began := time.Now()
		n, err := count()
		if n == 0 || err != nil {
			return err
		}
		if lowest < 0 || n < lowest {
			lowest, since = n, time.Now()
		}
		// Counting a large table must leave the cores to the workers that drain it.
		time.Sleep(min(max(100*time.Millisecond, 10*time.Since(began)), stallLimit/4))
	}
	return fmt.Errorf("stuck at %d for %v: %s\n%s", lowest, stallLimit, what, w.logTail())
}

func (w *world) stop(roles ...role) {
	for _, r := range roles {
		for _, a := range w.actors[r] {
			a.stop()
		}
	}
}

func (w *world) close() {
	w.stop(producer, relay, consumer, keyed, pools, survivor)
	for _, s := range append(w.sites, cmp.Or(w.fragile, &site{})) {
		s.close()
	}
	for _, b := range w.brokers {
		if b.proxy != nil {
			b.proxy.Close()
		}
		b.Close()
	}
	if w.tools != nil {
		_ = w.log.Close()
		w.tools.Close()
	}
}
