// Command servers downloads or builds the servers of the tests, outside any test's timeout.
package main

import (
	"context"
	"fmt"
	"os"

	"github.com/svm-controller/svm-controller/test/harness"
)

func main() {
	if err := harness.FetchServers(context.Background()); err != nil {
		fmt.Fprintln(os.Stderr, "servers:", err)
		os.Exit(1)
	}
}
