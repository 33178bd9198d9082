package process

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"msgctl/internal/config"
)

// plainProgram matches a command line that starts with a program's plain name.
var plainProgram = regexp.MustCompile(`^\s*([\w./-]+)(?:\s*$|\s+[^\s(])`)

// onlyVariables matches a command line of nothing but variables and comments.
var onlyVariables = regexp.MustCompile(`^\s*(?:exec\b)?((?:\s|\$\w+|\$\{\w+\})*)(?:#.*\s*)*$`)

// checkCommand finds a syntax error or a missing program before any message is claimed.
func (l *Launcher) checkCommand() error {
	line := l.settings.Text
	if line == "" {
		return l.checkProgram(l.settings.Args[0])
	}
	// The shell would report success, and every message would be deleted.
	if m := onlyVariables.FindStringSubmatch(line); m != nil && strings.TrimSpace(os.ExpandEnv(m[1])) == "" {
		return l.CannotStart("it is empty once its variables are filled in")
	}
	if out, err := exec.Command(config.Shell, "-n", "-c", line).CombinedOutput(); err != nil {
		return l.CannotStart("%s (%v)", strings.TrimSpace(string(out)), err)
	}
	if m := plainProgram.FindStringSubmatch(line); m != nil && !isKnownToShell(m[1]) {
		return l.checkProgram(m[1])
	}
	return nil
}

// isKnownToShell also finds the shell's own keywords and builtins.
func isKnownToShell(name string) bool {
	return !strings.Contains(name, "/") && exec.Command(config.Shell, "-c", `command -v "$1"`, config.Shell, name).Run() == nil
}

func (l *Launcher) checkProgram(program string) error {
	path := program
	if strings.Contains(path, "/") && !filepath.IsAbs(path) && l.settings.Dir != "" {
		path = filepath.Join(l.settings.Dir, path)
	}
	if _, err := exec.LookPath(path); err != nil {
		return l.CannotStart("%q is not found, or not executable", program)
	}
	return nil
}
