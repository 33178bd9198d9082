package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

// on gives the project another version of Symfony.
func (p *project) on(stack testenv.Stack) *project {
	p.t.Helper()
	version, err := stack.Version()
	must(p.t, err)
	p.t.Log("Symfony", version)
	p.stack = stack
	p.setenv("PATH", stack.Bin()+":"+os.Getenv("PATH"))
	return p
}

// eachSymfony runs a test on every version of Symfony.
func eachSymfony(t *testing.T, test func(*testing.T, testenv.Stack)) {
	t.Parallel()
	for _, stack := range testenv.SymfonyStacks() {
		t.Run(string(stack), func(t *testing.T) {
			t.Parallel()
			test(t, stack)
		})
	}
}

// eachPostgres runs a test on the newest and the oldest version of PostgreSQL that are tested.
func eachPostgres(t *testing.T, test func(*testing.T, *testenv.Postgres)) {
	t.Parallel()
	for stack, pg := range map[testenv.Stack]*testenv.Postgres{testenv.PostgreSQL: server, testenv.PostgreSQL15: oldServer} {
		t.Run(string(stack), func(t *testing.T) {
			t.Parallel()
			test(t, pg)
		})
	}
}

// eachSymfonyAndEnv runs a test on every version of Symfony, in dev and in prod.
func eachSymfonyAndEnv(t *testing.T, test func(t *testing.T, stack testenv.Stack, env string)) {
	eachSymfony(t, func(t *testing.T, stack testenv.Stack) {
		for _, env := range []string{"dev", "prod"} {
			t.Run(env, func(t *testing.T) {
				t.Parallel()
				test(t, stack, env)
			})
		}
	})
}

// eachSymfonyAndSerializer runs a test on every version of Symfony, with the flag of peer.php for each serializer.
func eachSymfonyAndSerializer(t *testing.T, test func(t *testing.T, stack testenv.Stack, serializer string)) {
	eachSymfony(t, func(t *testing.T, stack testenv.Stack) {
		for _, name := range []string{"php", "json"} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t, stack, "--serializer="+name)
			})
		}
	})
}

// lockVersions writes the composer.lock that an application on the project's stack would have.
func (p *project) lockVersions() {
	p.t.Helper()
	version, err := p.stack.Version()
	must(p.t, err)
	version, _, _ = strings.Cut(version, "+")
	dbal := p.php(`echo method_exists(Doctrine\DBAL\Connection::class, 'getSchemaManager') ? '3.6.0' : '4.0.0';`)
	p.write("composer.lock", fmt.Sprintf(`{"packages": [{"name": "symfony/messenger", "version": "v%s"}, {"name": "symfony/dotenv", "version": "v%[1]s"},
		{"name": "doctrine/dbal", "version": %q}]}`, version, dbal))
}
