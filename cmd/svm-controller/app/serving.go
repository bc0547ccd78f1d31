package app

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"time"

	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/healthz"
	controllermanager "k8s.io/controller-manager/app"
	managerhealthz "k8s.io/controller-manager/pkg/healthz"
)

const servingShutdownTimeout = 2 * time.Second

// serve starts the HTTPS endpoints. The function it returns stops them and waits.
func (o *options) serve(ctx context.Context, live, ready healthz.HealthChecker) (stop func(), err error) {
	if o.serving.BindPort == 0 {
		return func() {}, nil
	}
	var (
		serving *server.SecureServingInfo
		authn   server.AuthenticationInfo
		authz   server.AuthorizationInfo
	)
	if err := o.serving.MaybeDefaultWithSelfSignedCerts("localhost", nil, []net.IP{net.IPv4(127, 0, 0, 1)}); err != nil {
		return nil, fmt.Errorf("creating a self-signed certificate: %w", err)
	}
	if err := o.serving.ApplyTo(&serving); err != nil {
		return nil, fmt.Errorf("serving on --secure-port: %w", err)
	}
	o.authn.RemoteKubeConfigFile = cmp.Or(o.authn.RemoteKubeConfigFile, o.kubeconfig)
	if err := o.authn.ApplyTo(&authn, serving, nil); err != nil {
		return nil, fmt.Errorf("setting up delegated authentication: %w", err)
	}
	o.authz.RemoteKubeConfigFile = cmp.Or(o.authz.RemoteKubeConfigFile, o.kubeconfig)
	if err := o.authz.ApplyTo(&authz); err != nil {
		return nil, fmt.Errorf("setting up delegated authorization: %w", err)
	}

	mux := controllermanager.NewBaseHandler(&o.debugging, managerhealthz.NewMutableHealthzHandler(healthz.PingHealthz, live))
	mux.Unregister("/configz") // there is no component config to show
	healthz.InstallLivezHandler(mux, healthz.PingHealthz, live)
	healthz.InstallReadyzHandler(mux, ready)

	// The probes must keep answering while a shutdown saves its checkpoints.
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stopped, _, err := serving.Serve(controllermanager.BuildHandlerChain(mux, &authz, &authn), servingShutdownTimeout, ctx.Done())
	if err != nil {
		cancel()
		return nil, fmt.Errorf("serving on --secure-port: %w", err)
	}
	return func() {
		cancel()
		<-stopped
	}, nil
}
