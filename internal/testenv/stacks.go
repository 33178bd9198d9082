package testenv

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Stack is one version of another program, as scripts/stacks.sh unpacks it.
type Stack string

// The stacks. A test runs on the first of each kind unless it asks for another.
const (
	Symfony      Stack = "symfony-7.4"
	Symfony54    Stack = "symfony-5.4"
	Symfony64    Stack = "symfony-6.4"
	Symfony81    Stack = "symfony-8.1"
	PostgreSQL   Stack = "postgresql-18"
	PostgreSQL15 Stack = "postgresql-15"
	RabbitMQ     Stack = "rabbitmq-4"
	Redis        Stack = "redis-8"
	Redis7       Stack = "redis-7" // from before WAITAOF
	Valkey       Stack = "valkey-9"
)

// SymfonyStacks lists every version of Symfony that is tested, oldest first.
func SymfonyStacks() []Stack { return []Stack{Symfony54, Symfony64, Symfony, Symfony81} }

func (s Stack) dir() string {
	return filepath.Join(cmp.Or(os.Getenv("MSGCTL_STACKS"), fmt.Sprint("/var/tmp/msgctl-stacks-", os.Geteuid())), string(s))
}

// Bin returns the directory of the stack's programs.
func (s Stack) Bin() string { return filepath.Join(s.dir(), "bin") }

// Program returns the path of one of them.
func (s Stack) Program(name string) string { return filepath.Join(s.Bin(), name) }

// Version returns the exact version that was unpacked, or an error if none was.
func (s Stack) Version() (string, error) {
	version, err := os.ReadFile(filepath.Join(s.dir(), "complete"))
	if err != nil {
		return "", fmt.Errorf("MISSING: %s is not in %s: run scripts/install.sh test", s, filepath.Dir(s.dir()))
	}
	return strings.TrimSpace(string(version)), nil
}

// Use puts the stack's programs first on the PATH of this process.
func (s Stack) Use() error {
	if _, err := s.Version(); err != nil {
		return err
	}
	return os.Setenv("PATH", s.Bin()+":"+os.Getenv("PATH"))
}
