package amqp

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"

	"msgctl/internal/config"
	"msgctl/internal/transport"
	"msgctl/internal/transport/broker"
)

// maxPipeline is how many publishes may wait for their confirms.
const maxPipeline = 2000

// link is a connection with one channel, used by one caller at a time.
type link struct {
	settings *config.AMQP
	logins   *transport.Logins
	confirms bool
	turn     chan struct{}
	current  atomic.Pointer[connection]
	channel  *channel // belongs to whoever has the turn
}

type connection struct {
	*rabbit.Connection
	socket *socket
	// alarm is a channel that is closed while the broker blocks this connection from publishing.
	alarm atomic.Pointer[chan struct{}]
}

type channel struct {
	*rabbit.Channel
	socket     *socket
	frameSize  int
	returns    chan rabbit.Return
	closing    chan *rabbit.Error
	lockedAt   time.Time       // when it became the sole reader of its queue
	consumable map[string]bool // by queue, as mayConsume has found
	deliveries
}

func newLink(settings *config.AMQP, logins *transport.Logins, confirms bool) *link {
	return &link{settings: settings, logins: logins, confirms: confirms, turn: make(chan struct{}, 1)}
}

// do runs fn within a time limit. If the broker blocks the connection, it
// returns at once and leaves fn running: a new connection would be blocked as
// well, and everything that it had written would arrive in the end.
func (l *link) do(ctx context.Context, more time.Duration, fn func(*channel) error) error {
	ctx, cancel := context.WithTimeout(ctx, broker.Patience+more)
	defer cancel()
	select {
	case l.turn <- struct{}{}:
	case <-l.current.Load().blocked():
		return l.blocked()
	case <-ctx.Done():
		return l.explain(ctx.Err())
	}
	c, err := l.connect(ctx)
	if err == nil && c.isBlocked() {
		err = l.blocked()
	}
	if err != nil {
		<-l.turn
		return l.explain(err)
	}
	done := make(chan error, 1)
	go func() {
		err := l.openChannel(c)
		if err == nil {
			err = fn(l.channel)
		}
		<-l.turn
		done <- err
	}()
	select {
	case err = <-done:
	case <-c.blocked():
		err = l.blocked()
	case <-ctx.Done():
		_ = c.socket.Close()
		err = ctx.Err()
	}
	return l.explain(err)
}

func (c *connection) blocked() <-chan struct{} {
	if c == nil || c.IsClosed() {
		return nil
	}
	return *c.alarm.Load()
}

func (c *connection) isBlocked() bool {
	select {
	case <-c.blocked():
		return true
	default:
		return false
	}
}

func (l *link) blocked() error {
	return broker.Unreachable("%s blocks publishers, as it is short of memory or disk: see rabbitmq-diagnostics alarms", l.server())
}

func (l *link) server() string { return l.settings.Server() }

func (l *link) connect(ctx context.Context) (*connection, error) {
	if c := l.current.Load(); c != nil && !c.IsClosed() {
		return c, nil
	}
	s, c := l.settings, &connection{}
	host, _, _ := net.SplitHostPort(s.Host)
	secure, err := broker.TLS(s.TLS, host)
	if err != nil {
		return nil, err
	}
	properties := rabbit.Table{"connection_name": s.ConnectionName}
	cfg := rabbit.Config{
		SASL: l.login(properties), Vhost: s.VHost, Heartbeat: 10 * time.Second, TLSClientConfig: secure, Locale: "en_US", Properties: properties,
		Dial: func(string, string) (net.Conn, error) {
			conn, err := (&net.Dialer{Timeout: broker.Patience / 2}).DialContext(ctx, "tcp", s.Host)
			if err != nil {
				return nil, err
			}
			c.socket = &socket{Conn: conn}
			return c.socket, c.socket.SetDeadline(time.Now().Add(broker.Patience / 2)) // until the handshake is over
		},
	}
	scheme := "amqp://"
	if secure != nil {
		scheme = "amqps://"
	}
	c.Connection, err = rabbit.DialConfig(scheme, cfg)
	err = l.explainHandshake(err)
	l.logins.Note(time.Now(), err)
	if err != nil {
		if c.socket != nil {
			_ = c.socket.Close()
		}
		return nil, err
	}
	c.alarm.Store(new(make(chan struct{})))
	go func(changes chan rabbit.Blocking) {
		for change := range changes {
			if change.Active && !c.isBlocked() && !c.IsClosed() {
				close(*c.alarm.Load())
			} else if !change.Active && c.isBlocked() {
				c.alarm.Store(new(make(chan struct{})))
			}
		}
	}(c.NotifyBlocked(make(chan rabbit.Blocking, 1)))
	l.channel = nil
	l.current.Store(c)
	return c, nil
}

func (l *link) openChannel(c *connection) error {
	if l.channel != nil && !l.channel.IsClosed() {
		return nil
	}
	ch, err := c.Channel()
	if err == nil && l.confirms {
		err = ch.Confirm(false)
	}
	if err == nil {
		l.channel = &channel{
			Channel: ch, socket: c.socket, frameSize: c.Config.FrameSize, consumable: map[string]bool{},
			returns: ch.NotifyReturn(make(chan rabbit.Return, maxPipeline)), closing: ch.NotifyClose(make(chan *rabbit.Error, 1)),
		}
	}
	return err
}

// close lets the broker see the acknowledgements that are on their way.
func (l *link) close() {
	if c := l.current.Load(); c != nil {
		if !c.isBlocked() {
			_ = l.do(context.Background(), time.Second-broker.Patience, func(ch *channel) error {
				time.Sleep(settlingTime - time.Since(ch.settledAt))
				return errors.Join(ch.Close(), c.Close())
			})
		}
		_ = c.socket.Close()
	}
}

func (l *link) explain(err error) error {
	e, ok := errors.AsType[*rabbit.Error](err)
	switch {
	case ok && e.Code == rabbit.NotFound:
		return broker.Problem("%s: %s: run msgctl setup-transports", l.server(), e.Reason)
	case ok && (e.Code == rabbit.AccessRefused || e.Code == rabbit.PreconditionFailed ||
		e.Code == rabbit.ResourceLocked || e.Code == rabbit.CommandInvalid):
		return broker.Problem("%s: %s: correct the transport's options, or the broker's settings", l.server(), e.Reason)
	case ok && e.Code == rabbit.FrameError && strings.HasSuffix(e.Reason, os.ErrDeadlineExceeded.Error()): // the client keeps only its text
		return broker.CannotReach(l.server(), context.DeadlineExceeded)
	default:
		return broker.CannotReach(l.server(), err)
	}
}
