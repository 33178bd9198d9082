package e2e

import (
	"fmt"
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

// signedByPHP applies Symfony's two schemes with PHP's own functions, and returns the queue and scheme of each row
// whose signature matches. With a scheme as well as a secret, it signs every row first.
func (p *project) signedByPHP(secret string, scheme ...string) []string {
	p.t.Helper()
	return splitLines(p.php(`$db = (new Peer\App(Peer\DEFAULTS))->db();
		foreach ($db->fetchAllAssociative('SELECT * FROM messenger_messages ORDER BY id') as $row) {
			$headers = json_decode($row['headers'], true);
			$covered = array_filter($headers, fn ($name) => preg_match('/^(type$|Sign-Trust$|X-Message-Stamp-)/', $name), ARRAY_FILTER_USE_KEY);
			ksort($covered, SORT_STRING);
			$valid = ['body' => hash_hmac('sha256', $row['body'], $argv[1]),
				'v2' => 'v2:'.hash_hmac('sha256', serialize([$row['body'], $covered]), hash_hmac('sha256', 'v2:', $argv[1]))];
			if (isset($argv[2])) $db->update('messenger_messages', ['headers' => json_encode($headers + ['Body-Sign' => $valid[$argv[2]]])], ['id' => $row['id']]);
			elseif ($found = array_search($headers['Body-Sign'] ?? '', $valid, true)) echo "{$row['queue_name']} $found\n";
		}`, append([]string{secret}, scheme...)...))
}

const signing = `
serializer: {signing_secret: [new-hush, old-hush]}
failure_transport: failed
transports:
  events: {dsn: 'doctrine://default?queue_name=events', relay_to: async, sign: true}
  async: {dsn: 'doctrine://default?queue_name=async', retry_strategy: {max_retries: 1, delay: 0}, sign: true}
  plain: {dsn: 'doctrine://default?queue_name=plain', retry_strategy: {max_retries: 0}}
  failed: {dsn: 'doctrine://default?queue_name=failed', sign: true}`

func TestSignatureFollowsEveryStampChange(t *testing.T) {
	eachSerializer(t, func(t *testing.T, serializer string) {
		for _, scheme := range []string{"body", "v2"} {
			p := newProject(t, fastRetries)
			p.setenv("APP_SECRET", "hush")
			p.symfony("send", "async", serializer, "--class=rich")
			p.signedByPHP("hush", scheme)
			contains(t, p.ok("consume", "async", "--until-empty", "--exec=false").all(), "retried=2 failed=1")
			equal(t, "signed", p.signedByPHP("hush"), []string{"failed " + scheme})
			p.ok("failed:retry", "--all", "--force")
			equal(t, "signed", p.signedByPHP("hush"), []string{"async " + scheme})
		}
	})
}

func TestSigningTransportsRotateSecretsAndSignWhatTheySend(t *testing.T) {
	t.Parallel()
	p := newProject(t, signing)
	p.symfony("send", "events", "--delay=1")
	p.signedByPHP("old-hush", "v2")
	p.makeDue()
	said := p.ok("send", "{}", "--type=A", "--transport=events").all()
	said += p.ok("consume", "events", "--until-empty", "-v").all()
	equal(t, "relayed", p.signedByPHP("new-hush"), []string{"async v2", "async v2"})
	said += p.ok("consume", "async", "--until-empty", "--worker", p.phpWorker(`$reply['dispatch'] = [['type' => 'B', 'transport' => 'events']];`)).all()
	equal(t, "dispatched", p.signedByPHP("new-hush"), []string{"events v2", "events v2"})
	said += p.ok("config").all() + p.ok("config", "--format=json").all()
	equal(t, "shows a secret", strings.Contains(said, "hush"), false)
}

func TestForgedMessageIsKeptAndNeverSigned(t *testing.T) {
	t.Parallel()
	p := newProject(t, signing)
	for _, queue := range []string{"events", "async", "async", "async"} {
		p.ok("send", `{"n":1}`, "--type=app.ping", "--transport", queue)
	}
	p.exec(`UPDATE messenger_messages SET body = replace(body, '1', '2') WHERE id <= 2;
		UPDATE messenger_messages SET headers = replace(headers, 'app.ping', 'app.pong') WHERE id = 3;
		UPDATE messenger_messages SET headers = (headers::jsonb - 'Body-Sign')::text WHERE id = 4`)
	for range 2 {
		equal(t, "handled", p.ok("consume", "events", "async", "--until-empty", "--exec=cat").stdout.String(), "")
		equal(t, "rows", p.queues(), "failed.undecodable=4")
		contains(t, fmt.Sprint(p.failures()), "signature is not valid", "has none")
		p.start("failed:retry", "--all", "--force", "--to=async").wait(2)
		p.ok("failed:retry", "--all", "--force")
		equal(t, "signed by us", len(p.signedByPHP("new-hush")), 0)
	}
}

func TestUnsignedFailureGetsNoTrustFromASigningFailureTransport(t *testing.T) {
	t.Parallel()
	p := newProject(t, signing)
	p.seed("plain", 1, 2)
	p.exec(`UPDATE messenger_messages SET headers = '{"type":"A","Sign-Trust":"full"}' WHERE id = 2`)
	p.ok("consume", "plain", "--until-empty", "--exec=false")
	equal(t, "signed", p.signedByPHP("new-hush"), []string{"failed v2", "failed v2"})
	equal(t, "marked", p.count(`headers LIKE '%"Sign-Trust":"unverified"%'`), 2)
	contains(t, p.start("failed:retry", "--all", "--force", "--to=async").wait(2).all(), "full v2 signature")
	p.ok("failed:retry", "--all", "--force")
	equal(t, "rows", p.count("queue_name = 'plain' AND headers NOT LIKE '%Sign%'"), 2)
}

func TestSignedMessageWaitsForItsSecret(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.symfony("send", "async")
	p.signedByPHP("hush", "v2")
	equal(t, "handled", p.ok("consume", "async", "--until-empty", "--exec=cat").stdout.String(), "")
	contains(t, p.failures()[0]["error"].(string), "has no secret")
	p.ok("failed:retry", "--all", "--force")
	p.write("config/packages/framework.yaml", "framework: {secret: hush}")
	contains(t, p.ok("consume", "async", "--until-empty", "--exec=true").all(), "handled=1")
}

func TestBridgedRetryStaysSigned(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony)
	p.dispatch("high:fail", "json:fail json")
	p.signedByPHP("not-a-secret", "v2")
	contains(t, p.drainBridged().all(), "retried=4 failed=2")
	equal(t, "signed", p.signedByPHP("not-a-secret"), []string{"failed v2", "failed v2"})
}
