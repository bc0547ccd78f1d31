// Command demo upgrades CRDs and rotates a key on a throwaway cluster, with the real plugin and controller.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/pflag"
)

type options struct {
	secrets, widgets int
	keep             bool
	picture          string
}

func main() {
	var o options
	pflag.IntVar(&o.secrets, "secrets", 3000, "how many Secrets to store under the old key")
	pflag.IntVar(&o.widgets, "widgets", 500, "how many custom resources to store in the old version")
	pflag.BoolVar(&o.keep, "keep", false, "leave the cluster and the controller running until Ctrl-C")
	pflag.StringVar(&o.picture, "picture", "", "draw the rotation and the upgrade into this SVG file")
	pflag.Parse()
	if o.secrets < 1 || o.widgets < 1 || pflag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "demo: --secrets and --widgets must be at least 1, and there are no arguments")
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := (&demo{options: o, screen: newScreen(os.Stdout)}).run(ctx)
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "\ndemo:", err)
		os.Exit(1)
	}
}
