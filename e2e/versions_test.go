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

func eachStack(t *testing.T, stacks []testenv.Stack, test func(*testing.T, testenv.Stack)) {
	t.Parallel()
	for _, stack := range stacks {
		t.Run(string(stack), func(t *testing.T) {
			t.Parallel()
			test(t, stack)
		})
	}
}

// eachSymfony is for where versions could lose a message: parity, batches, deaths and the inbox's commits.
// It runs a test on the current versions of Symfony, and in make soak on every version.
func eachSymfony(t *testing.T, test func(*testing.T, testenv.Stack)) {
	eachStack(t, scaled(currentSymfonys, testenv.SymfonyStacks()), test)
}

// onSymfony runs a test on the usual version of Symfony, and in make soak on every version.
func onSymfony(t *testing.T, test func(*testing.T, testenv.Stack)) {
	eachStack(t, scaled([]testenv.Stack{testenv.Symfony}, testenv.SymfonyStacks()), test)
}

var currentSymfonys = []testenv.Stack{testenv.Symfony, testenv.Symfony81}

// onCurrentSymfony is onSymfony for what the older versions lack.
func onCurrentSymfony(t *testing.T, test func(*testing.T, testenv.Stack)) {
	eachStack(t, scaled([]testenv.Stack{testenv.Symfony}, currentSymfonys), test)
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

type envTest func(t *testing.T, stack testenv.Stack, env string)

// inEachEnv runs a test in prod and in dev. Outside make soak, it runs in dev only on the usual version of Symfony.
func inEachEnv(test envTest) func(*testing.T, testenv.Stack) {
	return func(t *testing.T, stack testenv.Stack) {
		envs := []string{"prod"}
		if scaled(stack == testenv.Symfony, true) {
			envs = append(envs, "dev")
		}
		for _, env := range envs {
			t.Run(env, func(t *testing.T) {
				t.Parallel()
				test(t, stack, env)
			})
		}
	}
}

func eachSymfonyAndEnv(t *testing.T, test envTest)  { eachSymfony(t, inEachEnv(test)) }
func onSymfonyInEachEnv(t *testing.T, test envTest) { onSymfony(t, inEachEnv(test)) }

// onSymfonyWithEachSerializer gives a test the flag of peer.php for each serializer.
func onSymfonyWithEachSerializer(t *testing.T, test func(t *testing.T, stack testenv.Stack, serializer string)) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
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
