package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

func TestDotenvIsReadAsSymfonyReadsIt(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := emptyProject(t).on(stack)
		p.lockVersions()
		values := []string{
			`60#x`, `30 #x`, `#x`, `'$B "q"'`, `"a\"b\\c\nd"`, `$B`, `${B}x`, `${NOPE:-z}`, `${SET:=y}$SET`, `$`, `a$`, `\$B`, `\\$B`, `$B}`,
			`'a'"$B"c`, "\"two\nlines\"", `a\"b`, `"a # b" # c`, `é`, `$REAL`, `a=b&c=d`, `"${B} ${NOPE}"`, `\$(id)`, `x$NOPE`, `'a\\b\c'`,
			// These depend on whether values are resolved as they are read, or after the last file.
			`$LOCAL`, `${CHANGED}`, `$BELOW`, `$CHAIN`, `${LOCAL:-fallback}`, `$GROWN`, `$OWN`, `$LITERAL`, `$SLASHES`, `$TWICE`, `$STAGE`,
		}
		env, yaml := "B=bee\nREAL=file\nCHANGED=early\nCHAIN=<$CHANGED>\nGROWN=one\nOWN=${OWN:-own}\nLITERAL='$B'\nSLASHES='a\\\\b'\nTWICE=a\nTWICE=${TWICE}b\n", "transports:\n"
		for i, value := range values {
			env += fmt.Sprintf("export V%d=%s\n", i, value)
			yaml += fmt.Sprintf("  t%d: {dsn: 'doctrine://default', options: {queue_name: '<%%env(V%[1]d)%%>'}}\n", i)
		}
		p.write(".env", env+"BELOW=below\nWHERE=staging\nAPP_ENV=$WHERE\n")
		p.write(".env.local", "LOCAL=local\nCHANGED=late\nGROWN=${GROWN}two\n")
		p.write(".env.staging", "STAGE=on\nGROWN=${GROWN}three\n")
		p.write("msgctl.yaml", yaml)
		p.setenv("REAL", "real")
		var theirs map[string]any
		must(t, json.Unmarshal([]byte(p.launch("", "php", "-r", `require 'Symfony/Component/Dotenv/autoload.php';
			(new Symfony\Component\Dotenv\Dotenv())->loadEnv('.env'); echo json_encode($_ENV);`).wait(0).stdout.String()), &theirs))
		var ours struct{ Transports []struct{ Queue string } }
		must(t, json.Unmarshal([]byte(p.ok("config", "--format=json").stdout.String()), &ours))
		for i, value := range values {
			if got, want := ours.Transports[i].Queue, fmt.Sprintf("<%s>", theirs[fmt.Sprint("V", i)]); got != want {
				t.Errorf("%s: got %s, want %s", value, got, want)
			}
		}
	})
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
	contains(t, p.ok("stats").all(), `environment "prod"`, "medium", `"stream" transport is of a kind that msgctl cannot count`)
	contains(t, p.start("stats", "stream").wait(1).all(), "does not support kafka")
}
