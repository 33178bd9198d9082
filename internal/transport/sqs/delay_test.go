package sqs

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/transport"
)

type recorder struct{ body []byte }

func (r *recorder) Do(request *http.Request) (*http.Response, error) {
	r.body, _ = io.ReadAll(request.Body)
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("{}"))}, nil
}

func TestOnlyANewMessageGetsTheQueuesOwnDelay(t *testing.T) {
	sent := &recorder{}
	w := &Driver{settings: &config.SQS{}, client: awssqs.New(awssqs.Options{Region: "eu-west-1", Credentials: aws.AnonymousCredentials{}, HTTPClient: sent})}
	w.url.Store(new("queue"))
	m := envelope.Encoded{Body: `{"DelaySeconds":-1}`, Headers: "[]"}
	_ = w.Send(t.Context(), []transport.Outgoing{{Encoded: m}, {Encoded: m, Hints: &envelope.Hints{Again: true}}}) // the reply confirms neither
	var request struct {
		Entries []struct {
			DelaySeconds *int
			MessageBody  string
		}
	}
	if err := json.Unmarshal(sent.body, &request); err != nil {
		t.Fatal(err)
	}
	if fresh, again := request.Entries[0], request.Entries[1]; fresh.DelaySeconds != nil || again.DelaySeconds == nil || *again.DelaySeconds != 0 || again.MessageBody != m.Body {
		t.Fatalf("sent %s", sent.body)
	}
}
