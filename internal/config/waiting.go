package config

// waitingInfix is the middle of a waiting queue's name, which is FAILURE_TRANSPORT.waiting.BROKER_TRANSPORT.
const waitingInfix = ".waiting."

// WaitingQueueOf returns the queue, in the failure table, in which the delayed messages of a
// RabbitMQ or SQS transport wait. It returns nil for other kinds, and if the failure transport cannot be used.
func (c *Config) WaitingQueueOf(t *Transport) *Transport {
	switch t.Broker.(type) {
	case *AMQP, *SQS:
	default:
		return nil
	}
	failure, err := c.FailureTransportOf(t)
	if err != nil {
		return nil
	}
	failure = c.FailureTable(failure)
	waiting := c.newTransport(failure.Name + waitingInfix + t.Name)
	waiting.Queue, waiting.Alarm, waiting.Weight, waiting.WaitsFor = failure.Queue, t.Alarm, t.Weight, t
	waiting.Queue.Name += waitingInfix + t.Name
	return waiting
}

// WaitingQueue returns the waiting queue of that name, or nil.
func (c *Config) WaitingQueue(name string) *Transport {
	for _, t := range c.Transports {
		if waiting := c.WaitingQueueOf(t); waiting != nil && waiting.Name == name {
			return waiting
		}
	}
	return nil
}
