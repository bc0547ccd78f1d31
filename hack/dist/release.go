package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"golang.org/x/mod/semver"
)

const (
	controller = "svm-controller"
	plugin     = "kubectl-svm"
)

type platform struct{ os, arch string }

func parsePlatforms(list string) ([]platform, error) {
	var platforms []platform
	for pair := range strings.FieldsSeq(list) {
		goos, arch, _ := strings.Cut(pair, "/")
		if goos == "" || arch == "" {
			return nil, fmt.Errorf("platform %q is not of the form OS/ARCH", pair)
		}
		platforms = append(platforms, platform{goos, arch})
	}
	if len(platforms) == 0 {
		return nil, errors.New("no platform given")
	}
	return platforms, nil
}

func (p platform) String() string { return p.os + "_" + p.arch }

func (p platform) programs() []string {
	if p.os == "linux" {
		return []string{plugin, controller}
	}
	return []string{plugin}
}

func (p platform) executable(program string) string {
	if p.os == "windows" {
		return program + ".exe"
	}
	return program
}

type release struct {
	source, out, binaries          string
	version, registry, downloadURL string
	platforms                      []platform
}

func (r release) validate() error {
	// Helm and krew need all three numbers, and an image's tag cannot hold "+build".
	if r.version == "" || semver.Canonical(r.version) != r.version {
		return fmt.Errorf("version %q is not of the form v1.2.3 or v1.2.3-rc.1", r.version)
	}
	if _, err := r.imageTag(); err != nil {
		return fmt.Errorf("registry %q: %w", r.registry, err)
	}
	return nil
}

func (r release) repository() string {
	if r.registry == "" {
		return controller
	}
	return strings.TrimSuffix(r.registry, "/") + "/" + controller
}

func (r release) imageTag() (name.Tag, error) {
	if strings.Contains(r.registry, "://") {
		return name.Tag{}, errors.New("leave out the scheme")
	}
	return name.NewTag(r.repository() + ":" + r.version)
}

func (r release) binary(p platform, program string) string {
	return filepath.Join(r.binaries, p.String(), p.executable(program))
}

func (r release) compile(ctx context.Context) error {
	for _, p := range r.platforms {
		for _, program := range p.programs() {
			fmt.Fprintf(os.Stderr, "compiling %s for %s/%s\n", program, p.os, p.arch)
			build := exec.CommandContext(ctx, "go", "build", "-trimpath",
				"-ldflags", "-s -w -X "+path.Join(module, "internal/version.release")+"="+r.version,
				"-o", r.binary(p, program), "./cmd/"+program)
			build.Dir = r.source
			build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+p.os, "GOARCH="+p.arch)
			build.Stderr = os.Stderr
			if err := build.Run(); err != nil {
				return fmt.Errorf("compiling %s for %s/%s: %w", program, p.os, p.arch, err)
			}
		}
	}
	return nil
}

// assemble makes every file in memory, so that a failure leaves no partial release behind.
func (r release) assemble() ([]file, error) {
	license, err := os.ReadFile(filepath.Join(r.source, "LICENSE"))
	if err != nil {
		return nil, err
	}
	var files []file
	var downloads []krewPlatform
	for _, p := range r.platforms {
		archives, err := r.archives(p, file{name: "LICENSE", data: license})
		if err != nil {
			return nil, fmt.Errorf("packaging %s/%s: %w", p.os, p.arch, err)
		}
		files = append(files, archives...)
		downloads = append(downloads, r.krewPlatform(p, archives[0]))
	}
	krew, krewErr := r.krewManifest(downloads)
	chart, chartErr := r.chart()
	install, installErr := r.installManifest()
	return append(files, krew, chart, install), errors.Join(krewErr, chartErr, installErr)
}

// archives returns a platform's archives, the plugin's first.
func (r release) archives(p platform, license file) ([]file, error) {
	var archives []file
	contents := []file{license}
	for _, program := range p.programs() {
		data, err := os.ReadFile(r.binary(p, program))
		if err != nil {
			return nil, err
		}
		binary := file{name: p.executable(program), data: data, executable: true}
		contents = append(contents, binary)

		pack, extension := tarGzip, "tar.gz"
		if p.os == "windows" {
			pack, extension = zipped, "zip"
		}
		archive := file{name: fmt.Sprintf("%s_%s_%s.%s", program, r.version, p, extension)}
		if archive.data, err = pack([]file{binary, license}); err != nil {
			return nil, err
		}
		archives = append(archives, archive)
	}
	if p.os != "linux" {
		return archives, nil
	}
	image, err := r.image(p, contents)
	return append(archives, image), err
}
