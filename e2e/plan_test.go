package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

// planNode is a step of a plan that auto_explain has logged.
type planNode struct {
	Type     string     `json:"Node Type"`
	Table    string     `json:"Relation Name"`
	Index    string     `json:"Index Name"`
	Rows     float64    `json:"Actual Rows"`
	Filtered float64    `json:"Rows Removed by Filter"`
	Hit      float64    `json:"Shared Hit Blocks"`
	Read     float64    `json:"Shared Read Blocks"`
	Children []planNode `json:"Plans"`
}

// walksBacklog names a scan that passed far more rows or pages than a batch of ten has, or returns "".
func (n planNode) walksBacklog() string {
	if strings.HasSuffix(n.Type, "Scan") && n.Table == "messenger_messages" && len(n.Children) == 0 || n.Type == "Bitmap Index Scan" {
		if n.Rows+n.Filtered > 200 || n.Hit+n.Read > 80 {
			return fmt.Sprintf("%s %s: %v rows, %v pages", n.Type, n.Index, n.Rows+n.Filtered, n.Hit+n.Read)
		}
	}
	for _, child := range n.Children {
		if scan := child.walksBacklog(); scan != "" {
			return scan
		}
	}
	return ""
}

type loggedPlan struct {
	Query string `json:"Query Text"`
	Plan  planNode
}

func explainingServer(t *testing.T) *testenv.Postgres {
	pg, err := testenv.StartPostgres(testenv.PostgreSQL, "fsync=off", "autovacuum=off", "log_line_prefix=%d:%a ", "shared_preload_libraries=auto_explain", "auto_explain.log_min_duration=0",
		"auto_explain.log_format=json", "auto_explain.log_analyze=on", "auto_explain.log_buffers=on", "auto_explain.log_timing=off")
	must(t, err)
	t.Cleanup(pg.Close)
	return pg
}

// plans returns those of the statements on the queue table that an application has run.
func (p *project) plans(application string) (plans []loggedPlan) {
	log := p.pg.Log()
	for _, at := range regexp.MustCompile(`(?m)^`+p.database+`:`+application+` LOG: .* plan:$`).FindAllStringIndex(log, -1) {
		var plan loggedPlan
		if json.NewDecoder(strings.NewReader(log[at[1]:])).Decode(&plan) == nil && strings.Contains(plan.Query, "messenger_messages") {
			plans = append(plans, plan)
		}
	}
	return plans
}

func TestClaimsAndSettlesNeverScanTheBacklog(t *testing.T) {
	t.Parallel()
	const backlog = 30_000
	pg := explainingServer(t)
	fill := func(p *project) { p.seed("async", 1, backlog) }
	cases := map[string]func(*project){
		"never analyzed":      fill,
		"analyzed when empty": func(p *project) { p.exec("ANALYZE"); fill(p) },
		"analyzed with another queue": func(p *project) {
			p.seed("other", 1, 50)
			p.exec("ANALYZE")
			fill(p)
		},
		"vacuumed when drained": func(p *project) {
			fill(p)
			p.exec("DELETE FROM messenger_messages")
			p.exec("VACUUM (ANALYZE, TRUNCATE false)")
			fill(p)
		},
		"tuned, behind another queue": func(p *project) {
			p.seed("other", 1, backlog)
			p.age("other", "1 day")
			p.exec("VACUUM")
			fill(p)
			p.exec("ANALYZE")
		},
		"tuned, under an old snapshot": func(p *project) {
			p.seed("async", 1, 5*backlog)
			p.begin("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
			p.exec("DELETE FROM messenger_messages WHERE id <= $1", 4*backlog)
		},
	}
	for name, spoil := range cases {
		for _, version := range []string{"5.4", "7.4"} {
			if strings.HasPrefix(name, "tuned") && version == "7.4" { // it has the index that --tune adds
				continue
			}
			t.Run(name+" "+version, func(t *testing.T) {
				t.Parallel()
				p := projectOn(t, pg).setUp("{timezone: UTC, symfony_version: '" + version + "', transports: {async: 'doctrine://default?queue_name=async&use_notify=false'}}")
				p.bulk = true
				if strings.HasPrefix(name, "tuned") {
					p.ok("setup-transports", "--tune")
				}
				spoil(p)
				p.ok("consume", "--limit=200", "--fetch-size=10", "--worker", p.phpWorker(`$reply['result'] = [15 => 'retry', 35 => 'fail'][$n % 50] ?? 'ack'; $reply['delay_ms'] = 1e6;`))

				var scans []string
				claims := 0
				for _, plan := range p.plans("msgctl") {
					if strings.Contains(plan.Query, "SKIP LOCKED") {
						claims++
					}
					if scan := plan.Plan.walksBacklog(); scan != "" {
						scans = append(scans, scan+" in "+plan.Query)
					}
				}
				// Now and then a claim has to pass the dead rows, for any that have turned up among them.
				if allowed := map[bool]int{true: claims / 3}[strings.Contains(name, "snapshot")]; claims < 20 || len(scans) > allowed {
					t.Fatalf("%d claims, and %d scans: %.2000v", claims, len(scans), scans)
				}

				p.exec("SELECT FROM messenger_messages WHERE queue_name = 'async' ORDER BY available_at, id + 0 LIMIT 10")
				control := p.plans(".unknown.")
				equal(t, "a careless claim is noticed", control[len(control)-1].Plan.walksBacklog() != "", true)
			})
		}
	}
}

func TestIdleWorkerAsksOnceAPollForAllItsQueues(t *testing.T) {
	t.Parallel()
	p := projectOn(t, explainingServer(t)).setUp("")
	w := p.start("consume", "high", "medium", "low", "--sleep=0.02", "--exec=true")
	isPoll := func(plan loggedPlan) bool { return strings.Contains(plan.Query, "q(name, lease)") }
	var idle []loggedPlan
	eventually(t, "it has polled 30 times", func() bool {
		plans := p.plans("msgctl")
		idle = plans[max(0, slices.IndexFunc(plans, isPoll)):]
		return len(idle) >= 30 && isPoll(idle[0])
	})
	w.stop()
	equal(t, "queues in a poll", idle[0].Plan.Rows, 3.0)
	// The clock check may come as late as that.
	equal(t, "at most one other query", len(slices.DeleteFunc(idle, isPoll)) <= 1, true)
}
