package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"time"

	storagemigrationv1 "k8s.io/api/storagemigration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/svm-controller/svm-controller/test/harness"
)

// kubectlReplace is the recipe in Kubernetes' documentation.
func kubectlReplace(ctx context.Context, w *workload) (sample, error) {
	kubectl, err := harness.KubernetesBinary(ctx, "kubectl")
	if err != nil {
		return sample{}, err
	}
	cmd := exec.Command("sh", "-c", `"$0" get secrets --all-namespaces -o json | "$0" replace -f -`, kubectl)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+w.cluster.Kubeconfig, "KUBECACHEDIR="+w.cluster.Kubeconfig+"-cache")
	return w.measure(ctx, func(ctx context.Context) error {
		process, err := w.cluster.StartProcess("kubectl", cmd)
		if err != nil {
			return err
		}
		result, err := process.Wait(ctx)
		if err == nil && result.ExitCode != 0 {
			return fmt.Errorf("kubectl failed\n%s", process.Tail())
		}
		return err
	})
}

// builtinMigrator times kube-controller-manager's migrator from request to Succeeded, with its
// default limits and after its garbage collector has synced.
func builtinMigrator(ctx context.Context, w *workload) (sample, error) {
	process, err := w.cluster.StartGarbageCollector(ctx, "--controllers=storage-version-migrator-controller")
	if err != nil {
		return sample{}, fmt.Errorf("%w; --slow-rounds=0 leaves this baseline out", err)
	}
	defer process.Kill()
	ctx, cancel := process.WhileRunning(ctx)
	defer cancel()
	return w.measure(ctx, func(ctx context.Context) error { return requestBuiltin(ctx, w) })
}

func requestBuiltin(ctx context.Context, w *workload) error {
	client := w.cluster.Kube.StoragemigrationV1().StorageVersionMigrations()
	var names []string
	for _, resource := range w.resources {
		request, err := client.Create(ctx, &storagemigrationv1.StorageVersionMigration{
			ObjectMeta: metav1.ObjectMeta{GenerateName: resource.Resource + "-"},
			Spec:       storagemigrationv1.StorageVersionMigrationSpec{Resource: metav1.GroupResource(resource.GroupResource())},
		}, metav1.CreateOptions{})
		if err != nil {
			return fmt.Errorf("%w; this baseline needs Kubernetes 1.37, and --slow-rounds=0 leaves it out", err)
		}
		names = append(names, request.Name)
	}
	for _, name := range names {
		err := harness.Poll(ctx, time.Hour, func(ctx context.Context) error {
			current, err := client.Get(ctx, name, metav1.GetOptions{})
			if err != nil || meta.IsStatusConditionTrue(current.Status.Conditions, "Succeeded") {
				return err
			}
			err = fmt.Errorf("the built-in migration has the conditions %v", current.Status.Conditions)
			if meta.IsStatusConditionTrue(current.Status.Conditions, "Failed") {
				return harness.Permanent(err)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
