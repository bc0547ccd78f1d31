package pacing

import (
	"context"

	"k8s.io/client-go/util/flowcontrol"
)

type laneKey struct{}

// WithLane makes a ClientLimiter charge the requests under ctx to a lane.
func WithLane(ctx context.Context, lane *Lane) context.Context {
	return context.WithValue(ctx, laneKey{}, lane)
}

// ClientLimiter returns a limiter for a client-go client that several migrations share.
func ClientLimiter() flowcontrol.RateLimiter {
	return clientLimiter{flowcontrol.NewFakeAlwaysRateLimiter()}
}

// clientLimiter overrides Wait, the only method with which client-go limits a request.
type clientLimiter struct{ flowcontrol.RateLimiter }

func (clientLimiter) Wait(ctx context.Context) error {
	if lane, ok := ctx.Value(laneKey{}).(*Lane); ok {
		return lane.awaitRate(ctx)
	}
	return nil
}
