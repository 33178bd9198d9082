package main

import (
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"msgctl/internal/testenv"
)

// readSQS sets no target, since the emulator itself slows down as its queue grows.
func (b *bench) readSQS() {
	const n, page = 2 * few, 10
	server := must(testenv.StartSQS())
	defer server.Close()
	address := fmt.Sprint("http://127.0.0.1:", server.Port)
	client := sqs.New(sqs.Options{Region: "eu-west-1", BaseEndpoint: &address, Credentials: aws.AnonymousCredentials{}})
	bare := func() {
		queue := must(client.GetQueueUrl(b.ctx, &sqs.GetQueueUrlInput{QueueName: new("async")})).QueueUrl
		for range n / page {
			received := must(client.ReceiveMessage(b.ctx, &sqs.ReceiveMessageInput{QueueUrl: queue, MaxNumberOfMessages: page}))
			expect("messages received", len(received.Messages), page)
			var entries []types.DeleteMessageBatchRequestEntry
			for _, m := range received.Messages {
				entries = append(entries, types.DeleteMessageBatchRequestEntry{Id: m.MessageId, ReceiptHandle: m.ReceiptHandle})
			}
			must(client.DeleteMessageBatch(b.ctx, &sqs.DeleteMessageBatchInput{QueueUrl: queue, Entries: entries}))
		}
	}
	read := func(n int) float64 { return b.readThrough(server, server.Port, n) }
	f := b.atTwoSizes("Reading from an emulator of SQS", n, read, side{"Limit: a bare client", func() float64 {
		b.fillBroker(server, n)
		return milliseconds(bare)
	}})
	b.report("rate over the bare client's", ratio(f[2], f[1]))
}
