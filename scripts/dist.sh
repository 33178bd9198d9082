#!/bin/sh
# Builds the release in dist/, or in DIST: a static binary for each system, a .deb for each Linux one,
# a container image of those, the bundle's archive for Composer, and their checksums.
set -eu
cd "$(dirname "$0")/.."

DIST=${DIST:-$PWD/dist}
VERSION=$(go run -trimpath . version | cut -d ' ' -f 2)
SOURCE_DATE_EPOCH=$(git log -1 --format=%ct)
MAINTAINER=${MAINTAINER:-The msgctl authors}
PARTS=$(mktemp -d)
trap 'rm -r "$PARTS"' EXIT
export VERSION SOURCE_DATE_EPOCH MAINTAINER PARTS CGO_ENABLED=0

mkdir -p "$DIST" "$PARTS/man"
rm -f "$DIST"/msgctl*
go run -trimpath ./manual "$PARTS/man"
gzip -9n "$PARTS"/man/*
for shell in bash zsh fish; do
	go run -trimpath . completion $shell >"$PARTS/$shell"
done

for target in ${TARGETS:-linux-amd64 linux-arm64 darwin-amd64 darwin-arm64}; do
	GOOS=${target%-*} GOARCH=${target#*-} go build -trimpath -buildvcs=true -ldflags='-s -w' -o "$DIST/msgctl-$target" .
	if [ "${target%-*}" = linux ]; then
		cp "$DIST/msgctl-$target" "$PARTS/msgctl"
		ARCH=${target#*-} go run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0 package --config scripts/nfpm.yaml --packager deb --target "$DIST"
	fi
done

go run -C scripts/image . -version "$VERSION" -certificates "${CERTIFICATES:-/etc/ssl/certs/ca-certificates.crt}" \
	-to "$PARTS/image" "$DIST"/msgctl-linux-*
tar -cf "$DIST/msgctl-image-$VERSION.tar" -C "$PARTS/image" oci-layout index.json blobs
git archive -o "$DIST/msgctl-bundle-$VERSION.tar.gz" HEAD composer.json LICENSE bridge/src

cd "$DIST"
shasum -a 256 msgctl* >SHA256SUMS
