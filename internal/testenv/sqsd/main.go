// Command sqsd serves goaws, an SQS emulator, on a loopback port. It adds what that
// lacks: delays and partial failures in a batch, ChangeMessageVisibilityBatch, the group
// of a received message and the characters allowed in it, a count of ready ones, and queues that outlast a SIGTERM.
//
// An entry whose body holds "sqs:refuse" is refused, and one with "sqs:flaky" fails at its first try.
// A message with "sqs:lapsed" can be deleted, but not hidden for longer.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/signal"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/Admiral-Piett/goaws/app/gosqs"
	"github.com/Admiral-Piett/goaws/app/models"
	"github.com/Admiral-Piett/goaws/app/router"
	"github.com/sirupsen/logrus"
)

const (
	jsonType  = "application/x-amz-json-1.0"
	stateFile = "queues.json"
)

var validGroup = regexp.MustCompile(`^[[:alnum:][:punct:]]{1,128}$`)

type object = map[string]any

type emulator struct {
	mu                    sync.Mutex // goaws reads its queues without a lock
	goaws                 http.Handler
	tried, groups, lapsed sync.Map // by body, by message id, and by receipt
}

func main() {
	logrus.SetOutput(io.Discard)
	models.CurrentEnvironment = models.Environment{
		Host: "127.0.0.1", Port: os.Args[1], AccountID: "1", EnableDuplicates: true,
		QueueAttributeDefaults: models.EnvQueueAttributes{VisibilityTimeout: 30, MaximumMessageSize: 1 << 20},
	}
	if saved, err := os.ReadFile(stateFile); err == nil {
		_ = json.Unmarshal(saved, &models.SyncQueues.Queues)
	}
	e, stop := &emulator{goaws: router.New()}, make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	go gosqs.PeriodicTasks(100*time.Millisecond, nil)
	go func() { log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[1], e)) }()
	<-stop
	e.mu.Lock()
	models.SyncQueues.Lock()
	state, _ := json.Marshal(models.SyncQueues.Queues)
	if err := os.WriteFile(stateFile, state, 0o600); err != nil {
		log.Fatal(err)
	}
}

func (e *emulator) pass(contentType, action, body string) *httptest.ResponseRecorder {
	request, reply := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)), httptest.NewRecorder()
	request.Header.Set("Content-Type", contentType)
	request.Header.Set("X-Amz-Target", "AmazonSQS."+action)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.goaws.ServeHTTP(reply, request)
	return reply
}

func (e *emulator) call(action string, input object) (output object, status int) {
	body, _ := json.Marshal(input)
	reply := e.pass(jsonType, action, string(body))
	_ = json.Unmarshal(reply.Body.Bytes(), &output)
	return output, reply.Code
}

// await is a long poll that does not hold the lock.
func await(r *http.Request, seconds float64, try func() (done bool)) {
	for end := time.Now().Add(time.Duration(seconds) * time.Second); r.Context().Err() == nil && !try() && time.Now().Before(end); {
		time.Sleep(25 * time.Millisecond)
	}
}

func (e *emulator) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	if contentType := r.Header.Get("Content-Type"); contentType != jsonType { // from PHP
		form, _ := url.ParseQuery(string(body))
		wait, _ := strconv.ParseFloat(form.Get("WaitTimeSeconds"), 64)
		form.Del("WaitTimeSeconds")
		reply := httptest.NewRecorder()
		await(r, wait, func() bool {
			reply = e.pass(contentType, "", form.Encode())
			return bytes.Contains(reply.Body.Bytes(), []byte("<Message>"))
		})
		w.WriteHeader(reply.Code)
		_, _ = w.Write(reply.Body.Bytes())
		return
	}
	var input object
	_ = json.Unmarshal(body, &input)
	output, status := e.answer(r, strings.TrimPrefix(r.Header.Get("X-Amz-Target"), "AmazonSQS."), input)
	w.Header().Set("Content-Type", jsonType)
	w.WriteHeader(max(status, http.StatusOK))
	_ = json.NewEncoder(w).Encode(output)
}

func (e *emulator) answer(r *http.Request, action string, input object) (output object, status int) {
	switch action {
	case "SendMessageBatch", "ChangeMessageVisibilityBatch":
		return e.batch(strings.TrimSuffix(action, "Batch"), input), http.StatusOK
	case "ReceiveMessage":
		wait, _ := input["WaitTimeSeconds"].(float64)
		delete(input, "WaitTimeSeconds")
		var messages []any
		await(r, wait, func() bool {
			output, status = e.call(action, input)
			messages, _ = output["Messages"].([]any)
			return len(messages) > 0 || status != http.StatusOK
		})
		for _, m := range messages {
			if strings.Contains(m.(object)["Body"].(string), "sqs:lapsed") {
				e.lapsed.Store(m.(object)["ReceiptHandle"], true)
			}
			if group, _ := e.groups.Load(m.(object)["MessageId"]); group != nil {
				m.(object)["Attributes"] = object{"MessageGroupId": group}
			}
		}
		return output, status
	}
	output, status = e.call(action, input)
	if figures, ok := output["Attributes"].(object); ok {
		all, _ := strconv.Atoi(fmt.Sprint(figures["ApproximateNumberOfMessages"]))
		hidden, _ := strconv.Atoi(fmt.Sprint(figures["ApproximateNumberOfMessagesNotVisible"]))
		figures["ApproximateNumberOfMessages"] = strconv.Itoa(all - hidden)
	}
	return output, status
}

func (e *emulator) batch(action string, input object) object {
	var successful, failed []object
	for _, item := range input["Entries"].([]any) {
		entry := maps.Clone(item.(object))
		entry["QueueUrl"] = input["QueueUrl"]
		body, _ := entry["MessageBody"].(string)
		fail := func(code any, sendersFault bool) {
			failed = append(failed, object{"Id": entry["Id"], "Code": code, "Message": "as the emulator says", "SenderFault": sendersFault})
		}
		if _, again := e.tried.Swap(body, true); strings.Contains(body, "sqs:flaky") && !again {
			fail("InternalError", false)
		} else if strings.Contains(body, "sqs:refuse") {
			fail("InvalidMessageContents", true)
		} else if group, given := entry["MessageGroupId"].(string); given && !validGroup.MatchString(group) {
			fail("InvalidParameterValue", true)
		} else if _, lapsed := e.lapsed.Load(entry["ReceiptHandle"]); lapsed {
			fail("MessageNotInflight", true)
		} else if output, status := e.call(action, entry); status != http.StatusOK {
			fail(output["Code"], true)
		} else {
			e.groups.Store(output["MessageId"], entry["MessageGroupId"])
			successful = append(successful, object{
				"Id": entry["Id"], "MessageId": output["MessageId"], "MD5OfMessageBody": output["MD5OfMessageBody"],
			})
		}
	}
	return object{"Successful": successful, "Failed": failed}
}
