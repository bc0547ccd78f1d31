package main

import (
	"bytes"
	"fmt"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// image returns an archive in the format of `docker save`. There is no base image: the
// programs are static, and trust only the CAs that a kubeconfig or a flag names.
func (r release) image(p platform, contents []file) (file, error) {
	compressed, err := tarGzip(contents)
	if err != nil {
		return file{}, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) {
		return io.NopCloser(bytes.NewReader(compressed)), nil
	})
	if err != nil {
		return file{}, err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           p.os,
		Architecture: p.arch,
		Created:      v1.Time{Time: modified()},
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/" + controller},
			User:       "65532:65532",
			Labels: map[string]string{
				"org.opencontainers.image.title":    controller,
				"org.opencontainers.image.version":  r.version,
				"org.opencontainers.image.licenses": "Apache-2.0",
			},
		},
	})
	if err != nil {
		return file{}, err
	}
	if image, err = mutate.AppendLayers(image, layer); err != nil {
		return file{}, err
	}
	tag, err := r.imageTag()
	if err != nil {
		return file{}, err
	}
	var out bytes.Buffer
	err = tarball.Write(tag, image, &out)
	return file{name: fmt.Sprintf("image_%s_%s.tar", r.version, p), data: out.Bytes()}, err
}
