// Package beanstalkd is Symfony's Beanstalkd transport.
package beanstalkd

import (
	"context"
	"errors"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/beanstalkd/go-beanstalk"

	"msgctl/internal/config"
	"msgctl/internal/transport"
	"msgctl/internal/transport/broker"
)

// Driver implements broker.Driver.
type Driver struct {
	settings *config.Beanstalkd
	// Reservations end with their connection, so a put that fails must not share it.
	in, out link
	idle    atomic.Bool
	lease   atomic.Int64 // the shortest ttr so far
}

// link is a connection, used by one caller at a time.
type link struct {
	mu   sync.Mutex
	conn *connection
}

type connection struct {
	*beanstalk.Conn
	socket net.Conn
	closed atomic.Bool
}

// Open returns a driver, which connects on first use.
func Open(settings *config.Beanstalkd) *Driver {
	d := &Driver{settings: settings}
	d.lease.Store(int64(settings.TTR))
	return d
}

// do gives the connection up after any error that fn returns.
func (d *Driver) do(ctx context.Context, l *link, fn func(*connection) error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn == nil {
		socket, err := (&net.Dialer{Timeout: broker.Patience / 2}).DialContext(ctx, "tcp", d.settings.Host)
		if err != nil {
			return broker.CannotReach(d.server(), err)
		}
		l.conn = &connection{Conn: beanstalk.NewConn(socket), socket: socket}
	}
	c := l.conn
	c.extend()
	stop := context.AfterFunc(ctx, c.close)
	err := fn(c)
	if !stop() || err != nil {
		c.close()
		l.conn = nil
	}
	return broker.CannotReach(d.server(), err)
}

// extend sets a new deadline for the next commands.
func (c *connection) extend() { _ = c.socket.SetDeadline(time.Now().Add(broker.Patience)) }

func (c *connection) close() {
	c.closed.Store(true)
	_ = c.socket.Close()
}

func (d *Driver) server() string { return d.settings.Server() }

// Rejection implements broker.Driver. Beanstalkd has no logins.
func (d *Driver) Rejection() error { return nil }

// Close implements broker.Driver.
func (d *Driver) Close() {
	for _, l := range []*link{&d.in, &d.out} {
		if l.conn != nil {
			l.conn.close()
		}
	}
}

// Watch implements broker.Driver.
func (d *Driver) Watch(ctx context.Context, wake func()) { broker.Poll(ctx, d, d.idle.Load, wake) }

// Setup implements broker.Driver. A tube comes with its first use.
func (d *Driver) Setup(ctx context.Context) error { return d.CheckSend(ctx) }

// CheckSend implements transport.Sender.
func (d *Driver) CheckSend(ctx context.Context) error {
	return d.do(ctx, &d.out, func(c *connection) error {
		_, err := c.Stats()
		return err
	})
}

// durable is a sender that puts jobs only on a connection to a server with a binlog.
type durable struct{ *Driver }

// Durable implements broker.Driver.
func (d *Driver) Durable() transport.Sender { return durable{d} }

func (d durable) CheckSend(ctx context.Context) error { return d.do(ctx, &d.out, d.checkBinlog) }

func (d durable) Send(ctx context.Context, messages []transport.Outgoing) error {
	return d.send(ctx, messages, d.checkBinlog)
}

func (d durable) checkBinlog(c *connection) error {
	stats, err := c.Stats()
	if err == nil && number(stats, "binlog-current-index") == 0 {
		return broker.NotDurable(d.server()+" has no binlog, so a restart would lose messages", "start it with -b DIRECTORY")
	}
	return err
}

// CheckReceive implements transport.Holder.
func (d *Driver) CheckReceive(ctx context.Context) error {
	_, err := d.Backlog(ctx)
	return err
}

// CountReady implements transport.Holder.
func (d *Driver) CountReady(ctx context.Context, limit int) (int, error) {
	b, err := d.Backlog(ctx)
	return int(min(b.Ready, int64(limit))), err
}

func number(stats map[string]string, key string) int64 {
	n, _ := strconv.ParseInt(stats[key], 10, 64)
	return n
}

// Backlog implements broker.Driver. A job whose ttr has passed is ready again, and a tube that is not there is empty.
func (d *Driver) Backlog(ctx context.Context) (b transport.Backlog, err error) {
	err = d.do(ctx, &d.in, func(c *connection) error {
		stats, err := beanstalk.NewTube(c.Conn, d.settings.Tube).Stats()
		b = transport.Backlog{
			Ready: number(stats, "current-jobs-ready"), Delayed: number(stats, "current-jobs-delayed"),
			InFlight: number(stats, "current-jobs-reserved"), OldestAge: transport.Unknown,
		}
		if errors.Is(err, beanstalk.ErrNotFound) {
			return nil
		}
		return err
	})
	return b, err
}
