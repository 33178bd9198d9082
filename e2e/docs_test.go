package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// codeBlocks returns those of one language in a Markdown file.
func codeBlocks(t *testing.T, file, language string) (blocks []string) {
	t.Helper()
	text, err := os.ReadFile(file)
	must(t, err)
	for _, m := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		blocks = append(blocks, m[1])
	}
	return blocks
}

func manualPages() []string {
	top, _ := filepath.Glob("../docs/*.md")
	below, _ := filepath.Glob("../docs/*/*.md")
	return append(top, below...)
}

func (p *project) withPrograms() *project {
	p.setenv("PATH", tools.Dir+":"+filepath.Dir(server.Program("psql"))+":"+p.stack.Bin()+":"+os.Getenv("PATH"))
	return p
}

func TestQuickStartRunsAsTheReadmeSays(t *testing.T) {
	t.Parallel()
	script := regexp.MustCompile(`(?m)^(go install|export DATABASE_URL).*`).ReplaceAllString(codeBlocks(t, "../README.md", "sh")[1], "")
	contains(t, emptyProject(t).withPrograms().launch("", "sh", "-ec", script).wait(0).stdout.String(), "\n{\"order\":1}\n")
}

// documented is the shop with all that the manual's commands refer to, and a copy of its rows in "fixture".
func documented(t *testing.T) *project {
	p := emptyProject(t).withPrograms()
	p.copyShop()
	p.setUp(`
routing: {'App\Message\Reindex': low}
pools: {main: {transports: [high]}, reports: {transports: [low]}}
transports:
  async: doctrine://default?queue_name=async
  orders: {dsn: 'doctrine://default?queue_name=orders', inbox: true}
  imports: {dsn: 'doctrine://default?queue_name=imports', key: tenant}
  outbox: {dsn: 'doctrine://default?queue_name=outbox', relay_to: low}`)
	p.ok("setup-bridge")
	p.write("src/Message/Reindex.php", `<?php namespace App\Message; #[\AllowDynamicProperties] final class Reindex {}`)
	p.write("src/Message/OrderPlaced.php", `<?php namespace App\Message; final class OrderPlaced { public int $orderId; }`)
	p.write("src/Handler/Reindexer.php", `<?php namespace App\Handler; #[\Symfony\Component\Messenger\Attribute\AsMessageHandler]
		final class Reindexer { public function __invoke(\App\Message\Reindex $message): void {} }`)
	p.write("products.jsonl", "{\"id\":1}\n{\"id\":2}\n")
	p.write("handle.sh", "#!/bin/sh\ncat\n")
	must(t, os.Chmod(p.dir+"/handle.sh", 0o755))
	for _, queue := range []string{"async", "low", "high"} {
		p.launch(`{"id":1,"orderId":4711,"email":"","tenant":"acme","status":"paid"} {"id":2}`, tools.Fast, "send", `--type=App\Message\Reindex`, "--transport="+queue).wait(0)
	}
	p.fail("async", "Idle timeout")
	p.phpWorker("")
	p.exec(`CREATE TABLE fixture AS TABLE messenger_messages; INSERT INTO messenger_inbox VALUES ('orders', 'order-42', '2100-01-01');
		UPDATE fixture SET body = regexp_replace(body, '\d{4}(-\d\d-\d\d )', '2020\1')`)
	p.setenv("MSGCTL_UNTIL_EMPTY", "true")
	return p
}

func TestCommandsInTheManualRun(t *testing.T) {
	t.Parallel()
	p := documented(t)
	ran, asks, unasked := map[string]bool{}, regexp.MustCompile(`^msgctl (edit|move|remove|failed:re)`), regexp.MustCompile(`--(force|dry-run)`)
	for _, page := range manualPages() {
		for _, line := range splitLines(strings.Join(codeBlocks(t, page, "sh"), "")) {
			line, _, _ = strings.Cut(line, "  #")
			if !strings.HasPrefix(line, "msgctl ") || ran[line] {
				continue
			}
			// The examples call their messages 42 and 43.
			queue := map[bool]string{true: "failed", false: "low"}[strings.Contains(line, "failed:")]
			p.exec(`DELETE FROM messenger_messages; DELETE FROM msgctl.pauses; INSERT INTO messenger_messages SELECT
				CASE queue_name WHEN '` + queue + `' THEN 42 + id % 2 ELSE -id END, body, headers, queue_name, created_at, available_at FROM fixture`)
			ran[line] = true
			t.Log(line)
			line = strings.NewReplacer("--watch", "--watch | head -n 3", "/srv/app/current", p.dir).Replace(line)
			p.write("line.sh", regexp.MustCompile(`127\.0\.0\.1:\d+`).ReplaceAllString(line, freeAddress(t)))
			if strings.HasPrefix(line, "msgctl run") || strings.HasPrefix(line, "msgctl stats --listen") { // which do not end
				proc := p.launch("", "sh", "-c", "exec "+p.lines("line.sh")[0])
				eventually(t, "it is up", func() bool { return regexp.MustCompile(`consuming|Serving`).MatchString(proc.all()) })
				proc.stop()
			} else if asks.MatchString(line) && !unasked.MatchString(line) {
				p.launch("y\n", "script", "-qec", "sh line.sh", "/dev/null").wait(0) // it asks
			} else {
				p.launch("", "sh", "line.sh").wait(0)
			}
		}
	}
	equal(t, "many were found", len(ran) > 45, true)
}

func TestSettingsAndSQLInTheManualWork(t *testing.T) {
	t.Parallel()
	p := emptyProject(t)
	p.setenv("BILLING_URL", server.URL(p.database))
	for _, name := range []string{"HOOK_SECRET", "NEW_SECRET", "OLD_SECRET"} {
		p.setenv(name, "whsec_bWFkZS11cA==")
	}
	for _, page := range manualPages() {
		for _, block := range codeBlocks(t, page, "yaml") {
			if !strings.HasPrefix(block, "# ") { // which names a file of the application, or a part of its own
				p.write("msgctl.yaml", block)
				p.ok("config")
			}
		}
	}

	p.setUp("transports: {orders: 'doctrine://default?queue_name=orders'}")
	p.exec(codeBlocks(t, "../docs/reference/operating.md", "sql")[0])
	p.makeDue()
	p.exec(codeBlocks(t, "../docs/guides/leave.md", "sql")[0])
	equal(t, "what mentions msgctl after leaving it", regexp.MustCompile(`.*(msgctl|inbox).*`).FindAllString(strings.Join(p.dump(), "\n"), -1), nil)
	equal(t, "rows", p.queues(), "orders=1")
}
