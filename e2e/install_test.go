package e2e

import (
	"fmt"
	"path/filepath"
	"testing"

	"msgctl/bridge"
	"msgctl/internal/testenv"
)

// requireBundle installs the bundle with Composer from a git repository. Debian's packages stand in for Symfony's.
func (p *project) requireBundle() {
	p.t.Helper()
	repository := p.t.TempDir()
	source, _ := filepath.Abs("..")
	const commit = `cd "$1"; cp -r "$2/composer.json" "$2/bridge" .; git init -qb main; git add .; git -c user.name=test -c user.email=test@example.com commit -qm bundle`
	p.launch("", "sh", "-ec", commit, "sh", repository, source).wait(0)
	p.requireBundleFrom("vcs", repository, "dev-main")
}

func (p *project) requireBundleFrom(kind, repository, version string) {
	p.t.Helper()
	p.write("composer.json", `{"repositories": [{"type": "`+kind+`", "url": "`+repository+`"}, {"packagist.org": false}],
		"provide": {"symfony/console": "7.4", "symfony/framework-bundle": "7.4", "symfony/messenger": "7.4", "symfony/yaml": "7.4"}}`)
	p.setenv("COMPOSER_HOME", p.t.TempDir())
	p.setenv("COMPOSER_ALLOW_SUPERUSER", "1")
	p.launch("", "composer", "require", "--no-interaction", "--no-audit", "msgctl/bundle:"+version).wait(0)
	p.edit("autoload.php", "require_once is_file(", "require_once __DIR__.'/debian.php';\nrequire_once is_file(")
	p.edit("config/bundles.php", "return [", `return [Msgctl\MsgctlBundle::class => ['all' => true], `)
}

func TestComposerInstallsTheBundle(t *testing.T) {
	stacks := scaled([]testenv.Stack{testenv.Symfony}, []testenv.Stack{testenv.Symfony64, testenv.Symfony, testenv.Symfony81})
	eachStack(t, stacks, inEachEnv(func(t *testing.T, stack testenv.Stack, env string) {
		p := emptyProject(t).on(stack)
		p.copyShop()
		p.setenv("APP_ENV", env)
		p.launch("", server.Program("psql"), "-qf", "schema.sql", server.URL(p.database)).wait(0)
		p.requireBundle()
		p.edit("config/packages/messenger.yaml", "        routing:", "            "+dbOutbox+"\n        routing:")
		p.write("msgctl.yaml", "transports: {high: {outbox: db_outbox, inbox: true}}")
		p.ok("setup-transports")
		order := func() {
			p.console("lint:container")
			p.console("app:order", "ann@example.com", "4200")
			contains(t, p.ok("consume", "--all", "--until-empty").all(), "handled=4 forwarded=2 ")
		}
		order()
		equal(t, "findings", p.findings(0), "")

		p.ok("setup-bridge") // whose copy is then not used
		p.edit("config/msgctl/src/Version.php", "PROTOCOL = ", "PROTOCOL = 9")
		p.recompile()
		order()
	}))
}

func TestBundleOfAnotherVersionIsReportedAndOfAnotherProtocolRefused(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony)
	p.edit("config/msgctl/src/Version.php", bridge.Release, "99")
	p.dispatch("high:ok")
	contains(t, p.findings(2), "bridge:problem", "version 99")
	contains(t, p.drainBridged().all(), "handled=1 ")

	p.edit("config/msgctl/src/Version.php", fmt.Sprint("PROTOCOL = ", bridge.Protocol), "PROTOCOL = 99")
	p.recompile()
	p.dispatch("high:ok")
	contains(t, p.start("consume", "high", "--until-empty").wait(1).all(), "protocol 99", "run msgctl setup-bridge")
	contains(t, p.ok("setup-bridge").all(), "will compile it again")
	contains(t, p.drainBridged().all(), "handled=1 ")
}
