package config

import (
	"cmp"
	"math"
	"regexp"
	"time"

	"msgctl/internal/config/tree"
)

// Beanstalkd is the settings of a beanstalkd:// transport.
type Beanstalkd struct {
	Host, Tube string
	TTR        time.Duration
}

// Address implements Broker.
func (b *Beanstalkd) Address() string { return "beanstalkd://" + b.Host + " " + b.Tube }

// Server implements Broker.
func (b *Beanstalkd) Server() string { return "Beanstalkd at " + b.Host }

// Overlaps implements Broker.
func (b *Beanstalkd) Overlaps(other Broker) bool {
	return other != nil && samePlace(other.Address(), b.Address())
}

var tubeName = regexp.MustCompile(`^[\w+/;.$()][\w+/;.$()-]{0,198}$`)

// readBeanstalkd matches Symfony's Connection::fromDsn, in which options beat the query.
func readBeanstalkd(d *brokerDSN) Broker {
	o := d.only(tree.Merge(d.query, d.options), beanstalkdOptions)
	b := &Beanstalkd{
		Host: d.address(d.host, cmp.Or(d.port, "11300")), Tube: d.textOr(o.Get("tube_name"), "default"),
		TTR: time.Duration(max(1, d.integer(o.Get("ttr"), 90, 0, math.MaxInt32))) * time.Second,
	}
	if !tubeName.MatchString(b.Tube) {
		d.fail(d.node, "tube_name %.100q is not one that Beanstalkd takes: use letters, digits and - + / ; . $ _ ( )", b.Tube)
	}
	return b
}
