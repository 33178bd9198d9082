#!/bin/sh
# Builds the release in dist/: a static binary for each system, a .deb for each Linux one, and their checksums.
set -eu
cd "$(dirname "$0")/.."

# The latest tag, and if there is none or the commit is later, that commit.
VERSION=$(git describe --tags --match 'v*' --dirty 2>/dev/null || echo "v0.0.0-$(git rev-list --count HEAD)-g$(git describe --always --dirty)")
VERSION=$(echo "${VERSION#v}" | sed 's/-/+/; s/-/./g')
SOURCE_DATE_EPOCH=$(git log -1 --format=%ct)
MAINTAINER=${MAINTAINER:-The msgctl authors}
export VERSION SOURCE_DATE_EPOCH MAINTAINER CGO_ENABLED=0

rm -rf dist
mkdir -p dist/parts/man
go run -trimpath ./manual dist/parts/man
gzip -9n dist/parts/man/*
for shell in bash zsh fish; do
	go run -trimpath . completion $shell >dist/parts/$shell
done

for target in ${TARGETS:-linux-amd64 linux-arm64 darwin-amd64 darwin-arm64}; do
	GOOS=${target%-*} GOARCH=${target#*-} go build -trimpath -buildvcs=true -ldflags='-s -w' -o "dist/msgctl-$target" .
	if [ "${target%-*}" = linux ]; then
		cp "dist/msgctl-$target" dist/parts/msgctl
		ARCH=${target#*-} go run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0 package --config scripts/nfpm.yaml --packager deb --target dist
	fi
done

rm -r dist/parts
cd dist
shasum -a 256 msgctl* >SHA256SUMS
