// Command svm-controller runs StorageVersionMigrations.
package main

import (
	"os"

	"k8s.io/apiserver/pkg/server"
	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"          // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // client and leader election metrics

	"github.com/svm-controller/svm-controller/cmd/svm-controller/app"
)

//go:generate go run ./flagdoc ../../docs/reference/flags.md
//go:generate go run ./metricdoc ../../docs/reference/metrics.md
//go:generate go run ./fielddoc ../../deploy/crd/svm.dev_storageversionmigrations.yaml ../../docs/reference/fields.md

func main() {
	cmd := app.NewCommand()
	cmd.SetContext(server.SetupSignalContext())
	os.Exit(cli.Run(cmd))
}
