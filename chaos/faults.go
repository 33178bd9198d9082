package main

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"msgctl/internal/testenv"
)

// heartbeatTimeout is short, so that a run sees many recoveries.
const heartbeatTimeout = 2 * time.Second

type fault struct {
	name   string
	strike func(*world, *rand.Rand) error
}

var faults = append([]fault{
	{"SIGKILL of a consumer", kill(consumer)},
	{"SIGKILL of a relay", kill(relay)},
	{"SIGKILL of a producer", kill(producer)},
	{"SIGKILL of a worker with keys", kill(keyed)},
	{"SIGKILL of msgctl run", kill(pools)},
	{"restart of the workers of msgctl run", restartPools},
	{"SIGKILL of the parent of a worker's slots", killParent},
	{"SIGSTOP of a worker with keys", freeze(keyed)},
	{"SIGSTOP of a consumer", freeze(consumer)},
	{"SIGSTOP of a relay", freeze(relay)},
	{"SIGSTOP of a producer", freeze(producer)},
	{"server restart", restart((*testenv.Postgres).Stop)},
	{"server crash", restart((*testenv.Postgres).Crash)},
	{"RabbitMQ restart or crash", restartBroker(0)},
	{"RabbitMQ memory alarm", memoryAlarm},
	{"Redis restart or crash", restartBroker(1)},
	{"writes to a broker that never arrive", func(w *world, r *rand.Rand) error { return swallow(pick(r, w.brokers), r) }},
	{"a locked table", lockTable},
	{"a target that is slow or stalls", slowTarget},
	{"cut connections", func(w *world, r *rand.Rand) error {
		pick(r, w.sites).proxy.Cut()
		return nil
	}},
	{"commits of unknown outcome", func(w *world, r *rand.Rand) error {
		proxy := pick(r, w.sites).proxy
		proxy.BreakCommits(3 + r.IntN(5))
		time.Sleep(between(r, 200*time.Millisecond, time.Second))
		proxy.BreakCommits(0)
		return nil
	}},
}, badDays...)

// schedule deals the faults out evenly, in a random order.
func schedule(r *rand.Rand, kinds []fault, n int) []fault {
	order := make([]fault, n)
	for i := range order {
		order[i] = kinds[i%len(kinds)]
	}
	r.Shuffle(n, func(i, j int) { order[i], order[j] = order[j], order[i] })
	return order
}

func pick[T any](r *rand.Rand, items []T) T { return items[r.IntN(len(items))] }

func between(r *rand.Rand, shortest, longest time.Duration) time.Duration {
	return shortest + time.Duration(r.Int64N(int64(longest-shortest)))
}

func kill(role role) func(*world, *rand.Rand) error {
	return func(w *world, r *rand.Rand) error {
		pick(r, w.actors[role]).signal(syscall.SIGKILL)
		return nil
	}
}

// killParent also kills one of the slots now and then, so that a new parent has to start.
func killParent(w *world, r *rand.Rand) error {
	for range 60 {
		parents := findParents()
		if len(parents) == 0 {
			// A worker whose slots have outlived their parent has no need of another.
			_ = w.stopShopWorkers().Run() // another fault may keep it from its server
			time.Sleep(2 * time.Second)
			continue
		}
		parent := pick(r, parents)
		slots := testenv.Children(parent)
		_ = syscall.Kill(parent, syscall.SIGKILL) // it may have ended
		if len(slots) > 0 && r.IntN(2) == 0 {
			_ = syscall.Kill(pick(r, slots), syscall.SIGKILL)
		}
		return nil
	}
	return errors.New("no worker has forked its slots")
}

// findParents returns those of our descendants that are PHP and have forked PHP.
func findParents() (parents []int) {
	forks := func(pid int) bool {
		command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		return bytes.Contains(command, []byte("Fork/prepend.php"))
	}
	for _, pid := range testenv.Family(os.Getpid()) {
		if forks(pid) && slices.ContainsFunc(testenv.Children(pid), forks) {
			parents = append(parents, pid)
		}
	}
	return parents
}

// restartPools has the workers of the shop replaced, as a deploy would.
func restartPools(w *world, r *rand.Rand) error {
	// Another fault may keep the command from its server.
	_ = pick(r, []*exec.Cmd{
		w.stopShopWorkers(),
		w.command("php", "shop/bin/console", "messenger:stop-workers"),
	}).Run()
	return nil
}

func (w *world) stopShopWorkers() *exec.Cmd {
	return w.command(w.tools.Msgctl, "stop-workers", "app", "--project-dir=shop")
}

// freeze lasts up to twice the heartbeat limit, and other faults strike meanwhile.
func freeze(role role) func(*world, *rand.Rand) error {
	return func(w *world, r *rand.Rand) error {
		a, span := pick(r, w.actors[role]), between(r, 100*time.Millisecond, 2*heartbeatTimeout)
		a.signal(syscall.SIGSTOP)
		w.lasting.Go(func() {
			time.Sleep(span)
			a.signal(syscall.SIGCONT)
		})
		return nil
	}
}

func restart(stop func(*testenv.Postgres)) func(*world, *rand.Rand) error {
	return func(w *world, r *rand.Rand) error {
		server := pick(r, w.sites).server
		stop(server)
		time.Sleep(between(r, 0, time.Second))
		return server.Start()
	}
}

func restartBroker(i int) func(*world, *rand.Rand) error {
	return func(w *world, r *rand.Rand) error {
		pick(r, []func(){w.brokers[i].Stop, w.brokers[i].Crash})()
		return w.brokers[i].Start()
	}
}

// memoryAlarm has RabbitMQ block publishers, and kills a consumer meanwhile.
func memoryAlarm(w *world, r *rand.Rand) error {
	if err := w.brokers[0].Rabbitmqctl("set_vm_memory_high_watermark", "0"); err != nil {
		return err
	}
	time.Sleep(between(r, time.Second, 3*time.Second))
	pick(r, w.actors[consumer]).signal(syscall.SIGKILL)
	return w.brokers[0].Rabbitmqctl("set_vm_memory_high_watermark", "0.6")
}

// lockTable lasts up to longer than msgctl waits for a lock, and other faults strike meanwhile.
func lockTable(w *world, r *rand.Rand) error {
	server, span := pick(r, w.sites).server, between(r, 200*time.Millisecond, 7*time.Second)
	w.lasting.Go(func() {
		// the server may be made to crash
		_ = server.Exec("postgres", fmt.Sprintf("BEGIN; LOCK messenger_messages; SELECT pg_sleep(%f); COMMIT", span.Seconds()))
	})
	return nil
}

// slowTarget delays every insert into the second server's queues, by a little or by seconds. See app/schema.sql.
func slowTarget(w *world, r *rand.Rand) error {
	delay := pick(r, []time.Duration{50 * time.Millisecond, 400 * time.Millisecond, 3 * time.Second, 12 * time.Second})
	return w.sites[1].server.Exec("postgres", fmt.Sprintf("INSERT INTO delays VALUES (%f, now() + '%f s')",
		delay.Seconds(), between(r, time.Second, 4*time.Second).Seconds()))
}

func swallow(b *broker, r *rand.Rand) error {
	b.proxy.SetSilent(true)
	time.Sleep(between(r, 200*time.Millisecond, time.Second))
	b.proxy.SetSilent(false)
	b.proxy.Cut()
	return nil
}
