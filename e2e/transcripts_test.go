package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"msgctl/internal/testenv/golden"
)

// scenes set up what a page takes for granted. Each runs before the first command of its page that starts with these words.
var scenes = map[string]map[string]func(*project){
	"deploy.md": {"msgctl stop-workers": func(p *project) {
		p.start("consume", "--all")
		p.waitWorkers(1)
	}},
	"outbox-and-inbox.md": {"php bin/console cache:clear": func(p *project) {
		p.edit("config/packages/messenger.yaml", "transports:\n", "transports:\n            "+dbOutbox+"\n")
	}},
	"priorities.md": {"msgctl show": func(p *project) {
		p.console("app:order", "ann@example.com", "4200")
		p.sendEmails("high", 500)
	}},
	"order-and-limits.md": {"msgctl show": func(p *project) {
		p.ok("setup-transports")
		for _, event := range []string{"OrderPlaced", "OrderPaid", "OrderShipped"} {
			p.ok("send", "--transport=orders", `--type=App\Message\`+event, `{"orderId":4711}`)
		}
		p.ok("consume", "orders", "--until-empty", `--exec=case $MESSAGE_TYPE in *Paid) exit 65; esac`)
	}},
	"monitor.md": {"msgctl stats": func(p *project) { p.sendEmails("high", 3) }},
	"incident.md": {"msgctl stats": func(p *project) {
		p.sendEmails("medium", 30)
		p.ok("consume", "medium", "--until-empty", "--worker", p.phpWorker(`$reply = ['result' => 'fail', 'error_class' => 'App\GatewayException',
			'error' => "Idle timeout reached for https://mail.example.com/send/$m[id]"] + $reply;`))
		p.ok("send", "--transport=medium", `--type=App\Message\SendEmail`, `{"to":"bob.example.com","subject":"Hello"}`)
		p.ok("consume", "medium", "--until-empty")
	}},
	"find-messages.md": {"msgctl find": func(p *project) {
		p.ok("setup-transports")
		p.console("app:order", "bob.example.com", "1500")
		p.ok("consume", "high", "medium", "low", "--until-empty")
	}, "msgctl show": func(p *project) {
		p.ok("send", "--transport=low", "--delay=2h", `--type=App\Message\SendEmail`, `{"to":"ann@example.com","subject":"A reminder"}`)
	}},
}

func (p *project) sendEmails(transport string, n int) {
	var payloads strings.Builder
	for i := range n {
		fmt.Fprintf(&payloads, `{"to":"customer%d@example.com","subject":"Our news"}`+"\n", i)
	}
	p.launch(payloads.String(), tools.Fast, "send", "--transport", transport, `--type=App\Message\SendEmail`).wait(0)
}

// changing matches what differs from one run to the next: times, spans of time and generated ids.
var changing = regexp.MustCompile(`\d{4}-\d\d-\d\d[ T][\d:.]+(Z|[+-][\d:]+)?|\b(\d+(\.\d+)?(ms|s|m))+\b|\b[0-9a-f-]{32,36}\b`)

func steady(output string) string {
	return strings.Join(strings.Fields(changing.ReplaceAllString(output, "*")), " ")
}

// transcribe runs a command of a page, and returns its output as it would be on the reader's machine.
func (p *project) transcribe(command string) string {
	p.ageCache()
	proc := p.launch("", "sh", "-c", "exec 2>&1; "+command)
	<-proc.exited
	if status := proc.cmd.ProcessState.ExitCode(); status != 0 && status != 2 {
		p.t.Fatalf("%s exits with %d:\n%s", command, status, proc.all())
	}
	host, _ := os.Hostname()
	out := strings.NewReplacer(p.dir, "/srv/shop", p.database, "shop", host+":", "web1:").Replace(proc.all())
	return regexp.MustCompile(`web1:\d+`).ReplaceAllString(regexp.MustCompile(`127\.0\.0\.1:\d+`).ReplaceAllString(out, "127.0.0.1:5432"), "web1:4242")
}

// followPage does what a page says in the example shop, and returns the page with the output that it got.
func followPage(t *testing.T, name, text string) string {
	p := emptyProject(t).withPrograms().withOpcache()
	p.copyShop()
	p.exec(strings.Join(p.lines("schema.sql"), "\n"))
	if name != "getting-started.md" {
		p.ok("setup-bridge")
		p.ok("setup-transports")
	}
	staged := map[string]bool{}
	return regexp.MustCompile("(?s)```(yaml|console)\n.*?```").ReplaceAllStringFunc(text, func(block string) string {
		language, body, _ := strings.Cut(strings.Trim(block, "`"), "\n")
		if language == "yaml" {
			if !strings.HasPrefix(body, "# In ") { // which is a part of one of the application's files
				p.write("msgctl.yaml", body)
			}
			return block
		}
		got := "```console\n"
		for _, step := range strings.Split("\n"+body, "\n$ ")[1:] {
			command, _, _ := strings.Cut(step, "\n")
			for words, scene := range scenes[name] {
				if strings.HasPrefix(command, words) && !staged[words] {
					staged[words] = true
					scene(p)
				}
			}
			got += "$ " + command + "\n" + p.transcribe(command)
		}
		got += "```"
		if steady(got) == steady(block) {
			return block
		} else if !golden.Updating() {
			t.Errorf("the page shows\n%s\nbut the commands print\n%s", block, got)
		}
		return got
	})
}

func TestTranscriptsInTheManualAreTrue(t *testing.T) {
	t.Parallel()
	followed := 0
	for _, page := range manualPages() {
		if len(codeBlocks(t, page, "console")) == 0 {
			continue
		}
		followed++
		t.Run(filepath.Base(page), func(t *testing.T) {
			t.Parallel()
			text, err := os.ReadFile(page)
			must(t, err)
			got := followPage(t, filepath.Base(page), string(text))
			if golden.Updating() {
				must(t, os.WriteFile(page, []byte(got), 0o644))
			}
		})
	}
	equal(t, "the tutorial and the guides were found", followed > len(scenes), true)
}
