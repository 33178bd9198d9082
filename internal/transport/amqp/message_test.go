package amqp

import (
	"errors"
	"strings"
	"testing"

	rabbit "github.com/rabbitmq/amqp091-go"

	"msgctl/internal/envelope"
	"msgctl/internal/transport"
)

func TestCopyKeepsTheMessageAndDropsWhatTheBrokerActsOn(t *testing.T) {
	m := received(nil, "orders", &rabbit.Delivery{
		Body: []byte("{}"), ContentType: "application/json", CorrelationId: "c1", Priority: 3, Expiration: "5", UserId: "someone",
		Headers: rabbit.Table{"type": "A", "n": int64(7), "CC": []any{"other"}, "x-death": []any{}, deliveryCount: int64(2)},
	})
	p, _, err := publishing(m.Encoded, m.Hints)
	if err != nil || len(p.Headers) != 2 || p.Headers["type"] != "A" || p.Headers["n"] != int64(7) || p.Expiration != "" || p.UserId != "" ||
		string(p.Body) != "{}" || p.ContentType != "application/json" || p.CorrelationId != "c1" || p.Priority != 3 || p.DeliveryMode != rabbit.Persistent {
		t.Fatalf("got %+v and %v", p, err)
	}
}

func TestHeaderThatAMQPCannotCarryIsRefused(t *testing.T) {
	m := envelope.Encoded{Headers: `{"` + strings.Repeat("x", maxShort+1) + `":1}`}
	if _, _, err := publishing(m, &envelope.Hints{}); !errors.Is(err, transport.ErrRefused) {
		t.Fatal(err)
	}
}
