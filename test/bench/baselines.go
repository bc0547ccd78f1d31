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
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"

	"github.com/svm-controller/svm-controller/test/harness"
)

const (
	bareLoopName     = "bare loop"
	bareLoopInFlight = 64
)

// bareLoop lists the objects' metadata and sends each the same apply as the controller does,
// with no rate limit, retry, status or proof.
func bareLoop(inFlight int) method {
	return func(ctx context.Context, w *workload) (sample, error) {
		client, err := metadata.NewForConfig(w.config)
		if err != nil {
			return sample{}, err
		}
		return w.measure(ctx, func(ctx context.Context) error {
			lists := make([][]metav1.PartialObjectMetadata, len(w.resources))
			if err := harness.Parallel(ctx, len(lists), inFlight, func(ctx context.Context, i int) error {
				list, err := client.Resource(w.resources[i]).List(ctx, metav1.ListOptions{})
				if err == nil {
					lists[i] = list.Items
				}
				return err
			}); err != nil {
				return err
			}
			// Every resource of a workload has the same number of objects.
			each := len(lists[0])
			return harness.Parallel(ctx, len(lists)*each, inFlight, func(ctx context.Context, i int) error {
				return apply(ctx, client, w.resources[i/each], w.kind, &lists[i/each][i%each])
			})
		})
	}
}

func apply(ctx context.Context, client metadata.Interface, resource schema.GroupVersionResource, kind string, object metav1.Object) error {
	body := fmt.Appendf(nil, `{"apiVersion":%q,"kind":%q,"metadata":{"name":%q,"namespace":%q,"uid":%q,"resourceVersion":%q}}`,
		resource.GroupVersion(), kind, object.GetName(), object.GetNamespace(), object.GetUID(), object.GetResourceVersion())
	_, err := client.Resource(resource).Namespace(object.GetNamespace()).
		Patch(ctx, object.GetName(), types.ApplyPatchType, body, metav1.PatchOptions{FieldManager: "bare-loop", Force: new(true)})
	return err
}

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
	return w.measure(ctx, func(ctx context.Context) error { return requestBuiltin(ctx, w.cluster) })
}

func requestBuiltin(ctx context.Context, c *harness.Cluster) error {
	client := c.Kube.StoragemigrationV1().StorageVersionMigrations()
	request, err := client.Create(ctx, &storagemigrationv1.StorageVersionMigration{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "secrets-"},
		Spec:       storagemigrationv1.StorageVersionMigrationSpec{Resource: metav1.GroupResource{Resource: "secrets"}},
	}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("%w; this baseline needs Kubernetes 1.37, and --slow-rounds=0 leaves it out", err)
	}
	return harness.Poll(ctx, time.Hour, func(ctx context.Context) error {
		current, err := client.Get(ctx, request.Name, metav1.GetOptions{})
		if err != nil || meta.IsStatusConditionTrue(current.Status.Conditions, "Succeeded") {
			return err
		}
		err = fmt.Errorf("the built-in migration has the conditions %v", current.Status.Conditions)
		if meta.IsStatusConditionTrue(current.Status.Conditions, "Failed") {
			return harness.Permanent(err)
		}
		return err
	})
}
