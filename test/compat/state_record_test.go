package compat_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	svmv1 "github.com/svm-controller/svm-controller/pkg/apis/svm/v1"
	"github.com/svm-controller/svm-controller/test/harness"
)

// recordState has the release leave its state behind, and saves that with nothing changed but white space.
func (s scene) recordState(dir string) {
	save := func(name string, content []byte) {
		var indented bytes.Buffer
		s.Must(json.Indent(&indented, content, "", "  "))
		writeFile(s.t, filepath.Join(dir, name), indented.String())
	}
	saveMigration := func(name, file string) {
		save(file, must(s.Etcd.Get(s.t.Context(), migrationsPrefix+name))(s.t).Kvs[0].Value)
	}

	controller := s.startController()
	saveMigration(s.Migrate(harness.SpecFor(s.finished.GVR("v2"))).Name, finishedFile)

	slowly := harness.SpecFor(s.suspended.GVR("v2"))
	slowly.MaxQPS = 5
	name := s.Submit(slowly)
	s.awaitSome(s.suspended.Prefix(), s.suspended.APIVersion("v2"))
	s.Kubectl("patch", "svm", name, "--type=merge", `--patch={"spec":{"suspend":true}}`)
	s.WaitPhase(name, svmv1.PhaseSuspended)
	saveMigration(name, suspendedFile)
	s.Must(controller.Stop())

	plugin := s.startPlugin(s.Config, "migrate", "secrets", "--key=k2", "--max-qps=5")
	s.awaitSome(harness.SecretsPrefix, "k2")
	s.Must(plugin.Signal(os.Interrupt))
	s.expectExit(plugin, 130)
	save(resumeFile, must(os.ReadFile(must(filepath.Glob(filepath.Join(s.Dir, "kubectl-svm-*.json")))(s.t)[0]))(s.t))

	// The trigger owes every resource, and may do only Secrets. Then it starts a migration that nothing runs.
	controller = s.startController("--controllers=*,auto-trigger-controller", "--auto-trigger-migrate-on-install", "--auto-trigger-include=secrets")
	s.Eventually(func(ctx context.Context) error {
		return s.Cluster.ExpectStored(ctx, harness.SecretsPrefix, map[string]int{"k2": objects})
	})
	s.awaitTriggerRecord(`"started":{}`)
	s.Must(controller.Stop())
	s.startController("--controllers=auto-trigger-controller", "--auto-trigger-include="+s.triggered.Name())
	save(triggerFile, []byte(s.awaitTriggerRecord(s.triggered.Name())))
}

// awaitSome returns once half of the objects are stored in a form.
func (s scene) awaitSome(prefix, form string) {
	s.Eventually(func(ctx context.Context) error {
		forms, err := s.Cluster.Forms(ctx, prefix)
		if err == nil && forms[form] < objects/2 {
			return fmt.Errorf("etcd holds %v", forms)
		}
		return err
	})
}

func (s scene) awaitTriggerRecord(part string) (text string) {
	s.t.Helper()
	s.Eventually(func(ctx context.Context) error {
		holder, err := s.Kube.CoreV1().ConfigMaps(harness.ControllerNamespace).Get(ctx, triggerRecordName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if text = holder.Data[triggerRecordKey]; !strings.Contains(text, part) {
			return fmt.Errorf("the trigger's record lacks %s: %s", part, text)
		}
		return nil
	})
	return text
}
