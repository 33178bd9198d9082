package config

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"msgctl/internal/config/tree"
)

const (
	phpSerializer  = "messenger.transport.native_php_serializer"
	jsonSerializer = "messenger.transport.symfony_serializer"
)

const maxTransports = 5000

func (l *loader) readTransports() error {
	nodes := l.settings.Get("transports").Entries()
	if len(nodes) > maxTransports {
		return l.settings.Get("transports").Errorf("this is past the limit of %d transports: keep tenants apart by a key instead", maxTransports)
	}
	stated := l.FailureTransport
	if len(nodes) == 0 {
		l.FailureTransport = cmp.Or(stated, implicitFailureQueue)
		return nil
	}
	l.FailureTransport = cmp.Or(stated, FallbackFailureQueue)
	for _, n := range nodes {
		l.Transports = append(l.Transports, l.readTransport(n))
	}
	if stated != "" && l.Configured(stated) == nil {
		return l.settings.Get("failure_transport").Errorf("%w", l.unknownTransport(stated))
	}
	for i, n := range nodes {
		if err := l.link(l.Transports[i], n); err != nil {
			return err
		}
	}
	l.keepDroppedFailures()
	l.askForPlaces()
	// An application that is configured in PHP may name a serializer where we cannot see it.
	if slices.ContainsFunc(l.Transports, func(t *Transport) bool { return t.Serializer != "" || t.InApp && l.app.MessengerInPHP == "" }) {
		for _, t := range l.Transports {
			t.Serializer = cmp.Or(t.Serializer, "php")
		}
	}
	return cmp.Or(l.checkSigning(), l.refuseRelayCycles(), l.checkSharedQueues())
}

func (l *loader) readTransport(n *tree.Node) *Transport {
	t := l.newTransport(n.Key)
	t.InApp = l.appSettings.Get("transports", n.Key) != nil || l.app.MessengerInPHP != ""
	r := l.reader(t.Sources)
	if n.KeyTag != "" {
		r.fail(n, "the tag %s in its name needs PHP: repeat the transport under its plain name in %s", n.KeyTag, FileName)
	} else if n.Get("dsn").Is(tree.Null) {
		r.fail(n, "the transport has no dsn: add one, such as doctrine://default?queue_name=%s", n.Key)
	}
	l.readDSN(t, r, cmp.Or(n.Get("dsn"), n), n.Get("options"))
	t.Err = r.err
	if t.InApp && l.own.Get("transports", t.Name, "dsn").Is(tree.Null) {
		l.applyAnswer(t, r, n.Get("dsn"))
	}
	failure := cmp.Or(l.appSettings.Get("transports", n.Key, "failure_transport"), l.appSettings.Get("failure_transport"))
	t.AppKeepsFailures = !failure.Is(tree.Null) && t.DSN != unknownReceiver

	r = l.reader(t.Sources)
	retry := n.Get("retry_strategy")
	t.Retry = RetryStrategy{
		MaxRetries: int(r.integer(retry.Get("max_retries"), int64(t.Retry.MaxRetries), 0, math.MaxInt32)),
		Delay:      r.milliseconds(retry.Get("delay"), t.Retry.Delay),
		Multiplier: r.number(retry.Get("multiplier"), t.Retry.Multiplier, 1, math.MaxInt32),
		MaxDelay:   r.milliseconds(retry.Get("max_delay"), 0),
		Jitter:     r.number(retry.Get("jitter"), t.Retry.Jitter, 0, 1),
		ByService:  !retry.Get("service").Is(tree.Null),
	}
	t.FailureTransport = cmp.Or(r.text(n.Get("failure_transport")), t.FailureTransport)
	t.Outbox = r.text(n.Get("outbox"))
	if relay := n.Get("relay_to", "transport"); relay != nil {
		t.RelayTo, t.Sources["relay_to"] = r.textFrom(relay)
	}
	if key := n.Get("relay_to", "routing_key"); key != nil {
		t.RoutingKey = new(r.text(key))
	}
	t.Priority = int(r.integer(n.Get("priority"), 0, math.MinInt32, math.MaxInt32))
	t.MaxWait = r.duration(n.Get("max_wait"))
	if check := n.Get("check_durability"); !check.Is(tree.Null) {
		t.MayForget = r.text(check) != "" && !r.enabled(check) // an unset variable must not turn the check off
	}
	own := l.reader(nil) // the keys inside these settings must not be noted in the transport's Sources
	t.History, t.Timeouts = own.history(n.Get("history"), t.History), readByType(n.Get("timeout"), own.timeout)
	r.err = cmp.Or(r.err, own.err)
	for key, setting := range map[string]*tree.Node{
		"history": cmp.Or(n.Get("history"), l.settings.Get("history")), "timeout": n.Get("timeout"),
	} {
		if !setting.Is(tree.Null) {
			t.Sources[key] = setting.Source
		}
	}
	l.readGauges(t, r, n)
	l.readBreaker(t, r, n.Get("breaker"))
	t.EveryWorker = r.enabled(n.Get("every_worker"))
	if t.EveryWorker && !t.IsSchedule() {
		r.fail(n.Get("every_worker"), "only a schedule takes this setting: remove it")
	}

	l.readSerializer(t, r, n)
	t.DefaultType = strings.TrimPrefix(r.text(n.Get("default_type")), `\`)
	if t.DefaultType != "" && t.Serializer == "php" {
		r.fail(n.Get("default_type"), "the transport has PHP's serializer, which reads no JSON: give it %s", jsonSerializer)
	}
	l.readInbox(t, r, n.Get("inbox"))
	l.readSigning(t, r, n.Get("sign"))
	for _, setting := range []*tree.Node{n.Get("rate_limiter"), retry.Get("service")} {
		if !setting.Is(tree.Null) {
			t.needsPHP(setting)
			t.RelayErr = cmp.Or(t.RelayErr, needsPHP(t, setting))
		}
	}
	t.ConsumeErr = r.err
	l.readKeysAndLimits(t, n)

	r = l.reader(nil)
	t.handler = r.handler(n.Get("handler"), l.Dir)
	t.handlerErr = r.err
	return t
}

func (l *loader) readBreaker(t *Transport, r *reader, n *tree.Node) {
	const usual, most = 5, 1000
	own := l.reader(nil)
	if own.enabled(n) {
		t.Breaker, t.Sources["breaker"] = int(own.integer(n.Get("after"), usual, 1, most)), n.Source
	}
	r.err = cmp.Or(r.err, own.err)
}

// readGauges reads the weight and the alarm. A mistake in them is kept in GaugeErr, so that
// stats can report it without also failing for a setting that only a worker needs.
func (l *loader) readGauges(t *Transport, r *reader, n *tree.Node) {
	own := l.reader(t.Sources)
	t.Weight = own.number(n.Get("weight"), t.Weight, 0, math.MaxInt32)
	r.err = cmp.Or(r.err, own.err)
	if age := n.Get("alarm", "max_age"); age != nil {
		t.Alarm.MaxAge = new(own.duration(age))
	}
	if count := n.Get("alarm", "max_count"); count != nil {
		t.Alarm.MaxCount = new(own.integer(count, 0, 0, 1<<53))
	}
	t.Alarm.MaxRuntime = own.duration(n.Get("alarm", "max_runtime"))
	t.GaugeErr = own.err
}

func (t *Transport) needsPHP(setting *tree.Node) {
	t.NeedsPHP = cmp.Or(t.NeedsPHP, needsPHP(t, setting))
}

func needsPHP(t *Transport, setting *tree.Node) error {
	return setting.Errorf("the setting needs the application's PHP code: "+
		"run msgctl setup-bridge, and give transport %q no other handler or relay", t.Name)
}

func (l *loader) readSerializer(t *Transport, r *reader, n *tree.Node) {
	serializer := cmp.Or(n.Get("serializer"), l.settings.Get("serializer", "default_serializer"))
	format := l.settings.Get("serializer", "symfony_serializer", "format")
	opaque := n.Get("claim_check")
	t.Serializer, t.Sources["serializer"] = r.textFrom(serializer)
	switch {
	case t.Serializer == "":
		delete(t.Sources, "serializer")
	case t.Serializer == phpSerializer:
		t.Serializer = "php"
	case t.Serializer != jsonSerializer:
		opaque = serializer
	case cmp.Or(r.text(format), "json") != "json":
		opaque = format
	default:
		t.Serializer = "json"
	}
	t.Opaque = !opaque.Is(tree.Null)
	if t.Opaque {
		t.needsPHP(opaque)
	}
}

// kinds are the DSN schemes that we know, and the kind of transport that each means.
var kinds = map[string]string{
	Doctrine: Doctrine, "sync": "sync", "in-memory": "in-memory", "schedule": "schedule",
	"amqp": "amqp", "amqps": "amqp", "redis": "redis", "rediss": "redis", "valkey": "redis", "valkeys": "redis",
	"sqs": "sqs", "beanstalkd": "beanstalkd",
}

func (l *loader) readDSN(t *Transport, r *reader, dsnNode, optionsNode *tree.Node) {
	dsn := r.text(dsnNode)
	scheme, _, _ := strings.Cut(dsn, ":")
	t.DSN, t.Kind = dsn, cmp.Or(kinds[scheme], "other")
	if sqsURL.MatchString(dsn) {
		t.Kind = "sqs"
	}
	read := map[string]func(*brokerDSN) Broker{"amqp": readAMQP, "redis": l.readRedis, "sqs": readSQS, "beanstalkd": readBeanstalkd}[t.Kind]
	switch {
	case r.err != nil || !strings.Contains(dsn, ":") || !plainWord.MatchString(scheme):
		t.DSN, t.Kind = "", "other"
		r.fail(dsnNode, "not a DSN: write it as in doctrine://default?queue_name=%s", t.Name)
	case t.Kind == Doctrine:
		if optionsNode.Is(tree.Scalar) || optionsNode.Is(tree.List) && len(optionsNode.Items) > 0 {
			r.fail(optionsNode, `expected a map in the form "name: value"`)
		}
		options := map[string]string{}
		for _, option := range optionsNode.Entries() {
			// msgctl does not need the value, so an error in it is ignored
			if slices.Contains(strings.Fields(doctrineOptions.symfonyOnly), option.Key) {
				options[option.Key] = l.reader(t.Sources).text(option)
			} else {
				options[option.Key] = r.text(option)
			}
		}
		var err error
		t.Queue, err = ParseQueue(dsn, options)
		if err != nil {
			r.fail(dsnNode, "%w", err)
		}
		for key := range options {
			if strings.Contains(dsn, key+"=") { // the DSN's value is the one in force
				delete(t.Sources, key)
			}
		}
	case read != nil:
		if d := l.parseBrokerDSN(r, dsn, dsnNode, optionsNode); d != nil {
			settings := read(d)
			if r.err == nil {
				t.Broker = settings
			}
		}
	case !t.InProcess():
		t.Unsupported = true
		r.fail(dsnNode, "msgctl does not support %s transports: leave this one to Symfony's workers", scheme)
	}
}

// link checks the names by which a transport refers to others.
func (l *loader) link(t *Transport, n *tree.Node) error {
	if err := l.linkOutbox(t, n); err != nil {
		return err
	}
	for _, ref := range [][2]string{{"failure_transport", t.FailureTransport}, {"outbox", t.Outbox}, {"relay_to", t.RelayTo}} {
		if at, name := n.Get(ref[0]), ref[1]; t.ConsumeErr == nil && !at.Is(tree.Null) && l.Configured(name) == nil {
			return at.Errorf("%w", l.unknownTransport(name))
		}
	}
	if target := l.Configured(t.RelayTo); t.RoutingKey != nil && (target == nil || target.Err == nil && target.Kind != "amqp") {
		return n.Get("relay_to", "routing_key").
			Errorf("only an amqp:// transport has routing keys: name one in relay_to.transport, or remove the key")
	}
	return nil
}
