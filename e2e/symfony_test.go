package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

func eachSerializer(t *testing.T, test func(t *testing.T, serializer string)) {
	t.Parallel()
	for _, name := range []string{"php", "json"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, "--serializer="+name)
		})
	}
}

// drainInSymfony returns what a Symfony worker's handler saw.
func (p *project) drainInSymfony(args ...string) []object {
	p.t.Helper()
	return p.symfony(append([]string{"consume", "--until-empty", "--sleep=0"}, args...)...).records()
}

func TestWeHandleWhatSymfonySends(t *testing.T) {
	onSymfonyWithEachSerializer(t, func(t *testing.T, stack testenv.Stack, serializer string) {
		p := emptyProject(t).on(stack)
		p.symfony("setup", "async") // so the table is Symfony's own
		p.ok("setup-transports")
		p.symfony("send", "async", serializer, "--class=email", "--id=id-{n}")
		p.symfony("send", "async", serializer, "--class=rich", "--start=2")

		got := p.ok("messenger:consume", "async", "--until-empty", "--exec", `cat; echo "$MESSAGE_TYPE $MESSAGE_TRANSPORT $MESSAGE_ATTEMPT $MESSAGE_ID" | tr '\\' / >> env`)
		payloads, env := got.records(), p.lines("env")
		equal(t, "subject", payloads[0]["subject"], any(`It's "shipped" \o/ 📦`))
		equal(t, "shared object", payloads[1]["shipping"].(object)["street"], any("1 rue de l'Église"))
		equal(t, "variables", env[0], "App/Message/SendEmail async 1 id-1")
		equal(t, "length of a derived id", len(strings.Fields(env[1])[3]), 32)
		equal(t, "rows", p.queues(), "")
		contains(t, got.stderr.String(), "env=dev", "host=127.0.0.1:", "database="+p.database)
	})
}

func TestSymfonyHandlesWhatWeRetry(t *testing.T) {
	onSymfonyWithEachSerializer(t, func(t *testing.T, stack testenv.Stack, serializer string) {
		p := newProject(t, "").on(stack)
		p.symfony("send", "async", serializer, "--class=rich")
		p.ok("consume", "async", "--limit=1", "--exec", "echo 'it’s broken' >&2; exit 3")
		equal(t, "delayed rows", p.count("available_at > "+utcNow+" - interval '30s' AND available_at > created_at AND delivered_at IS NULL"), 1)

		p.makeDue()
		seen := p.drainInSymfony("async", serializer)[0]
		equal(t, "retry count", seen["retry_count"], any(1.0))
		equal(t, "error", seen["error_message"], any("exit status 3: it’s broken"))
		equal(t, "code", seen["error_code"], any(3.0))
		equal(t, "shared object", seen["properties"].(object)["shipping"].(object)["city"], any("Lyon"))
		if delay := seen["delay_ms"].(float64); delay < 900 || delay > 1100 {
			t.Errorf("delay of %v ms, want 1000 give or take a tenth", delay)
		}
	})
}

func TestRetriesAreSharedWithSymfony(t *testing.T) {
	onSymfonyWithEachSerializer(t, func(t *testing.T, stack testenv.Stack, serializer string) {
		p := newProject(t, fastRetries).on(stack)
		p.symfony("send", "async", serializer)
		p.symfony("consume", "async", serializer, "--limit=1", "--handler=throw", "--retry-delay=0")
		p.ok("consume", "async", "--until-empty", "--exec", "echo $MESSAGE_ATTEMPT >> attempts; exit 1")
		equal(t, "attempts", p.lines("attempts"), []string{"2", "3"})
		equal(t, "rows", p.queues(), "failed=1")
	})
}

func TestSymfonyShowsAndRetriesOurFailures(t *testing.T) {
	onSymfonyWithEachSerializer(t, func(t *testing.T, stack testenv.Stack, serializer string) {
		p := newProject(t, fastRetries).on(stack)
		p.symfony("send", "async", serializer, "--class=rich")
		p.ok("consume", "async", "--until-empty", "--exec", "echo declined >&2; exit 1")
		id := p.failures()[0]["id"].(string)

		contains(t, p.symfony("failed-show", serializer).all(), `App\Message\ShipOrder`, "exit status 1: declined")
		contains(t, p.symfony("failed-show", id, serializer, "-vv").all(), `Msgctl\HandlerError`, "async", "Message failed at")
		contains(t, p.symfony("failed-retry", id, serializer, "--force").all(), `"transport":"async"`, `"city":"Lyon"`)
		equal(t, "rows", p.queues(), "")
	})
}

func TestWeShowAndRetrySymfonysFailures(t *testing.T) {
	onSymfonyWithEachSerializer(t, func(t *testing.T, stack testenv.Stack, serializer string) {
		p := newProject(t, fastRetries).on(stack)
		p.symfony("send", "async", serializer, "--class=rich", "--count=2")
		p.drainInSymfony("async", serializer, "--handler=throw", "--error=declined", "--retries=1", "--retry-delay=0")

		failures := p.failures()
		equal(t, "failures", len(failures), 2)
		for key, want := range (object{"type": `App\Message\ShipOrder`, "original_transport": "async", "error": "declined", "error_class": "RuntimeException"}) {
			equal(t, key, failures[0][key], want)
		}
		contains(t, p.ok("failed:show").all(), "There are 2 messages pending", `App\Message\ShipOrder`, "declined")

		p.ok("failed:retry", failures[0]["id"].(string), "--force", "--handle", "--exec", "echo $MESSAGE_TRANSPORT >> handled")
		equal(t, "handled here", p.lines("handled"), []string{"async"})

		p.ok("failed:retry", "--all", "--force")
		seen := p.drainInSymfony("async", serializer)
		equal(t, "requeued", len(seen), 1)
		equal(t, "retry count", seen[0]["retry_count"], any(0.0))
		equal(t, "still marked as failed", seen[0]["original_transport"], nil)
		equal(t, "rows", p.queues(), "")
	})
}

// Every row that Symfony 5.4, 6.4 and 7.2 wrote passes through two retries, the
// failure transport and a requeue, and PHP still decodes an equal message.
func TestFixturesSurviveRetryFailureAndRequeue(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries)
	testdata, err := filepath.Abs("../internal/envelope/testdata")
	must(t, err)
	files, _ := filepath.Glob(testdata + "/*.jsonl")
	want := map[string]object{}
	for _, file := range files {
		data, err := os.ReadFile(file)
		must(t, err)
		for _, row := range parseLines(t, splitLines(string(data))) {
			expect := row["expect"].(object)
			if expect["original_transport"] == nil {
				name := fmt.Sprint(len(want))
				want[name] = expect
				headers := `{"fixture":"` + name + `",` + strings.TrimPrefix(row["headers"].(string), "{")
				if row["headers"] == "[]" {
					headers = `{"fixture":"` + name + `"}`
				}
				p.insert("async", row["body"].(string), headers)
			}
		}
	}
	check := func(stage string) {
		rows := column[string](p, "SELECT json_build_object('body', body, 'headers', headers)::text FROM messenger_messages ORDER BY id")
		names := column[string](p, "SELECT headers::json->>'fixture' FROM messenger_messages ORDER BY id")
		decoded := p.launch(strings.Join(rows, "\n"), "php", tools.Peer, "decode", "--require="+testdata+"/classes.php").wait(0).records()
		equal(t, stage+": rows", len(decoded), len(want))
		for i, got := range decoded {
			equal(t, stage+": class", got["class"], want[names[i]]["class"])
			equal(t, stage+": properties", got["properties"], want[names[i]]["properties"])
		}
	}
	p.ok("consume", "async", "-q", "--until-empty", "--worker", p.phpWorker(`$reply['error'] = "attempt {$m['attempt']}"; $reply['result'] = 'retry';`))
	equal(t, "rows", p.queues(), fmt.Sprint("failed=", len(want)))
	check("failed")
	p.ok("failed:retry", "--all", "--force")
	equal(t, "rows left in failed", p.count("queue_name = 'failed'"), 0)
	check("requeued")
}

func TestMixedWorkersHandleEachMessageOnce(t *testing.T) {
	t.Parallel()
	total := scaled(3_000, 20_000)
	p := newProject(t, "")
	p.bulk = true
	p.symfony("send", "async", fmt.Sprint("--count=", total), "--batch=1000")
	// Ours wait until both Symfony workers are at work, so that all four share the queue.
	worker := p.phpWorker(`await('go'); note(getenv('LEDGER'), $n); if ($n % 10 === 0) usleep(1000);`)
	var workers []*process
	for _, ledger := range []string{"a", "b"} {
		workers = append(workers, p.start("consume", "async", "--until-empty", "--worker", "LEDGER="+ledger+" "+worker))
	}
	for range 2 {
		symfony := p.startSymfony("consume", "async", "--until-empty", "--sleep=0")
		eventually(t, "Symfony handles a message", func() bool { return symfony.stdout.String() != "" })
		workers = append(workers, symfony)
	}
	p.write("go", "")

	times := map[string]int{}
	for _, w := range workers {
		for _, seen := range w.wait(0).records() {
			times[fmt.Sprint(seen["properties"].(object)["n"])]++
		}
	}
	for _, ledger := range []string{"a", "b"} {
		if len(p.lines(ledger)) == 0 {
			t.Errorf("msgctl worker %s handled nothing", ledger)
		}
		for _, n := range p.lines(ledger) {
			times[n]++
		}
	}
	for n := 1; n <= total; n++ {
		equal(t, fmt.Sprint("times that message ", n, " was handled"), times[fmt.Sprint(n)], 1)
	}
	equal(t, "rows", p.queues(), "")
}

// A handler outlasts redeliver_timeout four times over, beside a Symfony worker.
func TestSlowHandlerKeepsItsClaim(t *testing.T) {
	t.Parallel()
	const dsn = "doctrine://default?queue_name=async&redeliver_timeout=2"
	p := newProject(t, "transports: {async: '"+dsn+"'}")
	p.symfony("send", "async")
	ours := p.start("consume", "async", "--limit=1", "--exec", gated)
	p.waitLines("started", 1)
	theirs := p.symfony("consume", "async="+dsn+"&use_notify=false", "--time-limit=8", "--sleep=0.1")
	p.write("go", "")

	contains(t, ours.wait(0).stderr.String(), "longer than redeliver_timeout", "handled=1")
	equal(t, "handled by Symfony", theirs.stdout.String(), "")
	equal(t, "rows", p.queues(), "")
}
