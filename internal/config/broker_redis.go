package config

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"msgctl/internal/config/tree"
)

// The values of the option "serializer" that wrap an entry.
const (
	RedisPHP  = 1
	RedisJSON = 4
)

// Redis is the settings of a redis:// transport.
type Redis struct {
	Host           string // and port, or the path of a socket
	User, Password string
	Database       int
	TLS            *TLS

	Stream, Group    string
	Serializer       int
	MaxEntries       int
	AutoSetup        bool
	DeleteAfterAck   bool
	RedeliverTimeout time.Duration
}

// Address implements Broker.
func (r *Redis) Address() string {
	return fmt.Sprintf("redis://%s %d %q %q", r.Host, r.Database, r.Stream, r.Group)
}

// ConfirmTime returns how long a healthy server may take to confirm that a write is on its disk. By default, Redis syncs once a second.
func (t *Transport) ConfirmTime() time.Duration {
	if _, isRedis := t.Broker.(*Redis); isRedis && !t.MayForget {
		return 1200 * time.Millisecond
	}
	return 0
}

// Server implements Broker.
func (r *Redis) Server() string { return "Redis at " + r.Host }

// Overlaps implements Broker. Every group of a stream gets all its entries.
func (r *Redis) Overlaps(other Broker) bool {
	o, isRedis := other.(*Redis)
	return isRedis && samePlace(r.Host, o.Host) && r.Database == o.Database && r.Stream == o.Stream
}

// readRedis matches Symfony's Connection::fromDsn.
func (l *loader) readRedis(d *brokerDSN) Broker {
	o := d.only(tree.Merge(d.options, d.query), redisOptions)
	for key := range strings.FieldsSeq(redisOptions.refused) {
		if text := d.text(o.Get(key)); text != "" && text != "false" && text != "0" {
			d.fail(o.Get(key), "msgctl supports neither Sentinel nor Cluster: give it the address of the primary, or of a proxy to it")
		}
	}
	r := &Redis{
		User: d.user, Password: d.password, Database: int(d.integer(o.Get("dbindex"), 0, 0, math.MaxInt32)),
		Stream: d.textOr(o.Get("stream"), "messages"), Group: d.textOr(o.Get("group"), "symfony"),
		Serializer: int(d.integer(o.Get("serializer"), RedisPHP, 0, RedisJSON)),
		MaxEntries: int(d.integer(o.Get("stream_max_entries"), 0, 0, math.MaxInt32)),
		AutoSetup:  d.flag(o.Get("auto_setup"), true), DeleteAfterAck: d.flag(o.Get("delete_after_ack"), l.SymfonyVersion != Version{5, 4}),
		RedeliverTimeout: time.Duration(d.integer(o.Get("redeliver_timeout"), 3600, 1, math.MaxInt32)) * time.Second,
	}
	if r.Serializer == 2 || r.Serializer == 3 {
		d.fail(o.Get("serializer"), "msgctl reads neither igbinary nor msgpack: use 0, 1 or 4")
	}
	switch auth := o.Get("auth"); {
	case auth.Get("pass") != nil:
		r.User, r.Password = d.text(auth.Get("user")), d.text(auth.Get("pass"))
	case auth != nil && len(auth.Items) == 1:
		r.User, r.Password = "", d.text(auth.Items[0])
	case auth != nil && len(auth.Items) == 2:
		r.User, r.Password = d.text(auth.Items[0]), d.text(auth.Items[1])
	case !auth.Is(tree.Null):
		r.User, r.Password = "", d.text(auth)
	case d.password == "":
		r.User, r.Password = "", d.user
	}
	if d.host == "" && len(d.path) > 0 {
		r.Host = "/" + strings.Join(d.path, "/")
	} else {
		r.Host = d.address(cmp.Or(d.host, d.text(o.Get("host"))), cmp.Or(d.port, d.textOr(o.Get("port"), "6379")))
		for i, name := range []*string{&r.Stream, &r.Group}[:min(len(d.path), 2)] {
			*name = d.path[i]
		}
	}
	if r.User == "default" { // a server without ACLs would refuse a user name
		r.User = ""
	}
	if r.Stream == "" || r.Group == "" {
		d.fail(d.node, "the stream or the group is empty: write redis://HOST/STREAM/GROUP")
	}
	ssl := o.Get("ssl")
	if d.scheme == "rediss" || d.scheme == "valkeys" || d.flag(o.Get("tls"), false) {
		r.TLS = &TLS{
			CA:       cmp.Or(d.file(ssl.Get("cafile")), d.file(ssl.Get("capath"))),
			CertFile: d.file(ssl.Get("local_cert")), KeyFile: d.file(ssl.Get("local_pk")),
			PeerName: d.text(ssl.Get("peer_name")), Verify: d.flag(ssl.Get("verify_peer"), true),
			AnyName: !d.flag(ssl.Get("verify_peer_name"), true), AllowSelfSigned: d.flag(ssl.Get("allow_self_signed"), false),
		}
	}
	return r
}
