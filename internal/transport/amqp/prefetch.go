package amqp

import (
	"errors"
	"slices"
	"strings"
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"

	"msgctl/internal/config"
)

const (
	// shortestPrefetch is the fewest messages that are worth the three round trips of a consumer.
	shortestPrefetch = 8
	// maxPrefetch bounds the memory that is needed if large messages follow small ones, since RabbitMQ has no limit on a prefetch's bytes.
	maxPrefetch = 500
	// shortestLull is how long a consumer waits for its next message, at least. After that, other workers have probably taken it.
	shortestLull = 20 * time.Millisecond
	consumerTag  = "msgctl"
)

// prefetch reads up to count messages through a consumer that lasts only for this call, or fewer if take returns false.
// take gets every message that the broker has sent, so none waits here behind the scheduler's back or has to be requeued.
func (ch *channel) prefetch(queue string, count int, take func(*rabbit.Delivery) (goOn bool)) error {
	start := time.Now()
	if err := ch.Qos(count, 0, false); err != nil {
		return err
	}
	deliveries, err := ch.Consume(queue, consumerTag, false, false, false, false, nil)
	if err != nil {
		return err
	}
	lull := max(shortestLull, 2*time.Since(start))
	timer := time.NewTimer(lull)
	defer timer.Stop()
	for goOn := true; goOn && count > 0; count-- {
		timer.Reset(lull)
		select {
		case d, isOpen := <-deliveries:
			goOn = isOpen && take(&d)
		case <-timer.C:
			goOn = false
		}
	}
	if err := ch.Cancel(consumerTag, false); err != nil {
		return err
	}
	for d := range deliveries {
		take(&d)
	}
	return nil
}

// mayConsume reports whether a queue is known to outlast its consumers. One that is auto-delete would go with all its messages.
// AMQP can tell that only by declaring the queue again, and a refusal closes the channel, so this takes one of its own.
func (d *Driver) mayConsume(ch *channel, queue string) bool {
	if may, isKnown := ch.consumable[queue]; isKnown {
		return may
	}
	var declared config.AMQPEntity
	if i := slices.IndexFunc(d.settings.Queues, func(q config.AMQPEntity) bool { return q.Name == queue }); i >= 0 {
		declared = d.settings.Queues[i]
	}
	trial, err := d.in.current.Load().Channel()
	if err == nil {
		_, err = trial.QueueDeclare(queue, true, false, false, false, table(declared.Arguments))
		_ = trial.Close()
	}
	// RabbitMQ compares the flags before the arguments.
	refusal, isRefusal := errors.AsType[*rabbit.Error](err)
	ch.consumable[queue] = err == nil || isRefusal && strings.Contains(refusal.Reason, "inequivalent arg 'x-")
	return ch.consumable[queue]
}
