// Package redis is Symfony's Redis transport: a stream with a consumer group, and
// a sorted set of delayed messages. It needs Redis 6.2.
package redis

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"

	"msgctl/internal/config"
	"msgctl/internal/transport"
	"msgctl/internal/transport/broker"
)

// ownPrefix starts the name of each of our consumers. Its lease in milliseconds comes next, and then the worker's id.
const ownPrefix = "msgctl-"

// Driver implements broker.Driver.
type Driver struct {
	settings *config.Redis
	client   *goredis.Client
	keys     []string // the stream and the delay set
	consumer string
	lease    time.Duration
	logins   transport.Logins
	claimed  atomic.Bool // ever, so that Redis may know the consumer
	largest  int         // of the entries that ClaimInOrder read last
	claims
}

// claims is what the driver holds, and since when Redis has been answering.
type claims struct {
	mu          sync.Mutex
	held        map[string]bool
	steadySince time.Time // the end of the last fault; zero during one
	faulted     bool      // ever
	reclaimAt   time.Time
}

var silence sync.Once

// Open returns a driver, which connects on first use.
func Open(s *config.Redis) (*Driver, error) {
	silence.Do(logging.Disable) // we report faults ourselves
	host, _, _ := net.SplitHostPort(s.Host)
	secure, err := broker.TLS(s.TLS, host)
	if err != nil {
		return nil, err
	}
	d := &Driver{
		settings: s, keys: []string{s.Stream, s.Stream + "__queue"}, claims: claims{held: map[string]bool{}},
		client: goredis.NewClient(&goredis.Options{
			Addr: s.Host, Username: s.User, Password: s.Password, DB: s.Database, TLSConfig: secure, Protocol: 2, DisableIdentity: true,
			MaxRetries: -1, DialerRetries: 1, DialTimeout: broker.Patience / 2, ReadTimeout: broker.Patience, ContextTimeoutEnabled: true,
			MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
		}),
	}
	d.Join(transport.Member{ID: rand.Text(), Timeout: time.Minute}) // a command that is no worker claims what it moves or removes
	return d, nil
}

// Join implements broker.Joiner.
func (d *Driver) Join(m transport.Member) {
	d.lease = min(d.settings.RedeliverTimeout, m.Timeout)
	d.consumer = fmt.Sprintf("%s%d-%s", ownPrefix, d.lease.Milliseconds(), m.ID)
}

// Lease implements transport.Holder.
func (d *Driver) Lease() time.Duration { return d.lease }

// Close implements broker.Driver.
func (d *Driver) Close() {
	if d.claimed.Load() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = leaveScript.Run(ctx, d.client, d.keys, d.settings.Group, d.consumer) // another worker will tidy up
	}
	_ = d.client.Close()
}

// Setup implements broker.Driver.
func (d *Driver) Setup(ctx context.Context) error {
	if err := d.createGroup(ctx); err != nil {
		return d.explain(err)
	}
	return d.CheckReceive(ctx)
}

func (d *Driver) createGroup(ctx context.Context) error {
	if err := d.client.XGroupCreateMkStream(ctx, d.settings.Stream, d.settings.Group, "0").Err(); !goredis.HasErrorPrefix(err, "BUSYGROUP") {
		return err
	}
	return nil
}

// CheckSend implements transport.Sender. A stream comes with its first entry, and a later group starts there.
func (d *Driver) CheckSend(ctx context.Context) error {
	return d.explain(d.client.XLen(ctx, d.settings.Stream).Err())
}

// CheckReceive implements transport.Holder.
func (d *Driver) CheckReceive(ctx context.Context) error {
	_, count, err := d.group(ctx)
	if err == nil { // a cluster refuses a script on two keys
		err = d.client.Eval(ctx, "return 0", d.keys).Err()
	}
	if err == nil && count > 1 && d.settings.DeleteAfterAck {
		return broker.Problem("the stream %q has %d groups, and deleting an entry would hide it from the others: set delete_after_ack to false",
			d.settings.Stream, count)
	}
	return d.explain(err)
}

var errNoGroup = errors.New("no group")

// group returns our consumer group, and the number of groups that the stream has.
func (d *Driver) group(ctx context.Context) (goredis.XInfoGroup, int, error) {
	groups, err := d.client.XInfoGroups(ctx, d.settings.Stream).Result()
	for _, g := range groups {
		if g.Name == d.settings.Group {
			return g, len(groups), nil
		}
	}
	if err == nil {
		err = errNoGroup
	}
	return goredis.XInfoGroup{}, 0, err
}

func lacksGroup(err error) bool {
	return errors.Is(err, errNoGroup) || says(err, "NOGROUP", "no such key")
}

// says looks for an error's code. Redis has no other way to tell them apart, and a script wraps them.
func says(err error, codes ...string) bool {
	for _, code := range codes {
		if errors.As(err, new(goredis.Error)) && strings.Contains(err.Error(), code) {
			return true
		}
	}
	return false
}

// Rejection implements broker.Driver.
func (d *Driver) Rejection() error { return d.logins.Rejection() }

// explain also keeps track of faults.
func (d *Driver) explain(err error) error {
	d.mu.Lock()
	if err != nil && !errors.Is(err, context.Canceled) {
		d.steadySince, d.faulted = time.Time{}, true
	} else if d.steadySince.IsZero() {
		d.steadySince = time.Now()
	}
	d.mu.Unlock()

	err = d.describe(err)
	d.logins.Note(time.Now(), err)
	return err
}

func (d *Driver) describe(err error) error {
	server := d.settings.Server()
	switch {
	case lacksGroup(err):
		return broker.Problem("%s has no stream %q with the group %q: run msgctl setup-transports", server, d.settings.Stream, d.settings.Group)
	case says(err, "CROSSSLOT", "MOVED ", "CLUSTERDOWN"):
		return broker.Problem("%s is in cluster mode, which msgctl does not support: give it a server without that", server)
	case says(err, "WRONGPASS", "NOAUTH", "AUTH <password>"):
		return broker.LoginRefused("%s refused the login: check the user and password in the transport's DSN", server)
	case says(err, "OOM ", "LOADING", "READONLY", "MISCONF", "BUSY ",
		"MASTERDOWN", "NOREPLICAS", "max number of clients", "with replica instances"):
		return broker.Unreachable("%s: %.200v", server, err)
	case errors.As(err, new(goredis.Error)):
		return broker.Problem("%s: %.200v: check the transport's DSN, the user's ACL, and that the server is Redis 6.2 or later", server, err)
	default:
		return broker.CannotReach(server, err)
	}
}
