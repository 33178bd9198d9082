package sqs

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

func TestHeadersPastTheLimitOfAttributesComeBackWhole(t *testing.T) {
	headers := map[string]json.RawMessage{`X-Message-Stamp-A\B`: []byte(`"[]"`), "empty": []byte(`""`), "number": []byte(`5`)}
	for n := range 15 {
		headers[fmt.Sprint("h", n)] = []byte(`"text"`)
	}
	sent := attributes(maps.Clone(headers))
	m, _ := received(types.Message{MessageAttributes: sent})
	if got, err := m.HeaderMap(); len(sent) > maxAttributes || !reflect.DeepEqual(got, headers) {
		t.Fatalf("%d attributes gave %s and %v", len(sent), got, err)
	}
}
