package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

// listening starts a worker, and returns a function that gets a path from it.
func (p *project) listening(args ...string) (*process, func(path string) string) {
	address := fmt.Sprint("127.0.0.1:", started(testenv.FreePort()))
	w := p.start(append([]string{"consume", "--listen", address}, args...)...)
	w.waitLog("consuming")
	return w, func(path string) string {
		response, err := http.Get("http://" + address + path)
		must(p.t, err)
		defer func() { _ = response.Body.Close() }()
		body, _ := io.ReadAll(response.Body)
		return fmt.Sprint(response.StatusCode, " ", string(body))
	}
}

func TestHandlerThatHangsIsSeenEverywhere(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, "alarm: {max_runtime: 1s}")
	p.sendKeyed("a1")
	w, get := p.listening("orders", "--exec", gated)
	eventually(t, "stats tells", func() bool {
		stats := p.start("stats")
		<-stats.exited
		return stats.cmd.ProcessState.ExitCode() == 2 && strings.Contains(stats.all(), "may hang: message 1 has run for")
	})
	pid := fmt.Sprint(w.cmd.Process.Pid)
	contains(t, p.findings(2), "may hang", "workers -v")
	contains(t, get("/readyz"), "503", "longer than 1s")
	contains(t, p.ok("workers", "-v").all(), "Running for", "orders     1   A")
	contains(t, p.ok("show", "orders").all(), "in flight for", "(pid "+pid+")")
	found := p.ok("find", "k=a", "--format=json").records()[0]
	equal(t, "found", found["state"] == "running" && strings.HasSuffix(found["worker"].(string), pid) && found["running_seconds"].(float64) > 1, true)

	p.write("go", "")
	eventually(t, "it has ended", func() bool { return strings.Contains(p.ok("workers", "-v").all(), "No handler is running") })
	p.ok("stats")
	contains(t, get("/readyz"), "200")
	w.stop()

	p.exec("ALTER TABLE msgctl.workers DROP COLUMN running")
	contains(t, p.start("stats").wait(1).all(), "cannot tell how long its handlers have run", "setup-transports")
}

func TestTimeoutGoesByTransportAndType(t *testing.T) {
	t.Parallel()
	for _, handler := range []string{"--exec=sleep 1.5", "--sql=SELECT pg_sleep(1.5)"} {
		t.Run(handler, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, `
transports:
  async: {dsn: 'doctrine://default?queue_name=async', retry_strategy: {max_retries: 0}, timeout: {'App\Quick': 0.2s, 'App\*': 1m}}`)
			for _, name := range []string{`App\\Quick`, `App\\Report`, "other"} {
				p.insert("async", "{}", `{"type":"`+name+`"}`)
			}
			contains(t, p.ok("consume", "async", "--until-empty", "--fetch-size=3", "--handler-timeout=0.3", handler).all(), "handled=1")
			failures := p.failures()
			equal(t, "failed", fmt.Sprintln(failures[0]["type"], failures[1]["type"]), "App\\Quick other\n")
		})
	}
}

func TestMetricsByTypeHaveACapAndNoPayload(t *testing.T) {
	t.Parallel()
	p := newProject(t, withHistory)
	p.exec(`INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
		SELECT '{"n":"kept","email":"private"}', json_build_object('type', 'T' || n), 'async', '2020-01-01', '2020-01-01' FROM generate_series(1, 120) n`)
	w, get := p.listening("async", "--worker", p.phpWorker(""))
	eventually(t, "all are counted", func() bool {
		return strings.Contains(get("/metrics"), `msgctl_type_outcomes_total{outcome="handled",transport="async",type="(other)"} 20`)
	})
	text := get("/metrics")
	w.stop()
	contains(t, text, `msgctl_type_handling_seconds_count{transport="async",type="T1"} 1`, "msgctl_type_waiting_seconds_bucket", "msgctl_longest_running_seconds 0")
	equal(t, "has a payload's field", strings.Contains(text, "private") || strings.Contains(text, "kept"), false)
}

func TestMessageThatWaitsInABatchIsNotRunning(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony)
	p.dispatch("high:ok:batch", "low:child")
	w := p.start(append([]string{"consume", "--stop-timeout=0.1"}, allTransports...)...)
	var running []any
	eventually(t, "the later one runs", func() bool {
		for _, worker := range p.ok("workers", "--format=json").records() {
			running, _ = worker["running"].([]any)
		}
		return strings.Contains(fmt.Sprint(running), "transport:low")
	})
	equal(t, "running", len(running), 1)
	w.stop()
}
