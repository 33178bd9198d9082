package redis

import (
	"testing"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/transport/broker"
)

func TestDelayedMessageIsUniqueAndComesBackUnderEverySerializer(t *testing.T) {
	m := envelope.Encoded{Body: `s:1:"é";`, Headers: `{"type":"A"}`}
	packet, _ := broker.Pack(m)
	first, second := member(packet), member(packet)
	for _, settings := range []config.Redis{{}, {Serializer: config.RedisPHP}, {Serializer: config.RedisJSON}} {
		stored := (&Driver{settings: &settings}).wrap(first)
		if got := broker.Unpack("1", unwrap(stored), broker.Anonymous{}); got.Encoded != m || first == second {
			t.Errorf("%s became %+v", stored, got.Encoded)
		}
	}
}
