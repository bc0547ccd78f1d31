package model

import (
	"bytes"
	"cmp"
	"reflect"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
)

// Comparison says how a CRD that is about to be applied differs from the one in the cluster. It judges nothing.
type Comparison struct {
	Live, Next *Definition
	// Shared has the versions of both.
	Shared []string
	// RemovedStored has the versions that status.storedVersions lists, and Next lacks.
	RemovedStored []string
	// SameSchema has the shared versions that prune, default and validate as before.
	SameSchema []string
	// StorageRemoved means that Next lacks the version in which Live stores objects.
	StorageRemoved bool
	WebhookRemoved bool
}

// Compare takes two results of WithSchemas.
func Compare(live, next *Definition) Comparison {
	c := Comparison{
		Live:           live,
		Next:           next,
		Shared:         slices.DeleteFunc(live.VersionNames(), func(name string) bool { return !next.Has(name) }),
		RemovedStored:  slices.DeleteFunc(slices.Clone(live.Status.StoredVersions), next.Has),
		StorageRemoved: !next.Has(live.Storage().Name),
		WebhookRemoved: live.ConvertsByWebhook() && !next.ConvertsByWebhook(),
	}
	for _, name := range c.Shared {
		before, _ := live.Version(name)
		after, _ := next.Version(name)
		sameRules := reflect.DeepEqual(before.Schema, after.Schema) && reflect.DeepEqual(before.Subresources, after.Subresources)
		if sameRules && live.Spec.PreserveUnknownFields == next.Spec.PreserveUnknownFields {
			c.SameSchema = append(c.SameSchema, name)
		}
	}
	return c
}

// SameConversion reports whether both have no webhook, or the same one. A release often leaves the caBundle to an injector.
func (c Comparison) SameConversion() bool {
	before := c.Live.WebhookConfig()
	after := c.Next.WebhookConfig()
	sameStrategy := c.Live.ConvertsByWebhook() == c.Next.ConvertsByWebhook()
	sameAddress := reflect.DeepEqual(before.URL, after.URL) && reflect.DeepEqual(before.Service, after.Service)
	sameCA := len(after.CABundle) == 0 || bytes.Equal(before.CABundle, after.CABundle)
	return sameStrategy && sameAddress && sameCA
}

// Unserved returns the versions that clients can use under Live, and cannot under Next.
func (c Comparison) Unserved() []string {
	return slices.DeleteFunc(c.Live.ServedVersions(), c.Next.Serves)
}

// RemovesVersions reports whether Next lacks any version of Live.
func (c Comparison) RemovesVersions() bool {
	return slices.ContainsFunc(c.Live.VersionNames(), func(name string) bool { return !c.Next.Has(name) })
}

// WebhookConfig says how to reach the conversion webhook. It is empty if there is none.
func (d *Definition) WebhookConfig() apiextensionsv1.WebhookClientConfig {
	webhook := cmp.Or(d.Spec.Conversion.Webhook, &apiextensionsv1.WebhookConversion{})
	return *cmp.Or(webhook.ClientConfig, &apiextensionsv1.WebhookClientConfig{})
}
