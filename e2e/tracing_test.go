package e2e

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"msgctl/internal/testenv"
)

var buildCollector = sync.OnceValues(func() ([]byte, error) {
	return exec.Command("go", "build", "-C", "../internal/testenv/otlpd", "-ldflags=-w", "-o", filepath.Join(tools.Dir, "otlpd")).CombinedOutput()
})

type collector struct{ *project }

// startCollector has the project's commands send their spans to the OpenTelemetry Collector's receiver.
func (p *project) startCollector(protocol string) collector {
	p.t.Helper()
	if out, err := buildCollector(); err != nil {
		p.t.Fatalf("%v: %s", err, out)
	}
	ports := map[string]int{"http/protobuf": started(testenv.FreePort()), "grpc": started(testenv.FreePort())}
	p.launch("", filepath.Join(tools.Dir, "otlpd"), fmt.Sprint(ports["http/protobuf"]), fmt.Sprint(ports["grpc"]), "spans").waitLog("ready")
	p.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", fmt.Sprint("http://127.0.0.1:", ports[protocol]))
	p.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
	return collector{p}
}

func (c collector) spans(n int) []object {
	c.t.Helper()
	c.waitLines("spans", n)
	return parseLines(c.t, c.lines("spans"))
}

const (
	traceID     = "0af7651916cd43dd8448eb211c80319c"
	traceParent = "00-" + traceID + "-b7ad6b7169203331-01"
)

func TestEachKindOfHandlerGetsItsSpansContext(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	collector := p.startCollector("grpc")
	p.setenv("OTEL_SERVICE_NAME", "shop")
	p.exec("CREATE TABLE seen (parent text)")
	posted := make(chan string, 1)
	hook := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { posted <- r.Header.Get("traceparent") }))
	defer hook.Close()
	worker := p.phpWorker(`note('seen', $m['traceparent']); $reply['dispatch'] = [['type' => 'part', 'transport' => 'low']];`)
	for _, handler := range []string{"--exec=echo $TRACEPARENT >> seen", "--worker=" + worker, "--http=" + hook.URL, "--sql=INSERT INTO seen VALUES (@traceparent)"} {
		p.insert("async", "{}", `{"type":"A","traceparent":"`+traceParent+`","tracestate":"a=b"}`)
		p.ok("consume", "async", "--until-empty", handler)
	}
	p.ok("consume", "low", "--until-empty", "--exec=true")
	spans := collector.spans(5)
	for i, seen := range append(p.lines("seen"), <-posted, column[string](p, "TABLE seen")[0]) {
		s := spans[i]
		equal(t, "context", seen, fmt.Sprint("00-", traceID, "-", s["id"], "-01"))
		equal(t, "span", fmt.Sprintln(s["parent"], s["state"], s["resource"].(object)["service.name"]), "b7ad6b7169203331 a=b shop\n")
	}
	equal(t, "parent of the follow-up", spans[4]["parent"], spans[1]["id"])
}

func TestSpanContinuesTheTraceInAStampThroughTheBridge(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony)
	collector := p.startCollector("http/protobuf")
	p.dispatch("high:traced")
	p.drainBridged()
	s := collector.spans(1)[0]
	equal(t, "parent", fmt.Sprintln(s["trace"], s["parent"], s["state"]), traceID+" b7ad6b7169203331 a=b\n")
	equal(t, "what the handler saw", p.lines("traceparent"), []string{fmt.Sprint("00-", traceID, "-", s["id"], "-01")})
}

func TestCollectorThatNeverAnswersHoldsUpNoMessage(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = silent.Close() }()
	p := newProject(t, "")
	p.bulk = true
	p.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://"+silent.Addr().String())
	p.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000")
	p.setenv("OTEL_BSP_EXPORT_TIMEOUT", "3600000")
	p.seed("async", 1, 6000) // which is more than the spans that may wait
	contains(t, p.ok("consume", "async", "--until-empty", "--worker", p.phpWorker("")).all(), "handled=6000", "cannot send spans")

	p.setenv("OTEL_SDK_DISABLED", "true")
	p.seed("async", 1, 1)
	equal(t, "traced", strings.Contains(p.ok("consume", "async", "--until-empty", "--exec=env").all(), "TRACEPARENT"), false)
}

func TestExportersAreAListInAnyLetterCase(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	collector := p.startCollector("http/protobuf")
	for i, exporters := range []string{"OTLP", "console, otlp"} {
		p.setenv("OTEL_TRACES_EXPORTER", exporters)
		p.seed("async", 1, 1)
		p.ok("consume", "async", "--until-empty", "--exec=true")
		equal(t, "spans", len(collector.spans(i+1)), i+1)
	}
}
