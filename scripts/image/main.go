// Command image writes a container image as an OCI layout. Its arguments are the binaries, whose names end in their architecture.
package main

import (
	"archive/tar"
	"bytes"
	"flag"
	"io"
	"log"
	"os"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const program, nobody = "usr/bin/msgctl", "65534:65534"

func main() {
	version := flag.String("version", "", "the image's tag")
	certificates := flag.String("certificates", "", "the file of CA certificates")
	to := flag.String("to", "", "the directory to write")
	flag.Parse()

	platforms := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	for _, binary := range flag.Args() {
		platform := v1.Platform{OS: "linux", Architecture: binary[strings.LastIndex(binary, "-")+1:]}
		image := imageOf(layerOf(binary, *certificates), platform, *version)
		platforms = mutate.AppendManifests(platforms, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &platform}})
	}
	names := map[string]string{"org.opencontainers.image.ref.name": *version, "io.containerd.image.name": "msgctl:" + *version}
	check(must(layout.Write(*to, empty.Index)).AppendIndex(platforms, layout.WithAnnotations(names)))
}

func layerOf(binary, certificates string) v1.Layer {
	var archive bytes.Buffer
	files := tar.NewWriter(&archive)
	for _, dir := range []string{"etc/", "etc/ssl/", "etc/ssl/certs/", "usr/", "usr/bin/"} {
		check(files.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o755}))
	}
	add := func(name, source string, mode int64) {
		content := must(os.ReadFile(source))
		check(files.WriteHeader(&tar.Header{Name: name, Mode: mode, Size: int64(len(content))}))
		must(files.Write(content))
	}
	add("etc/ssl/certs/ca-certificates.crt", certificates, 0o644)
	add(program, binary, 0o755)
	check(files.Close())
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil }
	return must(tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer)))
}

func imageOf(layer v1.Layer, platform v1.Platform, version string) v1.Image {
	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image = must(mutate.AppendLayers(image, layer))
	settings := must(image.ConfigFile()).DeepCopy()
	settings.OS, settings.Architecture = platform.OS, platform.Architecture
	settings.Config = v1.Config{
		Entrypoint: []string{"/" + program}, Env: []string{"PATH=/usr/bin"}, User: nobody, WorkingDir: "/",
		Labels: map[string]string{"org.opencontainers.image.version": version, "org.opencontainers.image.licenses": "MIT"},
	}
	return must(mutate.ConfigFile(image, settings))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
