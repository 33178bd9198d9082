#!/bin/sh
# Installs what "make build", "make demo", "make lint" or "make test" needs, if anything is missing.
set -eu

unpack() { "$(dirname "$0")/stacks.sh" "${MSGCTL_STACKS:-/var/tmp/msgctl-stacks-$(id -u)}" "$@"; }

wanted=
case $1 in
demo) ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || command -v initdb >/dev/null || wanted=postgresql ;;
lint) wanted="php-cli php-xml" ;;
test)
	# The race detector needs a C compiler, bsdutils and tmux give tests a terminal, and prometheus has promtool.
	wanted="gcc libc6-dev patchelf bsdutils pgbouncer python3 jq beanstalkd prometheus supervisor systemd tmux git"
	wanted="$wanted composer php-zip phpunit"
	;;
esac
[ -z "${NEEDS_GO-}" ] || wanted="$wanted ca-certificates"

packages=
for package in $wanted; do
	[ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || packages="$packages $package"
done

if [ -n "$packages" ]; then
	if ! command -v apt-get >/dev/null; then
		echo "make $1 needs${NEEDS_GO:+ Go and}$packages, and can install them only on Debian." >&2
		exit 1
	fi
	sudo=
	[ "$(id -u)" = 0 ] || sudo=sudo
	echo "Installing$packages" >&2
	$sudo apt-get update -qq
	# shellcheck disable=SC2086 # a list of words
	$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages >/dev/null
fi

[ -z "${NEEDS_GO-}" ] || unpack go-1.26
[ "$1" != lint ] || unpack phpcs-3
[ "$1" != test ] || unpack
