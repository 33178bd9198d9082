package redis

import (
	"context"
	"strings"

	goredis "github.com/redis/go-redis/v9"

	"msgctl/internal/transport"
	"msgctl/internal/transport/broker"
)

// syncPatience is how long WAITAOF may take. With "appendfsync everysec" it takes up to a second.
const syncPatience = broker.Patience / 2

// durable is a sender whose messages count as stored only once they are on Redis's disk.
type durable struct{ *Driver }

// Durable implements broker.Driver.
func (d *Driver) Durable() transport.Sender { return durable{d} }

func (d durable) CheckSend(ctx context.Context) error {
	if err := d.Driver.CheckSend(ctx); err != nil {
		return err
	}
	_, err := d.checkServer(ctx)
	return err
}

// Send checks the server each time, because its settings can change while it runs.
func (d durable) Send(ctx context.Context, messages []transport.Outgoing) error {
	waits, err := d.checkServer(ctx)
	if err != nil {
		return err
	}
	return d.send(ctx, messages, waits)
}

func (d durable) SendInOrder(ctx context.Context, messages []transport.Outgoing) (int, error) {
	waits, err := d.checkServer(ctx)
	if err != nil {
		return 0, err
	}
	return d.sendInOrder(ctx, messages, waits)
}

// checkServer reports why Redis could forget a message. waits is set if a write is on disk only after a WAITAOF.
func (d durable) checkServer(ctx context.Context) (waits bool, err error) {
	pipe := d.client.Pipeline()
	memory := pipe.InfoMap(ctx, "memory")
	persistence := pipe.InfoMap(ctx, "persistence")
	wait := pipe.Do(ctx, "WAITAOF", 0, 0, 0) // which waits for nothing
	sync := pipe.ConfigGet(ctx, "*appendfsync*")
	if _, err := pipe.Exec(ctx); err != nil && !isDenial(err) {
		return false, d.explain(err)
	}

	limit, policy := memory.Item("Memory", "maxmemory"), memory.Item("Memory", "maxmemory_policy")
	switch appends := persistence.Item("Persistence", "aof_enabled"); {
	case appends == "" || limit == "":
		return false, d.forgets("will not say whether it keeps what it confirms", "allow the user INFO")
	case appends != "1":
		return false, d.forgets("has no append-only file, so a crash would lose messages", `set "appendonly yes"`)
	case limit != "0" && policy != "noeviction" && !strings.HasPrefix(policy, "volatile-"):
		return false, d.forgets("may evict a stream when it is full", `set "maxmemory-policy noeviction"`)
	case sync.Val()["appendfsync"] == "no":
		return false, d.forgets("never syncs its append-only file", `set "appendfsync always"`)
	case wait.Err() == nil:
		return true, nil
	case !isDenial(wait.Err()):
		return false, d.explain(wait.Err())
	default:
		return false, d.checkSyncsEachWrite(sync)
	}
}

// checkSyncsEachWrite is for a server that has no WAITAOF, as before Redis 7.2.
func (d durable) checkSyncsEachWrite(sync *goredis.MapStringStringCmd) error {
	switch settings, err := sync.Result(); {
	case isDenial(err):
		return d.forgets("has no WAITAOF, and will not tell its appendfsync", "allow the user WAITAOF, which takes Redis 7.2, or CONFIG GET")
	case err != nil:
		return d.explain(err)
	case settings["appendfsync"] != "always":
		return d.forgets("has no WAITAOF, and confirms a write before it is on disk", `set "appendfsync always"`)
	case settings["no-appendfsync-on-rewrite"] == "yes":
		return d.forgets("has no WAITAOF, and does not sync during a rewrite", `set "no-appendfsync-on-rewrite no"`)
	default:
		return nil
	}
}

func (d durable) forgets(problem, remedy string) error {
	return broker.NotDurable(d.settings.Server()+" "+problem, remedy)
}

// isDenial reports whether a server lacks a command, or keeps it from this user.
func isDenial(err error) bool { return says(err, "NOPERM", "unknown command", "unknown subcommand") }
