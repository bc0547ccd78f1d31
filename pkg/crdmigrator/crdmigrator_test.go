package crdmigrator

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/svm-controller/svm-controller/pkg/migrator"
)

func TestNewNamesEachBadOption(t *testing.T) {
	widgets := []string{"widgets.example.com"}
	config := &rest.Config{Host: "https://127.0.0.1:1"}
	for want, options := range map[string]Options{
		"names no CRD":       {},
		`"widgets"`:          {CRDs: []string{"widgets"}},
		`"Widget.a.com"`:     {CRDs: []string{"Widget.a.com"}},
		`"deployments.apps"`: {CRDs: []string{"deployments.apps"}},
		"Backup must be set": {CRDs: widgets, Pruning: migrator.PruningAllow},
		"mutation must be":   {CRDs: widgets, Mutation: "allow"},
		"MaxBackoff":         {CRDs: widgets, MaxBackoff: time.Second},
		"QPS":                {CRDs: widgets, Engine: &migrator.Options{}},
	} {
		if _, err := New(config, options); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("want an error with %s, got %v", want, err)
		}
	}
	if m, err := New(config, Options{CRDs: widgets, Backoff: 2 * time.Hour}); err != nil || !m.NeedLeaderElection() {
		t.Errorf("got %v", err)
	}
}

func TestOnlyATrimIsASuccess(t *testing.T) {
	reports := func(reason string) []migrator.ObjectReport {
		return []migrator.ObjectReport{{Namespace: "shop", Name: "one", Reason: reason, Message: "why"}}
	}
	for want, got := range map[string]error{
		"<nil>": explain(migrator.Status{Findings: reports(migrator.FindingPruned)}, nil),
		"status.storedVersions was not trimmed: why": explain(migrator.Status{Findings: reports(migrator.FindingOldVersionInUse)}, nil),
		"failed. The first is shop/one: why":         explain(migrator.Status{Failures: reports("Invalid")}, errors.New("failed")),
	} {
		if fmt.Sprint(got) != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}
