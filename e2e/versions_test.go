package e2e

import (
	"os"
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
