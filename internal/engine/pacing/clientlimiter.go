package pacing

import (
	"context"

	"k8s.io/client-go/util/flowcontrol"
)

type flowKey struct{}

// WithFlow makes a ClientLimiter charge the requests under ctx to a flow.
func WithFlow(ctx context.Context, flow *Flow) context.Context {
	return context.WithValue(ctx, flowKey{}, flow)
}

// ClientLimiter returns a limiter for a client-go client that several migrations share.
func ClientLimiter() flowcontrol.RateLimiter {
	return clientLimiter{RateLimiter: flowcontrol.NewFakeAlwaysRateLimiter()}
}

// clientLimiter overrides Wait, the only method with which client-go limits a request.
type clientLimiter struct{ flowcontrol.RateLimiter }

func (clientLimiter) Wait(ctx context.Context) error {
	if flow, ok := ctx.Value(flowKey{}).(*Flow); ok {
		return flow.awaitRate(ctx)
	}
	return nil
}
