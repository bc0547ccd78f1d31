package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/svm-controller/svm-controller/test/harness"
)

const child = `apiVersion: v1
kind: ConfigMap
metadata:
  name: child
  namespace: %s
  ownerReferences: [{apiVersion: %s, kind: Widget, name: %s, uid: %s}]
`

// unattended has a CRD and a controller of its own, since the later steps show what a person does.
func (d *demo) unattended(ctx context.Context) (err error) {
	const controllers = "--controllers=*,auto-trigger-controller,references-controller"
	d.screen.command("svm-controller '" + controllers + "' &")
	d.controller, err = d.cluster.StartController(ctx, controllers, quickSettle)
	if err != nil {
		return err
	}
	if err := d.installFirstRelease(ctx); err != nil {
		return err
	}
	d.screen.print("A GitOps tool applies the release that stores v2, and at once the one that drops v1.")
	if err := d.applyRelease(ctx, "v1", "v2"); err != nil {
		return err
	}
	if d.applyRelease(ctx, "v2") == nil {
		return errors.New("the API server has accepted a release that drops a stored version")
	}
	d.screen.print("The API server refuses that one, since objects are stored in v1. The tool retries.")
	began := time.Now()
	if err := harness.Poll(ctx, harness.Timeout, func(ctx context.Context) error { return d.applyRelease(ctx, "v2") }); err != nil {
		return err
	}
	d.screen.print("It is accepted after %s. Meanwhile:", time.Since(began).Round(time.Second))
	return errors.Join(d.showUnattendedResult(ctx), d.controller.Stop())
}

func (d *demo) installFirstRelease(ctx context.Context) error {
	c := d.cluster
	d.crd = harness.Widgets{Group: "gitops.example.com"}
	d.screen.print("An operator's first release has %d Widgets in v1. One of them owns a ConfigMap.", d.widgets)
	if err := d.applyRelease(ctx, "v1"); err != nil {
		return err
	}
	if err := c.WaitServed(ctx, d.crd.GVR("v1")); err != nil {
		return err
	}
	if err := c.SeedWidgets(ctx, d.crd, namespace, d.widgets); err != nil {
		return err
	}
	widgets, err := c.Snapshot(ctx, d.crd.GVR("v1"))
	if err != nil {
		return err
	}
	owner := widgets[namespace+"/"+harness.WidgetName(0)]
	path, err := c.WriteFile("child-*.yaml", fmt.Appendf(nil, child, namespace, owner.GetAPIVersion(), owner.GetName(), owner.GetUID()))
	if err == nil {
		_, err = c.Kubectl(ctx, "apply", "-f", path)
	}
	return err
}

func (d *demo) showUnattendedResult(ctx context.Context) error {
	c := d.cluster
	var events string
	err := harness.Poll(ctx, harness.Timeout, func(ctx context.Context) (err error) {
		events, err = c.Kubectl(ctx, "get", "events", "--field-selector=reason=ReferencesMoved", "--output=jsonpath={.items[*].message}")
		if err == nil && events == "" {
			return errors.New("no reference has been moved")
		}
		return err
	})
	if err != nil {
		return err
	}
	d.screen.command("kubectl get svm")
	table, err := c.Kubectl(ctx, "get", "svm")
	d.screen.print("%s\nAn Event on the CRD says: %s", table, events)
	return errors.Join(err, c.ExpectStored(ctx, d.crd.Prefix(), map[string]int{d.crd.APIVersion("v2"): d.widgets}))
}
