package rotation

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/test/harness"
)

const busyNamespace = "busy"

// busyClient writes one Secret through one server, again and again.
type busyClient struct {
	h            *harness.T
	server       *harness.APIServer
	name         string
	oldNamespace string
	// acknowledged is the last value that the server said it had stored.
	acknowledged int64
}

// keepBusy writes a Secret through each server, and reads it and an old one through each. The function that it
// returns ends that, and fails the test if a request failed for want of a key, or if a write was lost.
func keepBusy(t *testing.T, h *harness.T, oldNamespace string) (stop func()) {
	h.EnsureNamespace(busyNamespace)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	var clients []*busyClient
	for i, server := range h.Servers {
		c := &busyClient{h: h, server: server, name: harness.SecretName(i), oldNamespace: oldNamespace}
		clients = append(clients, c)
		_, err := server.Kube.CoreV1().Secrets(busyNamespace).Create(ctx, harness.NewSecret(c.name, 16), metav1.CreateOptions{})
		if !apierrors.IsAlreadyExists(err) {
			h.Must(err)
		}
		h.Must(c.write(ctx))
		running.Go(func() {
			for pause := time.Tick(250 * time.Millisecond); ctx.Err() == nil; <-pause {
				if err := c.writeAndRead(ctx); err != nil {
					t.Errorf("a client: %v", err)
					cancel()
				}
			}
		})
	}
	t.Cleanup(running.Wait)
	return func() {
		cancel()
		running.Wait()
		for _, c := range clients {
			secret, err := c.server.Kube.CoreV1().Secrets(busyNamespace).Get(t.Context(), c.name, metav1.GetOptions{})
			h.Must(err)
			if stored, _ := strconv.ParseInt(string(secret.Data["value"]), 10, 64); stored < c.acknowledged {
				t.Errorf("%s has lost its last write", c.name)
			}
		}
	}
}

func (c *busyClient) write(ctx context.Context) error {
	value := time.Now().UnixNano()
	secret := harness.NewSecret(c.name, 0)
	secret.Data["value"] = strconv.AppendInt(nil, value, 10)
	_, err := c.server.Kube.CoreV1().Secrets(busyNamespace).Update(ctx, secret, metav1.UpdateOptions{})
	if err == nil {
		c.acknowledged = value
	}
	return err
}

// writeAndRead returns only an error that comes from a missing key, since servers go down all the time.
func (c *busyClient) writeAndRead(ctx context.Context) error {
	if err := c.write(ctx); lacksKey(err) {
		return err
	}
	for _, reader := range c.h.Servers {
		for _, namespace := range []string{busyNamespace, c.oldNamespace} {
			if _, err := reader.Kube.CoreV1().Secrets(namespace).Get(ctx, c.name, metav1.GetOptions{}); lacksKey(err) {
				return err
			}
		}
	}
	return nil
}
