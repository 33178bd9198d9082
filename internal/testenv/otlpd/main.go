// Command otlpd runs the OpenTelemetry Collector's OTLP receiver on two loopback ports, for HTTP and
// for gRPC, and appends each span to a file as a line of JSON. It is a module of its own, for its many dependencies.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"

	"go.opentelemetry.io/collector/component/componenttest"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/receiver/receivertest"
)

func main() {
	file, err := os.OpenFile(os.Args[3], os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	check(err)
	sink, err := consumer.NewTraces(func(_ context.Context, traces ptrace.Traces) error {
		for _, resource := range traces.ResourceSpans().All() {
			for _, scope := range resource.ScopeSpans().All() {
				for _, s := range scope.Spans().All() {
					check(json.NewEncoder(file).Encode(map[string]any{
						"name": s.Name(), "kind": s.Kind().String(), "trace": s.TraceID().String(),
						"id": s.SpanID().String(), "parent": s.ParentSpanID().String(),
						"state": s.TraceState().AsRaw(), "status": s.Status().Code().String(), "error": s.Status().Message(),
						"attributes": s.Attributes().AsRaw(), "resource": resource.Resource().Attributes().AsRaw(),
					}))
				}
			}
		}
		return nil
	})
	check(err)
	factory := otlpreceiver.NewFactory()
	config := factory.CreateDefaultConfig()
	check(confmap.NewFromStringMap(map[string]any{
		"protocols::http::endpoint": "127.0.0.1:" + os.Args[1], "protocols::grpc::endpoint": "127.0.0.1:" + os.Args[2],
	}).Unmarshal(config))
	receiver, err := factory.CreateTraces(context.Background(), receivertest.NewNopSettings(factory.Type()), config, sink)
	check(err)
	check(receiver.Start(context.Background(), componenttest.NewNopHost()))
	log.Print("ready")
	select {}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
