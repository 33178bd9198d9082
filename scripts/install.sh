#!/bin/sh
# Installs the Debian packages that "make demo" or "make test" needs, if any is missing.
set -eu

packages=
ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || command -v initdb >/dev/null || packages=postgresql

if [ "$1" = test ] && command -v dpkg-query >/dev/null; then
	# The race detector needs a C compiler, bsdutils and tmux give tests a terminal, and prometheus has promtool.
	for package in gcc libc6-dev bsdutils pgbouncer php-cli php-pgsql php-doctrine-dbal \
		php-symfony-messenger php-symfony-doctrine-messenger php-symfony-serializer php-symfony-property-access \
		php-symfony-console php-symfony-event-dispatcher php-symfony-error-handler php-symfony-uid \
		php-symfony-framework-bundle php-symfony-yaml php-symfony-dotenv php-symfony-doctrine-bridge php-doctrine-orm php-xml python3 jq \
		rabbitmq-server redis-server php-amqp php-redis php-symfony-amqp-messenger php-symfony-redis-messenger \
		beanstalkd php-symfony-beanstalkd-messenger php-symfony-amazon-sqs-messenger \
		prometheus supervisor systemd tmux; do
		[ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || packages="$packages $package"
	done
fi
[ -n "$packages" ] || exit 0

if ! command -v apt-get >/dev/null; then
	echo "This is not Debian: install $packages yourself, and run make $1 again." >&2
	exit 1
fi
sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
echo "Installing $packages" >&2
$sudo apt-get update -qq
# shellcheck disable=SC2086 # a list of words
$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages >/dev/null
