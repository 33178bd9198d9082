package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"math/rand/v2"
)

// underCap runs a line of the shell with 1 GB of memory for each process.
func (p *project) underCap(line string) *process {
	return p.launch("", "sh", "-c", `ulimit -d 1000000; msgctl() { "$0" "$@"; }; `+line, tools.Fast)
}

func TestEndlessInputIsRefusedUnderAMemoryCap(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	const endless = `tr '\0' x < /dev/zero`
	for line, limit := range map[string]string{
		"yes {} | msgctl send --type=a.b --transport=async":                                                         "256 MiB",
		`(printf '{"a":"'; ` + endless + ` | head -c 70M) | msgctl send --type=a.b --transport=async`:               "64 MiB",
		endless + " | msgctl import --force":                                                                        "64 MiB",
		`yes '\u20ac' | tr -d '\n' | head -c 300M | msgctl import --force`:                                          "64 MiB",
		`(printf '{"a":['; yes 0, | tr -d '\n' | head -c 60M; echo '0]}') | msgctl send --type=A --transport=async`: "4000000 values",
		"yes '# more' | msgctl stats --config /dev/stdin":                                                           "4 MiB",
		"(echo transports:; seq -f ' t%.0f: x' 250000) | msgctl stats --config /dev/stdin":                          "200000 values",
		"(echo transports:; seq -f ' t%.0f: sync://' 50000) | msgctl stats --config /dev/stdin":                     "5000 transports",
	} {
		contains(t, p.underCap(line).wait(1).all(), limit)
	}
	equal(t, "rows", p.queues(), "")
}

func TestEndlessRepliesOfManySlotsAreRefusedUnderAMemoryCap(t *testing.T) {
	t.Parallel()
	p, slots := newProject(t, "transports: {async: {dsn: 'doctrine://default', retry_strategy: {max_retries: 0}}}"), scaled(4, 16)
	p.seed("default", 1, slots)
	p.underCap(fmt.Sprintf(`msgctl consume async --until-empty --concurrency=%d --worker 'read -r line && cat /dev/zero >&3'`, slots)).wait(0)
	equal(t, "failures that name the limit", p.count("headers LIKE '%256 MiB%'"), slots)
}

func TestSendOfManyShortLinesIsOneTransactionInLittleMemory(t *testing.T) {
	t.Parallel()
	p, n := newProject(t, ""), scaled(120_000, 2_000_000)
	input := strings.Repeat("{}\n", n)
	contains(t, p.launch(input+"{", tools.Fast, "send", "--type=a.b", "--transport=async").wait(1).all(), fmt.Sprint("line ", n+1))
	send := p.launch(input, tools.Fast, "send", "--type=a.b", "--transport=async")
	peak := send.peakMegabytes()
	ids := splitLines(send.wait(0).stdout.String())
	equal(t, fmt.Sprint(peak, " MB is under 100"), peak < 100, true)
	equal(t, "different ids", distinct(ids), n)
	equal(t, "rows and transactions", column[int](p, "SELECT unnest(ARRAY[count(*), count(DISTINCT xmin::text)]) FROM messenger_messages"), []int{n, 1})
	equal(t, "rows with the last id", p.count("headers LIKE '%"+ids[n-1]+"%'"), 1)
}

// tableCounter returns a statistic of the queue table, once every other session has reported its share.
func (p *project) tableCounter(expression string) int {
	p.db.Reset()
	eventually(p.t, "the sessions have ended", func() bool {
		return p.number("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'") == 1
	})
	return p.number("SELECT " + expression + " FROM pg_stat_user_tables WHERE relname = 'messenger_messages'")
}

func TestListingReadsNoOtherQueuesBacklog(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.exec("ALTER TABLE messenger_messages SET (autovacuum_enabled = off)")
	p.seed("failed", 1, 10)
	p.exec("ANALYZE messenger_messages")
	p.seed("async", 1, 20_000)
	p.seed("failed", 11, 20)
	const read = "seq_tup_read + idx_tup_fetch"
	before := p.tableCounter(read)
	equal(t, "listed", len(p.ok("failed:show", "--format=json").records()), 20)
	equal(t, "shown", len(p.ok("show", "async", "500", "--format=json").records()), 1)
	p.ok("failed:remove", "--all", "--force")
	rows := p.tableCounter(read) - before
	equal(t, fmt.Sprint(rows, " rows that were read are few"), rows < 1000, true)
	equal(t, "rows", p.queues(), "async=20000")
}

func TestRemovalOfAllLeavesWhatIsClaimedAndWhatIsNotItsOwn(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 3000)
	p.seed("other", 1, 3)
	p.seed("async", 1, 3000)
	p.exec("UPDATE messenger_messages SET delivered_at = " + utcNow + " WHERE id IN (1, 4000)")
	contains(t, p.start("remove", "async", "--all", "--force").wait(2).all(), "5998 messages were removed", "a worker holds it")
	equal(t, "rows", p.queues(), "async=2 other=3")
}

func TestHandlingFailuresTakesFewTransactions(t *testing.T) {
	t.Parallel()
	const n = 2000
	p := newProject(t, "")
	p.seed("async", 1, n)
	p.ok("consume", "async", "--until-empty", "-q", "--worker", p.phpWorker(`$reply['result'] = 'fail';`))
	p.exec(`CREATE TABLE writes (tx bigint); CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN INSERT INTO writes VALUES (txid_current()); RETURN NULL; END $$;
		CREATE TRIGGER note AFTER UPDATE OR DELETE ON messenger_messages EXECUTE FUNCTION note()`)
	p.ok("failed:retry", "--all", "--force", "--handle", "--worker", p.phpWorker(""))
	equal(t, "rows", p.queues(), "")
	transactions := p.number("SELECT count(DISTINCT tx) FROM writes")
	equal(t, fmt.Sprint(transactions, " transactions are few"), transactions < n/2, true)
}

func TestManyWaitingHandlersAreFedWithFewClaims(t *testing.T) {
	t.Parallel()
	const n = 2000
	p := newProject(t, "")
	p.seed("async", 1, n)
	p.exec(`CREATE TABLE claims (at timestamptz); CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN INSERT INTO claims VALUES (now()); RETURN NULL; END $$;
		CREATE TRIGGER note AFTER UPDATE ON messenger_messages EXECUTE FUNCTION note()`)
	endpoint := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		time.Sleep(30*time.Millisecond + rand.N(60*time.Millisecond))
	}))
	defer endpoint.Close()
	p.launch("", tools.Fast, "consume", "async", "--until-empty", "--concurrency=32", "--http", endpoint.URL).wait(0)
	claims := p.number("SELECT count(*) FROM claims")
	equal(t, "rows", p.queues(), "")
	equal(t, fmt.Sprint(claims, " claims are few"), claims < n/5, true)
}
