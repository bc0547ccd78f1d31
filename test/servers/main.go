// Command servers downloads or builds the servers of the tests, outside any test's timeout.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"

	"github.com/svm-controller/svm-controller/test/harness"
)

func main() {
	withKine := flag.Bool("kine", false, "Build kine too, which needs a C compiler.")
	flag.Parse()
	if err := harness.FetchServers(context.Background(), *withKine); err != nil {
		fmt.Fprintln(os.Stderr, "servers:", err)
		os.Exit(1)
	}
}
