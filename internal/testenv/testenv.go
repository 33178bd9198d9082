// Package testenv starts throw-away servers for tests and benchmarks, on
// loopback ports. What is not installed is an error, never a reason to skip.
package testenv

import (
	_ "embed" // for peer.php
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"
)

//go:embed peer.php
var peerScript []byte

// Tools is the programs under test, in a temporary directory.
type Tools struct {
	Dir    string
	Msgctl string // the built binary
	Fast   string // the same without the race detector, for tests that move many messages
	Peer   string // peer.php, which drives real Symfony Messenger
	// PHPCache is a variable with which a stack's PHP compiles its libraries only once.
	PHPCache string
	// Opcache is one with which it has opcache as Debian sets it up, so that slots can be forked.
	Opcache string
}

// BuildTools builds msgctl with the given flags of go build, and puts PHP with Symfony on the PATH.
func BuildTools(buildFlags ...string) (*Tools, error) {
	dir, err := os.MkdirTemp("", "msgctl-tools-")
	if err != nil {
		return nil, err
	}
	tools := &Tools{Dir: dir, Msgctl: filepath.Join(dir, "msgctl"), Peer: filepath.Join(dir, "peer.php")}
	if err := os.WriteFile(tools.Peer, peerScript, 0o600); err != nil {
		return nil, err
	}
	tools.PHPCache, err = cacheLibraries(dir)
	if err != nil {
		return nil, err
	}
	tools.Opcache, err = phpSettings(filepath.Join(dir, "stock"), "zend_extension=opcache\n")
	if err != nil {
		return nil, err
	}
	if err := Symfony.Use(); err != nil {
		return nil, err
	}
	args := append(append([]string{"build", "-ldflags=-w"}, buildFlags...), "-o", tools.Msgctl, "msgctl")
	tools.Fast = tools.Msgctl
	if slices.Contains(buildFlags, "-race") {
		tools.Fast += "-fast"
		if err := run(exec.Command("go", "build", "-ldflags=-w", "-o", tools.Fast, "msgctl")); err != nil {
			return nil, err
		}
	}
	return tools, run(exec.Command("go", args...))
}

// cacheLibraries sets up opcache's file cache in dir. It leaves out the temporary directory, since tests edit their applications there.
func cacheLibraries(dir string) (variable string, err error) {
	cache, skipped := filepath.Join(dir, "opcache"), filepath.Join(dir, "opcache-skipped")
	settings := fmt.Sprintf(`zend_extension=opcache
opcache.enable_cli=1
opcache.file_cache_only=1
opcache.file_cache=%s
opcache.blacklist_filename=%s
`, cache, skipped)
	variable, err = phpSettings(dir, settings)
	return variable, errors.Join(err, os.Mkdir(cache, 0o700), os.WriteFile(skipped, []byte(os.TempDir()+"/\n"), 0o600))
}

// phpSettings returns the variable with which a stack's PHP reads these settings too.
func phpSettings(dir, settings string) (variable string, err error) {
	err = errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, "opcache.ini"), []byte(settings), 0o600))
	return "MSGCTL_PHP_INI_DIR=" + dir, err
}

// Close removes the programs.
func (t *Tools) Close() { _ = os.RemoveAll(t.Dir) }

func run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", cmd, err, out)
	}
	return nil
}

// FreePort returns a loopback port that nothing listens on. It is below the range
// that the kernel gives to clients, so that a server can stop and get it back.
func FreePort() (port int, err error) {
	for range 100 {
		var l net.Listener
		port = 10_000 + rand.IntN(20_000)
		l, err = net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		if err == nil {
			return port, l.Close()
		}
	}
	return 0, err
}

// daemon is a server process with a directory of its own. Servers refuse to run
// as root, so root runs them as the user nobody.
type daemon struct {
	dir  string
	Port int
	user *syscall.Credential
	cmd  *exec.Cmd
	gone chan struct{}
	env  []string
}

func newDaemon(name string) (d *daemon, err error) {
	d = &daemon{}
	d.Port, err = FreePort()
	if err != nil {
		return nil, err
	}
	d.dir, err = os.MkdirTemp("", "msgctl-"+name+"-")
	if err != nil || os.Geteuid() != 0 {
		return d, err
	}
	account, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, _ := strconv.Atoi(account.Uid)
	gid, _ := strconv.Atoi(account.Gid)
	d.user = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return d, os.Chown(d.dir, uid, gid)
}

func (d *daemon) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = d.dir, append(os.Environ(), d.env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: d.user, Pdeathsig: syscall.SIGQUIT}
	return cmd
}

func (d *daemon) write(name, content string) error {
	return os.WriteFile(filepath.Join(d.dir, name), []byte(content), 0o644)
}

// start returns once ready does not fail.
func (d *daemon) start(ready func() error, program string, args ...string) error {
	log, err := os.Create(filepath.Join(d.dir, "log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd, gone := d.command(program, args...), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("%w (make test installs it)", err)
	}
	d.cmd, d.gone = cmd, gone
	go func() {
		_ = cmd.Wait()
		close(gone)
	}()
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(20 * time.Millisecond) {
		err := ready()
		select {
		case <-gone:
		default:
			if err == nil {
				return nil
			} else if time.Now().Before(deadline) {
				continue
			}
		}
		return fmt.Errorf("%s did not come up: %w\n%s", program, err, d.Log())
	}
}

func (d *daemon) stop(signal syscall.Signal) {
	if d.cmd != nil {
		_ = d.cmd.Process.Signal(signal)
		<-d.gone
	}
}

// Close ends the server and removes its files.
func (d *daemon) Close() {
	d.stop(syscall.SIGQUIT)
	_ = os.RemoveAll(d.dir)
}

// Log returns what the server has printed since its start.
func (d *daemon) Log() string {
	text, _ := os.ReadFile(filepath.Join(d.dir, "log"))
	return string(text)
}
