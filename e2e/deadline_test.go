package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"msgctl/internal/testenv"
)

func freeAddress(t *testing.T) string {
	t.Helper()
	port, err := testenv.FreePort()
	must(t, err)
	return fmt.Sprint("127.0.0.1:", port)
}

// awaitAnswer asks an address until it answers with a status and a text.
func awaitAnswer(t *testing.T, url string, want int, text string) (body string) {
	t.Helper()
	eventually(t, fmt.Sprint(url, " gives ", want, " ", text), func() bool {
		var status int
		status, body = get("http://" + url)
		return status == want && strings.Contains(body, text)
	})
	return body
}

func TestSplitJobInTheLowestTransportMakesNoOtherLate(t *testing.T) {
	t.Parallel()
	p := newProject(t, `
transports:
  urgent: {dsn: 'doctrine://default?queue_name=urgent', max_wait: 5s}
  high: {dsn: 'doctrine://default?queue_name=high', max_wait: 10s}
  medium: {dsn: 'doctrine://default?queue_name=medium', max_wait: 20s}
  low: {dsn: 'doctrine://default?queue_name=low', max_wait: 1m}`)
	p.bulk = true
	const slots = 4
	p.seed("low", 1, 20_000)
	p.age("low", "5 minutes")
	address := freeAddress(t)
	w := p.start("consume", "urgent", "high", "medium", "low", fmt.Sprint("--concurrency=", slots), "--listen", address,
		"--worker", p.phpWorker(`note('order', $m['transport']); usleep(100000);`))
	p.waitLines("order", 2*slots)
	for n := range 4 {
		p.seed("medium", 1, 8)
		p.seed("high", 1, 4)
		p.seed("urgent", n, n)
		sentAfter := len(p.lines("order"))
		p.waitCount("queue_name <> 'low'", 0)
		for place, name := range p.lines("order")[sentAfter:] {
			if name == "urgent" && place > 3*slots {
				t.Errorf("an urgent message waited for %d handlers", place)
			}
		}
	}
	own := awaitAnswer(t, address+"/metrics", 200, `msgctl_late_starts_total{transport="low"}`)
	for _, name := range []string{"urgent", "high", "medium"} {
		contains(t, own, `msgctl_late_starts_total{transport="`+name+`"} 0`)
	}
	contains(t, w.stop().all(), "a message started late")

	late := p.count("queue_name = 'low'")
	contains(t, p.start("stats", "-q").wait(2).all(), "Late", fmt.Sprintf(`"low" has %d late`, late), "max_wait of 1m")
	stats := p.start("stats", "--format=json").wait(2).transports()
	equal(t, "late", []any{stats["urgent"]["late"], stats["low"]["late"]}, []any{0.0, float64(late)})
	contains(t, p.findings(2), "past its max_wait")
}

func TestMaxWaitIsAnAlarmOnlyWhenItIsClearlyMissed(t *testing.T) {
	t.Parallel()
	p := newProject(t, "transports: {low: {dsn: 'doctrine://default?queue_name=low', max_wait: 1h}}")
	p.seed("low", 1, 2)
	p.age("low", "65 minutes")
	p.seed("low", 3, 3)
	equal(t, "late", p.ok("stats", "--format=json").transports()["low"]["late"], any(2.0))
	p.age("low", "67 minutes")
	contains(t, p.start("stats", "--format=prometheus").wait(2).all(), `msgctl_transport_late_messages{role="queue",transport="low"} 3`)
}

func TestWaitIncludesTheTimeInTheOutbox(t *testing.T) {
	t.Parallel()
	p := newProject(t, `
transports:
  events: {dsn: 'doctrine://default?queue_name=events', relay_to: low}
  low: {dsn: 'doctrine://default?queue_name=low', max_wait: 1m}`)
	for _, n := range []int{1, 500} { // claimed, and lent amid a backlog
		p.exec("TRUNCATE messenger_messages")
		p.seed("events", 1, n)
		p.age("events", "10 minutes")
		p.ok("consume", "events", "--until-empty")
		contains(t, p.start("stats").wait(2).all(), `"low" has `+strconv.Itoa(n)+` late`, "waited 10m")
	}
}

func TestStatsServesTheBacklogAndOutlivesAnOutage(t *testing.T) {
	t.Parallel()
	p := newProject(t, monitored)
	p.seed("high", 1, 2)
	address, proxy := freeAddress(t), p.behindProxy(server.Port)
	serving := p.start("stats", "--listen", address)
	awaitAnswer(t, address+"/stats", 200, `"load":200`)
	p.seed("low", 1, 3)
	p.launch(awaitAnswer(t, address+"/metrics", 200, "msgctl_load 203"), "promtool", "check", "metrics").wait(0)
	proxy.SetRefusing(true)
	awaitAnswer(t, address+"/metrics", 200, `msgctl_transport_up{role="queue",transport="high"} 0`)
	awaitAnswer(t, address+"/stats", 200, `"load":null`)
	proxy.SetRefusing(false)
	awaitAnswer(t, address+"/stats", 200, `"load":203`)
	contains(t, p.start("stats", "--listen", address).wait(1).all(), "a free address")
	serving.stop()
}

func TestHealthIsServedWhileTheApplicationBoots(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony)
	p.edit("autoload.php", "spl_autoload_register(", "while (!file_exists(__DIR__.'/booted')) usleep(10000);\nspl_autoload_register(")
	address := freeAddress(t)
	w := p.start("consume", "high", "--listen", address)
	began := time.Now()
	awaitAnswer(t, address+"/healthz", 200, "ok")
	awaitAnswer(t, address+"/readyz", 503, "starting")
	equal(t, "it answered before msgctl gave up on the boot", time.Since(began) < 30*time.Second, true)
	p.write("booted", "")
	awaitAnswer(t, address+"/readyz", 200, "ok")
	w.stop()
}
