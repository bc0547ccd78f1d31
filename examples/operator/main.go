// Command operator is a controller-runtime manager that keeps its CRD migrated.
package main

import (
	"flag"
	"os"

	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/svm-controller/svm-controller/pkg/crdmigrator"
)

// The CRD, and its objects.
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,resourceNames=widgets.example.com,verbs=get;list;watch
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions/status,resourceNames=widgets.example.com,verbs=patch
// +kubebuilder:rbac:groups=example.com,resources=widgets,verbs=get;list;patch
//
// Whether admission could change an object. Without this, each write has a dry run first.
// +kubebuilder:rbac:groups=admissionregistration.k8s.io,resources=mutatingwebhookconfigurations;mutatingadmissionpolicies,verbs=list
//
// Whether every API server stores the new version. Without these, it needs MinAssurance: Assumed.
// +kubebuilder:rbac:urls=/metrics;/flagz;/statusz,verbs=get
// +kubebuilder:rbac:groups=coordination.k8s.io,resources=leases,verbs=list
// +kubebuilder:rbac:groups=discovery.k8s.io,resources=endpointslices,resourceNames=kubernetes,verbs=get
//
// Listing around an unreadable object, and seeing when a full etcd has been compacted.
// +kubebuilder:rbac:groups="",resources=namespaces,verbs=get;list
// +kubebuilder:rbac:groups="",resources=events,verbs=list

func addMigrator(mgr manager.Manager) error {
	migrator, err := crdmigrator.New(mgr.GetConfig(), crdmigrator.Options{CRDs: []string{"widgets.example.com"}})
	if err != nil {
		return err
	}
	return mgr.Add(migrator)
}

func run() error {
	restConfig, err := config.GetConfig()
	if err != nil {
		return err
	}
	mgr, err := manager.New(restConfig, manager.Options{Metrics: server.Options{BindAddress: "0"}})
	if err != nil {
		return err
	}
	if err := addMigrator(mgr); err != nil {
		return err
	}
	return mgr.Start(signals.SetupSignalHandler())
}

func main() {
	flag.Parse()
	log.SetLogger(klog.Background())
	if err := run(); err != nil {
		klog.ErrorS(err, "The operator has stopped")
		os.Exit(1)
	}
}
