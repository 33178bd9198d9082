package amqp

import (
	"slices"
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"
)

// While a few dozen acknowledgements wait for a quorum queue's disk, RabbitMQ holds back the next, and drops them if the channel closes.
// Nothing tells when they are stored. So we send as few as we can, and close a channel no sooner than settlingTime after the last.
const settlingTime = 200 * time.Millisecond

// deliveries are what a channel has been given. Their tags count from 1.
type deliveries struct {
	lastTag   uint64
	unsettled []uint64 // in order
	settledAt time.Time
}

// noteDelivery also notes any earlier tag that we have not seen, so that no acknowledgement covers it.
func (d *deliveries) noteDelivery(tag uint64) {
	for d.lastTag < tag {
		d.lastTag++
		d.unsettled = append(d.unsettled, d.lastTag)
	}
}

// noteSettled returns the lowest tag that is still unsettled, or else the next to come.
func (d *deliveries) noteSettled(tags map[uint64]bool) uint64 {
	d.settledAt = time.Now()
	d.unsettled = slices.DeleteFunc(d.unsettled, func(tag uint64) bool { return tags[tag] })
	if len(d.unsettled) == 0 {
		return d.lastTag + 1
	}
	return d.unsettled[0]
}

// settle sends one acknowledgement for all the deliveries that have no unsettled one before them.
func (ch *channel) settle(receipts []receipt) error {
	tags := make(map[uint64]bool, len(receipts))
	for _, r := range receipts {
		if r.channel != ch {
			return rabbit.ErrClosed
		}
		tags[r.tag] = true
	}
	firstUnsettled := ch.noteSettled(tags)
	var upTo uint64
	for _, r := range receipts {
		var err error
		switch {
		case r.rejected: // as Symfony does, so that the queue's dead-letter exchange gets it
			err = ch.Reject(r.tag, false)
		case r.tag > firstUnsettled:
			err = ch.Ack(r.tag, false)
		default:
			upTo = max(upTo, r.tag)
		}
		if err != nil {
			return err
		}
	}
	if upTo == 0 {
		return nil
	}
	return ch.Ack(upTo, true)
}
