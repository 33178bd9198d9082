package e2e

import (
	"io"
	"net/http"
	"os"
	"os/user"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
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
	content = strings.NewReplacer("/srv/app", p.dir, "/usr/bin/msgctl", tools.Msgctl, "www-data", me.Username).Replace(string(data))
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

func TestWorkerUnderSupervisordIsReplacedAndStopsCleanly(t *testing.T) {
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
	contains(t, unit, "OOMPolicy=continue")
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
	equal(t, "jobs", len(jobs), 2)
	for _, job := range jobs {
		equal(t, "output of "+job[1], p.launch("", "sh", "-c", job[1]).wait(0).all(), "")
	}
	p.seed("high", 1, 1)
	p.age("high", "1 hour")
	for _, job := range jobs {
		contains(t, p.launch("", "sh", "-c", job[1]).wait(2).all(), `"high"`)
	}
}

func TestKubernetesManifestAndPrometheusAgreeWithTheWorker(t *testing.T) {
	t.Parallel()
	p, manifest := deployed(t, "kubernetes.yaml")
	p.seed("high", 1, 2)
	p.seed("low", 1, 3)
	p.edit("msgctl.yaml", "weight: 10}", "weight: 10, max_wait: 1h}")
	commands := regexp.MustCompile(`command: \[msgctl, (.*)\]`).FindAllStringSubmatch(manifest, -1)
	address, statsAddress := freeAddress(t), freeAddress(t)
	local := strings.NewReplacer("'", "", ":9464", address, "msgctl-stats.default:9465", statsAddress, ":9465", statsAddress)
	p.start(strings.Split(local.Replace(commands[1][1]), ", ")...)
	trigger := regexp.MustCompile(`url: http://(\S+).*\n *valueLocation: (\w+)`).FindStringSubmatch(manifest)
	awaitAnswer(t, local.Replace(trigger[1]), 200, `"`+trigger[2]+`":203`)
	backlog := awaitAnswer(t, statsAddress+"/metrics", 200, "msgctl_load 203")

	proxy := p.behindProxy(server.Port)
	p.write("go", "")
	w := p.start(strings.Split(local.Replace(commands[0][1]), ", ")...)
	answers := func(path string, want int, text string) string { return awaitAnswer(t, address+path, want, text) }
	answers("/readyz", 200, "ok")
	answers("/metrics", 200, `msgctl_outcomes_total{outcome="handled",pool="all",transport="high"} 2`)
	own := answers("/metrics", 200, `msgctl_outcomes_total{outcome="handled",pool="all",transport="low"} 3`)
	contains(t, own, `msgctl_handling_seconds_count{pool="all",transport="high"} 2`, `msgctl_waiting_seconds_count{pool="all",transport="high"} 2`)
	contains(t, p.start("consume", "low", "--listen", address).wait(1).all(), "a free address")
	proxy.SetRefusing(true)
	answers("/readyz", 503, "waiting for the transport")
	answers("/healthz", 200, "ok")
	proxy.SetRefusing(false)
	answers("/readyz", 200, "ok")
	equal(t, "the log is JSON, and tells of the start", slices.ContainsFunc(parseLines(t, splitLines(w.stop().stderr.String())),
		func(line object) bool { return line["msg"] == "consuming" }), true)

	for _, metrics := range []string{backlog, own} {
		p.launch(metrics, "promtool", "check", "metrics").wait(0)
	}
	rules, err := os.ReadFile("../examples/deploy/alerts.yml")
	must(t, err)
	p.write("alerts.yml", string(rules))
	contains(t, p.launch("", "promtool", "check", "rules", "alerts.yml").wait(0).all(), "11 rules found")
	for _, name := range regexp.MustCompile(`msgctl_\w+`).FindAllString(string(rules), -1) {
		contains(t, backlog+own, "# TYPE "+name+" ")
	}
}
