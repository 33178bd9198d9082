package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

func TestDotenvIsReadAsSymfonyReadsIt(t *testing.T) {
	t.Parallel()
	p := emptyProject(t)
	values := []string{
		`60#x`, `30 #x`, `#x`, `'$B "q"'`, `"a\"b\\c\nd"`, `$B`, `${B}x`, `${NOPE:-z}`, `${SET:=y}$SET`, `$`, `a$`, `\$B`, `\\$B`, `$B}`,
		`'a'"$B"c`, "\"two\nlines\"", `a\"b`, `"a # b" # c`, `é`, `$REAL`, `a=b&c=d`, `"${B} ${NOPE}"`, `\$(id)`, `x$NOPE`,
	}
	env, yaml := "B=bee\nREAL=file\n", "transports:\n"
	for i, value := range values {
		env += fmt.Sprintf("export V%d=%s\n", i, value)
		yaml += fmt.Sprintf("  t%d: {dsn: 'doctrine://default', options: {queue_name: '<%%env(V%[1]d)%%>'}}\n", i)
	}
	p.write(".env", env)
	p.write("msgctl.yaml", yaml)
	p.setenv("REAL", "real")
	var theirs map[string]any
	must(t, json.Unmarshal([]byte(p.launch("", "php", "-r", `require 'Symfony/Component/Dotenv/autoload.php';
		(new Symfony\Component\Dotenv\Dotenv())->load('.env'); echo json_encode($_ENV);`).wait(0).stdout.String()), &theirs))
	var ours struct{ Transports []struct{ Queue string } }
	must(t, json.Unmarshal([]byte(p.ok("config", "--format=json").stdout.String()), &ours))
	for i, value := range values {
		equal(t, value, ours.Transports[i].Queue, fmt.Sprintf("<%s>", theirs[fmt.Sprint("V", i)]))
	}
}

func TestConfigSaysWhereValuesCameFromAndMasksSecrets(t *testing.T) {
	t.Parallel()
	p := emptyProject(t)
	p.copyShop()
	p.write("msgctl.yaml", "transports: {rabbit: 'amqp://guest:"+testenv.Password+"@h', high: {handler: {exec: 'curl -u "+testenv.Password+"'}}}")
	text, asJSON := p.ok("config", "--timezone=Asia/Tokyo").all(), p.ok("config", "--format=json").all()
	contains(t, text, "environment:         prod", "Asia/Tokyo  # --timezone", "DATABASE_URL from the environment",
		"queue_name=high  # config/packages/messenger.yaml:5, MESSENGER_TRANSPORT_DSN from .env:4")
	contains(t, asJSON, `"failure_transport": "failed"`, `"kind": "amqp"`, `"queue": "high"`, `"table": "messenger_messages"`, `"max_retries": 3`)
	equal(t, "shows the password", strings.Contains(text+asJSON, testenv.Password), false)

	p.write("msgctl.yaml", "transports: {stream: 'kafka://127.0.0.1'}")
	p.ok("setup-transports", "high")
	contains(t, p.ok("stats").all(), "env=prod", "medium", `"stream" transport is of a kind that msgctl cannot count`)
	contains(t, p.start("stats", "stream").wait(1).all(), "does not support kafka")
}
