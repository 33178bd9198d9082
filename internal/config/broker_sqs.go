package config

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"

	"msgctl/internal/config/tree"
)

// SQS is the settings of an Amazon SQS transport.
type SQS struct {
	Endpoint, Region string // Endpoint is empty for the region's standard endpoint
	Account, Queue   string
	// With no AccessKey, the SDK's chain finds the credentials.
	AccessKey, SecretKey, SessionToken string

	WaitTime          time.Duration
	VisibilityTimeout time.Duration // 0 if it is not set
	Attributes, Tags  map[string]string
	// Redrives is set if Symfony leaves a failed message to the queue's redrive policy, and does not retry it itself.
	Redrives bool
}

// Address implements Broker.
func (s *SQS) Address() string {
	return fmt.Sprintf("sqs://%s %s %s %s", s.Endpoint, s.Region, s.Account, s.Queue)
}

// Server implements Broker.
func (s *SQS) Server() string { return "SQS at " + cmp.Or(s.Endpoint, s.Region) }

// Overlaps implements Broker.
func (s *SQS) Overlaps(other Broker) bool { return other != nil && other.Address() == s.Address() }

// KeepsOrder reports whether the transport hands messages out strictly in their order of arrival.
func (t *Transport) KeepsOrder() bool {
	s, ok := t.Broker.(*SQS)
	return ok && s.FIFO()
}

// FIFO reports whether the queue is a FIFO queue, which SQS marks by the end of its name.
func (s *SQS) FIFO() bool { return strings.HasSuffix(s.Queue, ".fifo") }

// awsDomain ends the hosts of the partitions aws, aws-cn and aws-eusc.
const awsDomain = `\.amazonaws\.(?:com(?:\.cn)?|eu)`

var (
	sqsHost = regexp.MustCompile(`^sqs\.([^.]+)` + awsDomain + `$`)
	// sqsURL is a queue's own address, which Symfony takes for a DSN.
	sqsURL = regexp.MustCompile(`^https://(?:[^/]*@)?sqs\.[\w-]+` + awsDomain + `/.`)
)

// readSQS matches Symfony's Connection::fromDsn.
func readSQS(d *brokerDSN) Broker {
	o := d.only(tree.Merge(d.options, d.query), sqsOptions)
	s := &SQS{
		Endpoint: d.text(o.Get("endpoint")), Region: d.textOr(o.Get("region"), "eu-west-1"),
		Account: d.text(o.Get("account")), Queue: d.textOr(o.Get("queue_name"), "messages"),
		AccessKey: cmp.Or(d.user, d.text(o.Get("access_key"))),
		SecretKey: cmp.Or(d.password, d.text(o.Get("secret_key"))), SessionToken: d.text(o.Get("session_token")),
		WaitTime:          time.Duration(max(1, d.integer(o.Get("wait_time"), 20, 0, 20))) * time.Second,
		VisibilityTimeout: time.Duration(d.integer(o.Get("visibility_timeout"), 0, 0, 12*3600)) * time.Second,
		Attributes:        d.texts(o.Get("queue_attributes")), Tags: d.texts(o.Get("queue_tags")),
		Redrives: !d.flag(o.Get("delete_on_rejection"), true),
	}
	if d.host != "" && d.host != "default" {
		scheme, host := "https://", d.host
		if d.text(o.Get("sslmode")) == "disable" {
			scheme = "http://"
		}
		if d.port != "" {
			host = d.address(d.host, d.port)
		}
		s.Endpoint = scheme + host
	}
	if m := sqsHost.FindStringSubmatch(d.host); m != nil {
		s.Region = m[1]
	}
	if len(d.path) > 0 {
		s.Queue = d.path[len(d.path)-1]
	}
	if len(d.path) == 2 {
		s.Account = d.path[0]
	}
	if (s.AccessKey == "") != (s.SecretKey == "") {
		d.fail(d.node, "only one of access_key and secret_key is given: give both, or neither for the SDK to find them")
	}
	return s
}

func (d *brokerDSN) texts(n *tree.Node) map[string]string {
	texts := map[string]string{}
	for _, entry := range n.Entries() {
		texts[entry.Key] = d.text(entry)
	}
	return texts
}
