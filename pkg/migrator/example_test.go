package migrator_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/svm-controller/svm-controller/pkg/migrator"
)

// An operator migrates its own CRD at start-up.
func Example() {
	config, err := clientcmd.BuildConfigFromKubeconfigGetter("", clientcmd.NewDefaultClientConfigLoadingRules().Load)
	if err != nil {
		log.Fatal(err)
	}
	engine, err := migrator.New(config, migrator.DefaultOptions())
	if err != nil {
		log.Fatal(err)
	}
	status, err := engine.Migrate(context.Background(), migrator.Request{
		Resource: schema.GroupVersionResource{Group: "example.com", Resource: "widgets"},
	})
	if err := errors.Join(err, engine.Close()); err != nil {
		log.Fatal(err, status.Failures)
	}
	fmt.Println(status.Message)
}
