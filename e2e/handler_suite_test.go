package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"msgctl/internal/testenv"
)

// handlerKinds set a project up with a handler that acts on the payload's "do", notes each
// attempt, and keeps the payload's "text" if there is one. Each returns the flags of consume.
var handlerKinds = map[string]func(*testing.T) (*project, []string){
	"exec": func(t *testing.T) (*project, []string) {
		return newProject(t, fastRetries), []string{"--exec", `read -r payload; do=${payload#*:\"}; do=${do%%\"*}
			echo "$do $MESSAGE_ATTEMPT" >> attempts; case $do in
			keep) printf %s "$payload" | jq -j .text > kept;; retry) exit 1;; fail) exit 65;; unavailable) [ -e up ] || exit 69;;
			die) kill -9 $$;; absent) no-such-program;; hang) sleep 600 & echo $! >> children; wait;; esac`}
	},
	"worker": func(t *testing.T) (*project, []string) {
		p := newProject(t, fastRetries)
		return p, []string{"--worker", "exec " + p.phpWorker(`$do = $m['payload']['do']; note('attempts', "$do {$m['attempt']}");
			if ($do === 'die') exec('kill -9 '.getmypid());
			if ($do === 'absent') exit(127);
			if ($do === 'hang') exec('echo $$ >> children; exec sleep 600');
			if ($do === 'keep') file_put_contents('kept', $m['payload']['text']);
			elseif ($do !== 'unavailable' || !file_exists('up')) $reply['result'] = $do;`)}
	},
	"http": func(t *testing.T) (*project, []string) {
		p := newProject(t, fastRetries)
		return p, []string{"--http", p.serve(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodHead {
				return
			}
			var payload struct{ Do, Text string }
			_ = json.NewDecoder(r.Body).Decode(&payload)
			p.note("attempts", payload.Do+" "+r.Header.Get("Message-Attempt"))
			switch _, down := os.Stat(p.dir + "/up"); {
			case payload.Do == "die":
				panic(http.ErrAbortHandler)
			case payload.Do == "hang":
				<-r.Context().Done()
			case payload.Do == "keep":
				_ = os.WriteFile(p.dir+"/kept", []byte(payload.Text), 0o600)
			case payload.Do != "unavailable" || down != nil:
				w.WriteHeader(map[string]int{"ack": 204, "retry": 500, "fail": 422, "unavailable": 503}[payload.Do])
			}
		})}
	},
	"sql": func(t *testing.T) (*project, []string) {
		p := newProject(t, fastRetries)
		// The server's own user writes the notes, which outlast a rollback.
		must(t, os.Chmod(p.dir+"/..", 0o755))
		must(t, os.Chmod(p.dir, 0o777))
		p.exec(strings.ReplaceAll(`CREATE FUNCTION act(payload jsonb, attempt int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
			EXECUTE format('COPY (SELECT %L) TO PROGRAM %L', (payload->>'do') || ' ' || attempt, 'cat >> DIR/attempts');
			CASE payload->>'do'
			WHEN 'retry' THEN RAISE 'boom';
			WHEN 'fail' THEN RAISE 'never' USING ERRCODE = 'MC001';
			WHEN 'unavailable' THEN IF pg_stat_file('DIR/up', true) IS NULL THEN RAISE serialization_failure; END IF;
			WHEN 'die' THEN PERFORM pg_terminate_backend(pg_backend_pid());
			WHEN 'hang' THEN PERFORM pg_sleep(600);
			WHEN 'keep' THEN PERFORM lo_from_bytea(1, convert_to(payload->>'text', 'UTF8')); PERFORM lo_export(1, 'DIR/kept');
			ELSE END CASE; END $$`, "DIR", p.dir))
		return p, []string{"--sql", "SELECT act(@payload, @attempt)"}
	},
	"bridge": func(t *testing.T) (*project, []string) {
		p := newTrial(t, testenv.Symfony)
		p.addAsyncToTrial()
		return p, nil
	},
}

func (p *project) addAsyncToTrial() {
	p.write("config/packages/z.yaml", `framework: {messenger: {transports: {
  failed: {serializer: messenger.transport.symfony_serializer},
  async: {dsn: 'doctrine://default?queue_name=async', serializer: messenger.transport.symfony_serializer, retry_strategy: {max_retries: 2, delay: 0}}}}}`)
}

type handlerTest func(t *testing.T, p *project, consume func(...string) *process)

func eachHandlerKind(t *testing.T, test handlerTest) {
	eachKindOf(t, []string{"exec", "worker", "http", "sql", "bridge"}, test)
}

func eachKindOf(t *testing.T, kinds []string, test handlerTest) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			p, handler := handlerKinds[kind](t)
			test(t, p, func(flags ...string) *process {
				return p.start(slices.Concat([]string{"consume", "async"}, handler, flags)...)
			})
		})
	}
}

// serve starts an HTTP server, and returns its URL.
func (p *project) serve(handle http.HandlerFunc) string {
	s := httptest.NewServer(handle)
	p.t.Cleanup(s.Close)
	return s.URL
}

func (p *project) note(name, line string) {
	if file, err := os.OpenFile(p.dir+"/"+name, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600); err == nil {
		_, _ = fmt.Fprintln(file, line)
		_ = file.Close()
	}
}

const orderHeaders = `{"type":"App\\Trial\\Order"}`

func (p *project) order(actions ...string) {
	for _, action := range actions {
		p.insert("async", `{"do":"`+action+`"}`, orderHeaders)
	}
}

func (p *project) attempts() string { return strings.Join(sorted(p.lines("attempts")), ", ") }

func (p *project) distinctAttempts() string {
	return strings.Join(slices.Compact(sorted(p.lines("attempts"))), ", ")
}

// addInbox gives the transport async one.
func (p *project) addInbox() {
	if _, err := os.Stat(p.dir + "/msgctl.yaml"); err != nil {
		p.write("msgctl.yaml", "transports: {async: {inbox: true}}")
	} else {
		p.edit("msgctl.yaml", "=async\n", "=async\n    inbox: true\n")
	}
}

func TestVerdictsSettleTheMessage(t *testing.T) {
	eachHandlerKind(t, func(t *testing.T, p *project, consume func(...string) *process) {
		p.order("ack", "retry", "fail")
		consume("--until-empty").wait(0)
		equal(t, "attempts", p.attempts(), "ack 1, fail 1, retry 1, retry 2, retry 3")
		equal(t, "rows", p.queues(), "failed=2")
	})
}

func TestMessageThatKillsItsHandlerUsesUpItsRetries(t *testing.T) {
	eachHandlerKind(t, func(t *testing.T, p *project, consume func(...string) *process) {
		p.order("ack", "die", "ack")
		w := consume("--sleep=0.1")
		eventually(t, "only a failure is left", func() bool { p.makeDueUnlessClaimed(); return p.queues() == "failed=1" })
		w.stop()
		equal(t, "attempts", p.distinctAttempts(), "ack 1, die 1, die 2, die 3")
		if cause := p.failures()[0]["error"].(string); strings.Contains(cause, "signal: killed") {
			equal(t, "runs", len(p.lines("attempts")), 5)
		} else { // three breaks of its connection are free. net/http sends a request again if the connection had been used before
			equal(t, "runs beyond those", len(p.lines("attempts")) >= 5+3, true)
		}
	})
}

func (p *project) makeDueUnlessClaimed() {
	p.exec("UPDATE messenger_messages SET available_at = " + utcNow + " WHERE delivered_at IS NULL AND available_at > " + utcNow)
}

func TestUnavailableSpendsNoRetryAndLetsOthersFlow(t *testing.T) {
	eachHandlerKind(t, func(t *testing.T, p *project, consume func(...string) *process) {
		p.order("unavailable", "ack")
		w := consume()
		p.waitLines("attempts", 3)
		equal(t, "rows that kept their retries", p.count("headers NOT LIKE '%Redelivery%'"), 1)
		p.write("up", "")
		p.waitCount("true", 0)
		w.stop()
		equal(t, "attempts", p.distinctAttempts(), "ack 1, unavailable 1")
	})
}

func TestHandlerTimeoutIsARetry(t *testing.T) {
	eachHandlerKind(t, func(t *testing.T, p *project, consume func(...string) *process) {
		p.order("hang")
		w := consume("--handler-timeout=1s")
		p.waitCount("queue_name = 'failed'", 1)
		w.stop()
		contains(t, p.failures()[0]["error"].(string), "timeout")
		p.waitChildrenGone()
	})
}

func TestInterruptedHandlerKeepsItsRetries(t *testing.T) {
	eachHandlerKind(t, func(t *testing.T, p *project, consume func(...string) *process) {
		p.addInbox()
		p.order("hang")
		before := p.snapshot()

		w := consume()
		p.waitLines("attempts", 1)
		w.signal(syscall.SIGINT).waitLog("stopping")
		w.signal(syscall.SIGINT).wait(130)
		equal(t, "rows after two SIGINTs", p.snapshot(), before)

		w = consume("--stop-timeout=0.2")
		p.waitLines("attempts", 2)
		w.stop()
		equal(t, "rows after --stop-timeout", p.snapshot(), before)
		equal(t, "inbox entries", p.entries(), 0)
		p.waitChildrenGone()
	})
}

func TestInboxStopsARepeatAndKeepsNoEntryOfAFailure(t *testing.T) {
	eachHandlerKind(t, func(t *testing.T, p *project, consume func(...string) *process) {
		p.addInbox()
		for _, do := range []string{"ack", "fail", "ack", "fail", "ack"} {
			p.insert("async", `{"do":"`+do+`"}`, `{"type":"App\\Trial\\Order","message_id":"`+do+`"}`)
		}
		contains(t, consume("--until-empty", "--concurrency=2").wait(0).all(), "handled=1", "duplicates=2")
		equal(t, "attempts", p.attempts(), "ack 1, fail 1, fail 1")
		equal(t, "entries", column[string](p, "SELECT consumer || ' ' || message_id FROM messenger_inbox"), []string{"async ack"})
	})
}

func TestPayloadStaysData(t *testing.T) {
	eachHandlerKind(t, func(t *testing.T, p *project, consume func(...string) *process) {
		for _, text := range []string{"'); DROP TABLE messenger_messages; -- \"$1\" @payload $(id) `id` \\ %s\r\nX: y\n", "a\x00b"} {
			payload, _ := json.Marshal(map[string]string{"do": "keep", "text": text})
			p.insert("async", string(payload), orderHeaders)
			consume("--until-empty").wait(0)
			if strings.HasSuffix(t.Name(), "/sql") && strings.Contains(text, "\x00") {
				contains(t, p.failures()[0]["error"].(string), "holds a NUL character")
				continue
			}
			kept, _ := os.ReadFile(p.dir + "/kept")
			equal(t, "text", string(kept), text)
			equal(t, "rows", p.queues(), "")
		}
	})
}
