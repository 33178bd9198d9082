package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"msgctl/internal/testenv"
)

func TestMistakesGiveOneLineAndChangeNothing(t *testing.T) {
	t.Parallel()
	port, err := testenv.FreePort()
	must(t, err)
	consume := func(flags ...string) [][]string { return [][]string{append([]string{"consume", "async"}, flags...)} }
	reading := append(consume("--exec=true"), []string{"stats"}, []string{"failed:show"}, []string{"failed:retry", "--all", "--force"}, []string{"failed:remove", "--all", "--force"})
	every := append(reading[:len(reading):len(reading)], []string{"setup-transports"})
	replace := func(old, replacement string) func(string) string {
		return func(url string) string { return strings.Replace(url, old, replacement, 1) }
	}
	for name, c := range map[string]struct {
		url      func(string) string
		yaml     string
		commands [][]string
		want     []string
	}{
		"no URL":           {url: func(string) string { return "" }, commands: every, want: []string{"no database is configured", "set DATABASE_URL"}},
		"no server":        {url: func(string) string { return testenv.URL(port, "x") }, commands: every, want: []string{"connection refused", "check that it is running"}},
		"no database":      {url: replace("/db", "/nope"), commands: every, want: []string{"does not exist", "correct DATABASE_URL"}},
		"wrong password":   {url: replace(testenv.Password, testenv.Password+"x"), commands: every, want: []string{"password authentication failed", "check the user"}},
		"malformed URL":    {url: replace(testenv.Password, testenv.Password+"/#"), commands: every, want: []string{"not a database URL", "percent-encoded"}},
		"bad sslmode":      {url: func(url string) string { return url + "?sslmode=x" }, commands: every, want: []string{"sslmode", "correct the URL"}},
		"MySQL":            {url: replace("postgresql", "mysql"), commands: every, want: []string{"only on PostgreSQL"}},
		"missing table":    {yaml: strings.ReplaceAll(fastRetries, "?", "?table_name=nope&"), commands: reading, want: []string{`table "nope" is missing`, "run msgctl setup-transports"}},
		"no failure table": {yaml: strings.Replace(fastRetries, "queue_name=failed", "table_name=nope", 1), commands: consume("--exec=true"), want: []string{`table "nope" is missing`}},
		"misspelt key":     {yaml: strings.Replace(fastRetries, "max_retries", "max_retrys", 1), commands: every, want: []string{"msgctl.yaml:6: transports.async.retry_strategy.max_retrys", `did you mean "max_retries"?`}},
		"later setting":    {yaml: fastRetries + "    claim_check: {max_size: 1}\n", commands: [][]string{{"consume", "failed", "--exec=true"}}, want: []string{"claim_check", "needs the application's PHP"}},
		"unknown transport": {
			yaml: fastRetries, want: []string{`"asnyc" is not configured`, `did you mean "async"?`},
			commands: [][]string{{"consume", "asnyc", "--exec=true"}, {"stats", "asnyc"}, {"setup-transports", "asnyc"}, {"failed:retry", "--force", "--to=asnyc"}},
		},
		"no handler":        {commands: append(consume(), []string{"failed:retry", "--all", "--handle", "--force"}), want: []string{"has no handler", "pass --exec, --worker"}},
		"empty handler":     {commands: consume("--exec= "), want: []string{"--exec is empty"}},
		"unset variable":    {commands: append(consume("--until-empty", "--exec=$NOPE"), consume("--until-empty", "--exec=exec ${NOPE} # todo")...), want: []string{"cannot start", "is empty"}},
		"missing program":   {commands: append(consume("--exec=no-such-program x"), consume("--worker=./no-such-program")...), want: []string{"cannot start", "no-such-program", "correct the"}},
		"not executable":    {yaml: "handler: {exec: [./msgctl.yaml]}", commands: consume(), want: []string{"cannot start", "not executable"}},
		"syntax error":      {commands: consume("--exec=if true"), want: []string{"cannot start", "correct the exec command"}},
		"worker that exits": {commands: consume("-q", "--worker=exit 1"), want: []string{"cannot start", "before it read a record"}},
		"not a URL":         {commands: consume("--http=example.com/hook?token=" + testenv.Password), want: []string{"not an HTTP URL"}},
		"two statements":    {commands: consume("--sql=SELECT 1; SELECT 2"), want: []string{"refuses the statement"}},
		"ends ours":         {commands: append(consume("--sql=COMMIT"), consume("--sql=-- todo")...), want: []string{"give one SELECT"}},
		"unknown function":  {commands: consume("--sql=SELECT nope(@payload)"), want: []string{"nope(jsonb) does not exist"}},
		"unknown parameter": {commands: append(consume("--sql=SELECT @paylod"), consume("--sql=SELECT $1")...), want: []string{"@payload, @message_id"}},
		"no inbox table":    {yaml: strings.Replace(fastRetries, "=async\n", "=async\n    inbox: {table_name: nope}\n", 1), commands: append(consume("--exec=true"), []string{"inbox:show"}, []string{"inbox:prune"}), want: []string{`table "nope" is missing`}},
		"no inbox":          {commands: [][]string{{"inbox:show"}, {"inbox:prune"}}, want: []string{"inbox: true"}},
		"no routing":        {commands: [][]string{{"send", "{}", "--type=A"}}, want: []string{"no routing matches"}},
		"huge integer":      {commands: [][]string{{"send", `{"k":89014103211118510720}`, "--type=A", "--transport=async"}}, want: []string{"send it as a string"}},
		"not an object":     {commands: [][]string{{"send", "[1]", "--type=A", "--transport=async"}}, want: []string{"not a JSON object"}},
		"no terminal":       {commands: [][]string{{"failed:remove", "--all"}, {"failed:retry", "--all"}}, want: []string{"pass --force"}},
		"empty filter":      {commands: [][]string{{"failed:remove", "--all", "--force", "--class-filter="}}, want: []string{"--class-filter is empty"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, "")
			p.seed("async", 1, 2)
			p.seed("failed", 3, 4)
			before := p.snapshot()
			p.write("msgctl.yaml", c.yaml)
			if c.url != nil {
				p.setenv("DATABASE_URL", c.url(server.URL(p.database)))
			}
			for _, args := range c.commands {
				said := p.start(args...).wait(1).all()
				equal(t, "lines in "+said, len(splitLines(said)), 1)
				contains(t, said, c.want...)
				equal(t, "shows the password", strings.Contains(said, testenv.Password), false)
			}
			equal(t, "rows", p.snapshot(), before)
		})
	}
}

func TestPartitionedTableIsRefused(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.exec("CREATE TABLE child () INHERITS (messenger_messages)")
	contains(t, p.start("consume", "async", "--exec=true").wait(1).all(), "partitioned or inherited")
}

func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Setup: func(env *testscript.Env) error {
			name := freshName()
			env.Setenv("DATABASE_URL", server.URL(name))
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			env.Setenv("PATH", tools.Dir+":"+filepath.Dir(server.Program("psql"))+":"+env.Getenv("PATH"))
			return server.Exec("postgres", "CREATE DATABASE "+name)
		},
	})
}
