// Command kine serves kine's SQLite backend, as k3s does, without the drivers that take minutes to compile.
// go.mod pins a release that answers any range, and old.mod one that answers only prefixes.
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"sync"
	"time"

	"github.com/k3s-io/kine/pkg/drivers"
	_ "github.com/k3s-io/kine/pkg/drivers/sqlite"
	"github.com/k3s-io/kine/pkg/server"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
)

func main() {
	address, database := flag.String("listen-address", "127.0.0.1:2379", "Where to serve."), flag.String("database", "state.db", "The SQLite file.")
	flag.Parse()
	log.Fatal(serve(context.Background(), *address, *database))
}

// serve uses the defaults of kine's own command.
func serve(ctx context.Context, address, database string) error {
	_, backend, err := drivers.New(ctx, &sync.WaitGroup{}, &drivers.Config{
		Endpoint:        "sqlite://" + database + "?_journal_mode=WAL&_busy_timeout=30000&_synchronous=NORMAL&_txlock=immediate",
		CompactInterval: 5 * time.Minute, CompactTimeout: 5 * time.Second, CompactMinRetain: 1000, CompactBatchSize: 1000, PollBatchSize: 500,
	})
	if err != nil {
		return err
	}
	if err := backend.Start(ctx); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	service := grpc.NewServer(grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second}))
	server.New(backend, "http", 5*time.Second, "3.5.13").Register(service)
	return service.Serve(listener)
}
