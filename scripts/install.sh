#!/bin/sh
# Installs what "make demo", "make lint" or "make test" needs, if anything is missing.
set -eu

packages=
if [ "$1" = demo ]; then
	ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || command -v initdb >/dev/null || packages=postgresql
else
	# The race detector needs a C compiler, bsdutils and tmux give tests a terminal, and prometheus has promtool.
	wanted=php-codesniffer
	[ "$1" = lint ] || wanted="$wanted gcc libc6-dev patchelf bsdutils pgbouncer python3 jq beanstalkd prometheus supervisor systemd tmux git composer php-zip phpunit"
	for package in $wanted; do
		[ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || packages="$packages $package"
	done
fi

if [ -n "$packages" ]; then
	if ! command -v apt-get >/dev/null; then
		echo "make $1 needs $packages, and can install them only on Debian." >&2
		exit 1
	fi
	sudo=
	[ "$(id -u)" = 0 ] || sudo=sudo
	echo "Installing $packages" >&2
	$sudo apt-get update -qq
	# shellcheck disable=SC2086 # a list of words
	$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages >/dev/null
fi

[ "$1" != test ] || "$(dirname "$0")/stacks.sh" "${MSGCTL_STACKS:-/var/tmp/msgctl-stacks-$(id -u)}"
