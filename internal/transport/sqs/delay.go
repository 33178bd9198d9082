package sqs

import (
	"bytes"
	"context"
	"io"

	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// noDelay stands for a DelaySeconds of 0, which the SDK would leave out. SQS would then apply the queue's own delay.
const noDelay = -1

// spellOutNoDelay rewrites noDelay before the request is signed. Quotes in a message are escaped, so no message can match.
func spellOutNoDelay(stack *middleware.Stack) error {
	return stack.Build.Add(middleware.BuildMiddlewareFunc("NoDelay", func(
		ctx context.Context, in middleware.BuildInput, next middleware.BuildHandler,
	) (out middleware.BuildOutput, _ middleware.Metadata, err error) {
		request := in.Request.(*smithyhttp.Request)
		body, err := io.ReadAll(request.GetStream())
		if err == nil { // the space keeps the length
			in.Request, err = request.SetStream(bytes.NewReader(bytes.ReplaceAll(body, []byte(`"DelaySeconds":-1`), []byte(`"DelaySeconds": 0`))))
		}
		if err != nil {
			return out, middleware.Metadata{}, err
		}
		return next.HandleBuild(ctx, in)
	}), middleware.Before)
}
