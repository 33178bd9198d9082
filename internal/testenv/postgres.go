package testenv

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// The superuser of every throw-away server.
const (
	User     = "app"
	Password = "s3cret-pw"
)

// Postgres is a running PostgreSQL server.
type Postgres struct {
	*daemon
	stack    Stack
	settings []string
}

// StartPostgres creates and starts a server of the stack, with settings such as "fsync=off".
func StartPostgres(stack Stack, settings ...string) (*Postgres, error) {
	if _, err := stack.Version(); err != nil {
		return nil, err
	}
	d, err := newDaemon("postgres")
	if err != nil {
		return nil, err
	}
	p := &Postgres{daemon: d, stack: stack, settings: settings}
	if err := d.write("password", Password); err != nil {
		return nil, err
	}
	initdb := d.command(p.Program("initdb"), "-D", "data", "-U", User,
		"--pwfile=password", "--auth=md5", "--encoding=UTF8", "--locale=C", "--no-sync")
	if err := run(initdb); err != nil {
		return nil, err
	}
	return p, p.Start()
}

// Program returns the path of one of the server's programs, such as psql.
func (p *Postgres) Program(name string) string { return p.stack.Program(name) }

// Start starts a stopped server, with more settings for this run.
func (p *Postgres) Start(settings ...string) error {
	args := []string{"-D", "data", "-p", strconv.Itoa(p.Port), "-k", "", "-h", "127.0.0.1", "-N", "300"}
	for _, setting := range append(settings, p.settings...) {
		args = append(args, "-c", setting)
	}
	return p.start(func() error { return p.Exec("postgres", "SELECT 1") }, p.Program("postgres"), args...)
}

// Stop shuts the server down cleanly, ending its sessions.
func (p *Postgres) Stop() { p.stop(syscall.SIGINT) }

// Crash ends the server as a power cut would, so that its next start recovers from the log.
func (p *Postgres) Crash() { p.stop(syscall.SIGQUIT) }

// SetReadOnly starts or ends a spell in which no session may write.
func (p *Postgres) SetReadOnly(on bool) error {
	const writable = "?options=-c%20default_transaction_read_only%3Doff"
	return errors.Join(
		execAt(p.URL("postgres")+writable, fmt.Sprint("ALTER SYSTEM SET default_transaction_read_only = ", on)),
		p.Exec("postgres", "SELECT pg_reload_conf()"))
}

// URL returns the address of a database, as a Symfony application has it.
func (p *Postgres) URL(database string) string { return URL(p.Port, database) }

// URL returns the address of a database behind any loopback port.
func URL(port int, database string) string {
	return fmt.Sprintf("postgresql://%s:%s@127.0.0.1:%d/%s", User, Password, port, database)
}

// Exec runs statements on a connection of their own.
func (p *Postgres) Exec(database, sql string) error { return execAt(p.URL(database), sql) }

func execAt(url, sql string) error {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, sql)
	return errors.Join(err, conn.Close(ctx))
}

// PgBouncer is a pooler in transaction mode.
type PgBouncer struct{ *daemon }

// StartPgBouncer starts a pooler in front of the server.
func (p *Postgres) StartPgBouncer() (*PgBouncer, error) {
	d, err := newDaemon("pgbouncer")
	if err != nil {
		return nil, err
	}
	// Round robin over warm connections puts consecutive transactions on different ones.
	err = errors.Join(d.write("users", fmt.Sprintf("%q %q\n", User, Password)), d.write("pgbouncer.ini", fmt.Sprintf(`[databases]
* = host=127.0.0.1 port=%d
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = md5
auth_file = users
pool_mode = transaction
default_pool_size = 5
min_pool_size = 3
server_round_robin = 1
server_login_retry = 1
`, p.Port, d.Port)))
	if err != nil {
		return nil, err
	}
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		program = "/usr/sbin/pgbouncer" // not on an ordinary user's PATH
	}
	return &PgBouncer{d}, d.start(func() error { return execAt(URL(d.Port, "postgres"), "SELECT 1") }, program, "pgbouncer.ini")
}
