package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/user"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"msgctl/internal/testenv"
)

// deployed has a file of examples/deploy, with this project's paths in it.
func deployed(t *testing.T, name string) (p *project, content string) {
	t.Helper()
	p = newProject(t, "handler: {exec: '"+gated+"'}"+monitored)
	p.setenv("PATH", tools.Dir+":"+os.Getenv("PATH"))
	data, err := os.ReadFile("../examples/deploy/" + name)
	must(t, err)
	me, err := user.Current()
	must(t, err)
	content = strings.NewReplacer("/srv/app", p.dir, "/var/lib/prometheus/node-exporter", p.dir, "/usr/bin/msgctl", tools.Msgctl, "www-data", me.Username).Replace(string(data))
	p.write(name, content)
	return p, content
}

func get(url string) (status int, body string) {
	response, err := http.Get(url)
	if err != nil {
		return 0, err.Error()
	}
	data, _ := io.ReadAll(response.Body)
	_ = response.Body.Close()
	return response.StatusCode, string(data)
}

func TestSupervisordRestartsTheWorkerAndStopsItCleanly(t *testing.T) {
	t.Parallel()
	p, _ := deployed(t, "supervisord.conf")
	p.write("main.conf", "[supervisord]\nnodaemon=true\nlogfile=log\npidfile=pid\nchildlogdir=.\n[include]\nfiles=supervisord.conf\n")
	supervisord := p.launch("", "supervisord", "-c", "main.conf")
	p.waitWorkers(1)
	first := p.workers()[0]["pid"]
	p.ok("stop-workers")
	eventually(t, "another has started", func() bool { w := p.workers(); return len(w) == 1 && w[0]["pid"] != first })

	p.seed("low", 1, 1)
	p.waitLines("started", 1)
	supervisord.signal(syscall.SIGTERM)
	eventually(t, "it is stopping", func() bool { return strings.Contains(supervisord.all(), "waiting for msgctl to die") })
	p.write("go", "")
	contains(t, supervisord.wait(0).all(), "stopped: msgctl (exit status 0)")
	equal(t, "rows", p.queues(), "")
}

func TestSystemdAcceptsTheUnit(t *testing.T) {
	t.Parallel()
	p, unit := deployed(t, "msgctl@.service")
	p.write("msgctl@shop.service", unit)
	equal(t, "complaints", p.launch("", "systemd-analyze", "verify", "./msgctl@shop.service").wait(0).all(), "")
	p.setenv("TRANSPORTS", "high medium low")
	w := p.launch("", "sh", "-c", "exec "+regexp.MustCompile(`ExecStart=(.*)`).FindStringSubmatch(unit)[1])
	p.waitWorkers(1)
	w.stop()
}

var cronJob = regexp.MustCompile(`(?m)^[^#](?:\S* ){6}(.*)$`)

func TestCronReportsFailuresButNoDelay(t *testing.T) {
	t.Parallel()
	p, table := deployed(t, "msgctl.cron")
	p.write(".env", "APP_ENV=dev\n")
	p.write(".env.prod.local", "")
	alarm := cronJob.FindStringSubmatch(table)[1]
	p.ok("send", "{}", "--env=prod", "--type=a.b", "--transport=medium", "--delay=1h")
	p.exec("UPDATE messenger_messages SET created_at = created_at - interval '1 day'")
	p.launch("", "sh", "-c", alarm).wait(0)
	p.seed("failed", 1, 20)
	contains(t, p.launch("", "sh", "-c", alarm).wait(2).all(), `"failed"`, "20")
}

func TestCronIsSilentUntilSomethingIsLate(t *testing.T) {
	t.Parallel()
	p, table := deployed(t, "msgctl.cron")
	jobs := cronJob.FindAllStringSubmatch(table, -1)
	equal(t, "jobs", len(jobs), 3)
	for _, job := range jobs {
		equal(t, "output of "+job[1], p.launch("", "sh", "-c", job[1]).wait(0).all(), "")
	}
	p.seed("high", 1, 1)
	p.age("high", "1 hour")
	for i, status := range []int{2, 2, 0} {
		equal(t, "prints", p.launch("", "sh", "-c", jobs[i][1]).wait(status).all() != "", status != 0)
	}
	contains(t, strings.Join(p.lines("msgctl.prom"), "\n"), `msgctl_transport_alarm{role="queue",transport="high"} 1`, "msgctl_load 100")
}

func TestKubernetesManifestAndPrometheusAgreeWithTheWorker(t *testing.T) {
	t.Parallel()
	p, manifest := deployed(t, "kubernetes.yaml")
	p.seed("high", 1, 2)
	p.seed("low", 1, 3)
	equal(t, "KEDA's load", p.number(manifest[strings.Index(manifest, "SELECT"):]), 203)
	backlog := p.ok("stats", "--format=prometheus").stdout.String()
	contains(t, backlog, "msgctl_load 203")

	port, err := testenv.FreePort()
	must(t, err)
	address, proxy := fmt.Sprint("127.0.0.1:", port), p.behindProxy(server.Port)
	command := regexp.MustCompile(`command: \[msgctl, (.*)\]`).FindStringSubmatch(manifest)[1]
	p.write("go", "")
	w := p.start(strings.Split(strings.NewReplacer("'", "", ":9464", address).Replace(command), ", ")...)
	answers := func(path string, want int, text string) (body string) {
		eventually(t, fmt.Sprint(path, " gives ", want, text), func() bool {
			var status int
			status, body = get("http://" + address + path)
			return status == want && strings.Contains(body, text)
		})
		return body
	}
	answers("/readyz", 200, "ok")
	answers("/metrics", 200, `msgctl_outcomes_total{outcome="handled",transport="high"} 2`)
	own := answers("/metrics", 200, `msgctl_outcomes_total{outcome="handled",transport="low"} 3`)
	contains(t, own, `msgctl_handling_seconds_count{transport="high"} 2`, `msgctl_waiting_seconds_count{transport="high"} 2`)
	contains(t, p.start("consume", "low", "--listen", address).wait(1).all(), "a free address")
	proxy.SetRefusing(true)
	answers("/readyz", 503, "waiting for the transport")
	answers("/healthz", 200, "ok")
	proxy.SetRefusing(false)
	answers("/readyz", 200, "ok")
	equal(t, "second line of the log", parseLines(t, splitLines(w.stop().stderr.String()))[1]["msg"], any("consuming"))

	for _, metrics := range []string{backlog, own} {
		p.launch(metrics, "promtool", "check", "metrics").wait(0)
	}
	rules, err := os.ReadFile("../examples/deploy/alerts.yml")
	must(t, err)
	p.write("alerts.yml", string(rules))
	contains(t, p.launch("", "promtool", "check", "rules", "alerts.yml").wait(0).all(), "8 rules found")
	for _, name := range regexp.MustCompile(`msgctl_\w+`).FindAllString(string(rules), -1) {
		contains(t, backlog+own, "# TYPE "+name+" ")
	}
}
