// Command dist writes the files of a release. `make dist` runs it.
package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
)

const module = "github.com/svm-controller/svm-controller"

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

func run() error {
	var r release
	flag.StringVar(&r.source, "source", ".", "root of the repository")
	flag.StringVar(&r.out, "out", "dist", "folder to write to")
	flag.StringVar(&r.version, "version", "", "version of the release, such as v1.2.3")
	flag.StringVar(&r.registry, "registry", "", "prefix of the image's name")
	flag.StringVar(&r.downloadURL, "download-url", "", "where the archives will be published, for the krew manifest")
	flag.StringVar(&r.binaries, "binaries", "", "package FOLDER/OS_ARCH/PROGRAM instead of compiling")
	platforms := flag.String("platforms", "", "OS/ARCH pairs, separated by spaces")
	flag.Parse()

	var err error
	r.platforms, err = parsePlatforms(*platforms)
	if err = errors.Join(err, r.validate()); err != nil {
		return err
	}
	if r.binaries == "" {
		if r.binaries, err = os.MkdirTemp("", "svm-dist"); err != nil {
			return err
		}
		defer func() { _ = os.RemoveAll(r.binaries) }()
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
		defer stop()
		if err := r.compile(ctx); err != nil {
			return err
		}
	}
	files, err := r.assemble()
	if err != nil {
		return err
	}
	return write(r.out, files)
}

// file is a file of the release, or an entry of an archive.
type file struct {
	name       string
	data       []byte
	executable bool
}

func (f file) checksum() string { return fmt.Sprintf("%x", sha256.Sum256(f.data)) }

// write stores the files and their checksums.
func write(dir string, files []file) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	var sums strings.Builder
	for _, f := range files {
		fmt.Fprintf(&sums, "%s  %s\n", f.checksum(), f.name)
	}
	for _, f := range append(files, file{name: "checksums.txt", data: []byte(sums.String())}) {
		path := filepath.Join(dir, f.name)
		if err := os.WriteFile(path, f.data, 0o644); err != nil {
			return err
		}
		fmt.Println(path)
	}
	return nil
}
