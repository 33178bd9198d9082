// Package sqs is Symfony's Amazon SQS transport.
package sqs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"

	"msgctl/internal/config"
	"msgctl/internal/transport"
	"msgctl/internal/transport/broker"
)

// The limits of "Amazon SQS message quotas".
const (
	maxBatch      = 10
	maxAttributes = 10
	maxSize       = 1 << 20 // of a message with its attributes, and of a batch
	maxDelay      = 15 * time.Minute
	// maxHidden leaves a margin to the 12 hours that run from a receive.
	maxHidden = 11 * time.Hour
)

// parallelCalls is how many batches are under way at once.
const parallelCalls = 8

// Driver implements broker.Driver.
type Driver struct {
	settings *config.SQS
	client   *awssqs.Client
	url      atomic.Pointer[string]
	lease    time.Duration
	poller   poller
	logins   transport.Logins
	// redrives is set if the queue has a redrive policy, which counts every receive of a message as a failure.
	redrives atomic.Bool
}

// Open returns a driver, which connects on first use.
func Open(s *config.SQS) (*Driver, error) {
	options := []func(*awsconfig.LoadOptions) error{
		awsconfig.WithRegion(s.Region), awsconfig.WithRetryMaxAttempts(1), awsconfig.WithLogger(logging.Nop{}), // we wait and report ourselves
	}
	if s.AccessKey != "" {
		options = append(options,
			awsconfig.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(s.AccessKey, s.SecretKey, s.SessionToken)))
	}
	cfg, err := awsconfig.LoadDefaultConfig(context.Background(), options...)
	if err != nil {
		return nil, broker.Problem("%v: correct the AWS_* variables, or the files in ~/.aws", err)
	}
	if s.Endpoint != "" {
		cfg.BaseEndpoint = &s.Endpoint
	}
	d := &Driver{settings: s, client: awssqs.NewFromConfig(cfg), lease: s.VisibilityTimeout}
	d.poller.ctx, d.poller.stop = context.WithCancel(context.Background())
	return d, nil
}

// LongestDelay returns how long a queue can delay one message.
func LongestDelay(s *config.SQS) time.Duration {
	if s.FIFO() {
		return 0
	}
	return maxDelay
}

// Join implements broker.Joiner. Claims are refreshed, so a short lease is enough. It also brings a
// message back sooner if a dead worker held it, or if SQS handed it to a poll that we had abandoned.
func (d *Driver) Join(m transport.Member) {
	d.lease = min(cmp.Or(d.lease, maxHidden), m.Timeout, maxHidden)
}

// Lease implements transport.Holder.
func (d *Driver) Lease() time.Duration { return d.lease }

// call makes a request about the queue. more is added to the usual time limit.
func (d *Driver) call(ctx context.Context, more time.Duration, request func(ctx context.Context, url *string) error) error {
	ctx, cancel := context.WithTimeout(ctx, broker.Patience+more)
	defer cancel()
	if d.url.Load() == nil {
		if err := d.CheckSend(ctx); err != nil {
			return err
		}
	}
	return d.explain(request(ctx, d.url.Load()))
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// inBatches calls fn with the indexes of each batch, and fn fills in their results.
func (d *Driver) inBatches(batches [][]int, fn func(batch []int)) {
	var calls sync.WaitGroup
	turns := make(chan struct{}, parallelCalls)
	if d.settings.FIFO() {
		turns = make(chan struct{}, 1)
	}
	for _, batch := range batches {
		turns <- struct{}{}
		calls.Go(func() {
			fn(batch)
			<-turns
		})
	}
	calls.Wait()
}

// Setup implements broker.Driver. As in Symfony, another account's queue is never created.
func (d *Driver) Setup(ctx context.Context) error {
	if err := d.CheckSend(ctx); !errors.Is(err, errNoQueue) {
		return err
	} else if d.settings.Account != "" {
		return broker.Problem("%s has no queue %q in the account %s: create it there, or leave the account out of the DSN",
			d.server(), d.settings.Queue, d.settings.Account)
	}
	if d.settings.FIFO() {
		d.settings.Attributes[string(types.QueueAttributeNameFifoQueue)] = "true"
	}
	ctx, cancel := context.WithTimeout(ctx, broker.Patience)
	defer cancel()
	_, err := d.client.CreateQueue(ctx, &awssqs.CreateQueueInput{
		QueueName: &d.settings.Queue, Attributes: d.settings.Attributes, Tags: d.settings.Tags,
	})
	return d.explain(err)
}

// CheckSend implements transport.Sender.
func (d *Driver) CheckSend(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, broker.Patience)
	defer cancel()
	found, err := d.client.GetQueueUrl(ctx, &awssqs.GetQueueUrlInput{
		QueueName: &d.settings.Queue, QueueOwnerAWSAccountId: optional(d.settings.Account),
	})
	if err == nil {
		d.url.Store(found.QueueUrl)
	}
	return d.explain(err)
}

// CheckReceive implements transport.Holder.
func (d *Driver) CheckReceive(ctx context.Context) error {
	_, err := d.Backlog(ctx)
	return err
}

// Durable implements broker.Driver. SQS keeps whatever it confirms.
func (d *Driver) Durable() transport.Sender { return d }

// Rejection implements broker.Driver.
func (d *Driver) Rejection() error { return d.logins.Rejection() }

// CountReady implements transport.Holder.
func (d *Driver) CountReady(ctx context.Context, limit int) (int, error) {
	b, err := d.Backlog(ctx)
	return int(min(b.Ready, int64(limit))), err
}

// Backlog implements broker.Driver, with SQS's approximate figures.
func (d *Driver) Backlog(ctx context.Context) (transport.Backlog, error) {
	b := transport.Backlog{Delayed: transport.Unknown, InFlight: transport.Unknown, OldestAge: transport.Unknown}
	figures := map[types.QueueAttributeName]*int64{
		types.QueueAttributeNameApproximateNumberOfMessages:           &b.Ready,
		types.QueueAttributeNameApproximateNumberOfMessagesDelayed:    &b.Delayed,
		types.QueueAttributeNameApproximateNumberOfMessagesNotVisible: &b.InFlight,
	}
	err := d.call(ctx, 0, func(ctx context.Context, url *string) error {
		out, err := d.client.GetQueueAttributes(ctx, &awssqs.GetQueueAttributesInput{
			QueueUrl: url, AttributeNames: []types.QueueAttributeName{types.QueueAttributeNameAll},
		})
		if err != nil {
			return err
		}
		d.redrives.Store(out.Attributes[string(types.QueueAttributeNameRedrivePolicy)] != "")
		for name, figure := range figures {
			if n, err := strconv.ParseInt(out.Attributes[string(name)], 10, 64); err == nil {
				*figure = n
			}
		}
		return nil
	})
	return b, err
}

func (d *Driver) server() string { return d.settings.Server() }

var errNoQueue = errors.New("run msgctl setup-transports")

// refusals are the codes that are about a message.
var refusals = []string{"InvalidParameterValue", "InvalidMessageContents", "BatchRequestTooLong", "MissingParameter", "InvalidAttribute"}

func hasCode(code string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(code, part) })
}

// loginFaults are the codes that are about the credentials.
var loginFaults = []string{
	"Signature", "InvalidClientTokenId", "UnrecognizedClient", "InvalidSecurity", "ExpiredToken", "InvalidAccessKeyId",
}

func (d *Driver) explain(err error) error {
	err = d.describe(err)
	d.logins.Note(time.Now(), err)
	return err
}

func (d *Driver) describe(err error) error {
	api, answered := errors.AsType[smithy.APIError](err)
	response, _ := errors.AsType[*awshttp.ResponseError](err)
	switch {
	case err == nil:
		return nil
	case !answered && strings.Contains(err.Error(), "get credentials"): // the SDK gives it no type
		const remedy = "set access_key and secret_key, or the AWS_* variables"
		if errors.Is(err, context.DeadlineExceeded) || errors.As(err, new(net.Error)) || response != nil && response.HTTPStatusCode() >= 500 {
			return broker.Unreachable("the source of the AWS credentials for %s does not answer: check it, or %s", d.server(), remedy)
		}
		return broker.LoginRefused("no AWS credentials were found for %s: %s", d.server(), remedy)
	case !answered:
		return broker.CannotReach(d.server(), err)
	case hasCode(api.ErrorCode(), "NonExistentQueue", "QueueDoesNotExist"):
		return fmt.Errorf("%s has no queue %q: %w", d.server(), d.settings.Queue, errNoQueue)
	default:
		return d.fault(api.ErrorCode(), api.ErrorMessage(), response == nil || response.HTTPStatusCode() < http.StatusInternalServerError)
	}
}

// fault leaves out the text of an error about a signature, which quotes the request with its token.
func (d *Driver) fault(code, text string, sendersFault bool) error {
	switch {
	case !sendersFault || hasCode(code, "Throttl", "OverLimit"):
		return broker.Unreachable("%s: %s: %.200s", d.server(), code, text)
	case hasCode(code, refusals...):
		return broker.Refused("%s: %s: %.200s", d.server(), code, text)
	case hasCode(code, "Signature"):
		text = "the request's signature was refused"
	}
	describe := broker.Problem
	if hasCode(code, loginFaults...) {
		describe = broker.LoginRefused
	}
	return describe("%s: %s: %.200s: check the credentials, their permissions and the DSN", d.server(), code, text)
}

// failures gives the results of a batch that were not a success, by index. An entry that the reply leaves out has failed too.
func (d *Driver) failures(batch []int, succeeded []*string, failed []types.BatchResultErrorEntry, note func(i int, err error)) {
	for _, i := range batch {
		id := strconv.Itoa(i)
		if j := slices.IndexFunc(failed, func(f types.BatchResultErrorEntry) bool { return aws.ToString(f.Id) == id }); j >= 0 {
			note(i, d.fault(aws.ToString(failed[j].Code), aws.ToString(failed[j].Message), failed[j].SenderFault))
		} else if !slices.ContainsFunc(succeeded, func(other *string) bool { return aws.ToString(other) == id }) {
			note(i, broker.Unreachable("%s left a message out of its reply", d.server()))
		}
	}
}
