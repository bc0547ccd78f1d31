// Command embed shows how an operator migrates its own resource with pkg/migrator:
//
//	go run ./examples/embed widgets.example.com
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/svm-controller/svm-controller/pkg/migrator"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: embed RESOURCE.GROUP")
	}
	if err := migrate(context.Background(), schema.ParseGroupResource(os.Args[1])); err != nil {
		log.Fatal(err)
	}
}

func migrate(ctx context.Context, resource schema.GroupResource) error {
	config, err := clientcmd.BuildConfigFromKubeconfigGetter("", clientcmd.NewDefaultClientConfigLoadingRules().Load)
	if err != nil {
		return err
	}
	engine, err := migrator.New(config, migrator.DefaultOptions())
	if err != nil {
		return err
	}
	status, err := engine.Migrate(ctx, migrator.Request{Resource: resource.WithVersion("")})
	for _, failure := range status.Failures {
		fmt.Printf("%s/%s: %s\n", failure.Namespace, failure.Name, failure.Message)
	}
	if err == nil {
		fmt.Println(status.Message)
	}
	return errors.Join(err, engine.Close())
}
