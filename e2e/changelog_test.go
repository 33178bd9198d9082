//go:build soak

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"msgctl/internal/testenv"
)

// lastRelease is the commit from which CHANGELOG.md says how to upgrade.
const lastRelease = "65f7e04"

// releases has the function that builds each commit once.
var releases sync.Map

// buildRelease needs the repository's history.
func buildRelease(t *testing.T, commit string) string {
	if exec.Command("git", "cat-file", "-e", commit).Run() != nil {
		t.Skip("this checkout lacks the commit", commit)
	}
	dir := filepath.Join(tools.Dir, commit)
	build, _ := releases.LoadOrStore(commit, sync.OnceValues(func() ([]byte, error) {
		const script = `mkdir "$2"; git -C .. archive "$1" | tar -xC "$2"; go build -C "$2" -ldflags=-w -o msgctl .`
		return exec.Command("sh", "-ec", script, "sh", commit, dir).CombinedOutput()
	}))
	if out, err := build.(func() ([]byte, error))(); err != nil {
		t.Fatalf("build %s: %v\n%s", commit, err, out)
	}
	return filepath.Join(dir, "msgctl")
}

// shopOnRedis is the example shop with "high" on a Redis, behind the outbox "events". Nothing is set up yet.
func shopOnRedis(t *testing.T, redis *testenv.Broker) *project {
	p := emptyProject(t).on(testenv.Symfony).withPrograms()
	p.copyShop()
	p.launch("", "psql", "-qf", "schema.sql", server.URL(p.database)).wait(0)
	const settings = "config/packages/messenger.yaml"
	p.edit(settings, "high: '%env(MESSENGER_TRANSPORT_DSN)%&queue_name=high'",
		"high: '"+redis.DSN("high")+"'\n            events: '%env(MESSENGER_TRANSPORT_DSN)%&queue_name=events'")
	p.edit(settings, "OrderPlaced: high", "OrderPlaced: events")
	p.write("msgctl.yaml", "transports: {events: {relay_to: high}}")
	return p
}

func (p *project) mailCount() int {
	return p.number("SELECT count(DISTINCT (recipient, subject)) FROM sent_mail")
}

func (p *project) waitMail(n int) {
	p.t.Helper()
	eventually(p.t, fmt.Sprint(n, " different e-mails are sent"), func() bool { return p.mailCount() == n })
}

func TestLastReleasesApplicationWorksAfterTheChangelogsSteps(t *testing.T) {
	t.Parallel()
	old, redis := buildRelease(t, lastRelease), ownRedis(t, testenv.Redis, "--appendonly", "no", "--appendfsync", "everysec")
	p := shopOnRedis(t, redis)
	p.edit(".env", "APP_ENV=prod", "APP_ENV=dev")
	p.write(".env.prod.local", "")
	p.write("msgctl.yaml", "history: {fields: [orderId]}\ntransports: {events: {relay_to: high, ordered: true}}")
	order := func(customer string) { p.console("app:order", customer, "4200", "--env=prod") }
	consume := []string{"consume", "events", "high", "medium", "low", "--env=prod"}
	for _, command := range []string{"setup-bridge", "setup-transports", "pause low"} {
		p.launch("", old, append(strings.Fields(command), "--env=prod")...).wait(0)
	}
	oldWorker := p.launch("", old, consume...)
	order("ann@example.com")
	p.waitMail(2) // the third waits in the paused queue

	steps := codeBlocks(t, "../CHANGELOG.md", "sh")
	contains(t, p.launch("", "sh", "-ec", steps[0]).wait(2).all(), "appendonly yes")
	client := redis.RedisClient()
	defer func() { _ = client.Close() }()
	must(t, client.Do(t.Context(), "CONFIG", "SET", "appendonly", "yes", "appendfsync", "always").Err())
	p.launch("", "sh", "-ec", steps[0]).wait(0)
	order("bob@example.com")
	p.waitMail(4)
	p.launch("", "sh", "-ec", steps[1]).wait(0)
	equal(t, "the old worker's warnings", strings.Count(oldWorker.wait(0).all(), "WARN"), 0)

	w := p.start(consume...)
	order("cy@example.com")
	p.waitMail(6)
	p.ok("resume", "low", "--env=prod")
	p.waitMail(9)
	equal(t, "warnings", strings.Count(w.stop().all(), "WARN"), 0)
	equal(t, "what the old worker has done", p.story("orderId=1", "--env=prod"), []string{"events handled forwarded", "high handled handled"})
}

func TestShopLosesNothingWhenItsRedisIsKilled(t *testing.T) {
	t.Parallel()
	const total = 600
	redis := ownRedis(t, testenv.Redis, "--appendfsync", "everysec")
	p := shopOnRedis(t, redis)
	readme := codeBlocks(t, "../README.md", "sh")[0]
	p.launch("", "sh", "-ec", readme[strings.Index(readme, "msgctl setup-bridge"):strings.Index(readme, "msgctl consume")]).wait(0)
	relay, consumer := p.start("consume", "events"), p.start("consume", "high", "medium", "low", quickDeath)
	send := func(from, to int) {
		var lines strings.Builder
		for n := from; n <= to; n++ {
			fmt.Fprintf(&lines, `{"to": "ann@example.com", "subject": "%d"}`+"\n", n)
		}
		p.launch(lines.String(), tools.Fast, "send", `--type=App\Message\SendEmail`, "--transport=events").wait(0)
	}
	send(1, total/2)
	eventually(t, "some are handled", func() bool { return p.mailCount() > 0 })
	send(total/2+1, total)
	redis.Crash()
	must(t, redis.Start())
	p.waitMail(total)
	for _, w := range []*process{relay, consumer} {
		contains(t, w.stop().all(), "retried=0 failed=0")
	}
}

func TestLastReleasesBridgeIsRefusedWithTheCommandThatMendsIt(t *testing.T) {
	t.Parallel()
	old := buildRelease(t, lastRelease)
	for _, env := range []string{"prod", "dev"} {
		p := newTrial(t, testenv.Symfony)
		p.setenv("APP_ENV", env)
		must(t, os.RemoveAll(p.dir+"/config/msgctl"))
		p.recompile()
		p.launch("", old, "setup-bridge").wait(0)
		p.write("config/msgctl/src/Mine.php", "<?php // the user's own")
		p.dispatch("high:ok")
		before := p.snapshot()
		contains(t, p.findings(2), "bridge:problem", "msgctl setup-bridge")
		contains(t, p.ok("stats").all(), "high")
		for _, command := range []string{"consume high --until-empty", "remove high --all --force"} {
			contains(t, p.start(strings.Fields(command)...).wait(1).all(), "run msgctl setup-bridge")
		}
		equal(t, "rows", p.snapshot(), before)

		contains(t, p.ok("setup-bridge").all(), "files of an earlier bridge")
		contains(t, p.drainBridged().all(), "handled=1 ")
		equal(t, "findings", p.findings(0), "")
		equal(t, "the user's file", p.lines("config/msgctl/src/Mine.php"), []string{"<?php // the user's own"})
		equal(t, "an old file", len(p.lines("config/msgctl/src/Bridge.php")), 0)
	}
}
