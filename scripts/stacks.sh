#!/usr/bin/env bash
# Unpacks the programs that the tests run against, each from the Debian suite that has its version.
#
#   stacks.sh DIR [NAME...]
#
# A stack is DIR/NAME, with its programs in bin/ and its packages listed in versions. It brings its own
# C library, so it runs on any Debian, and the system's packages stay as they are. To get newer packages,
# delete the stack and run this again.
set -euo pipefail

php=(php-cli php-common php-pgsql php-xml php-intl php-mbstring php-amqp php-redis php-doctrine-{dbal,orm,persistence}
	php-symfony-{messenger,{doctrine,amqp,redis,beanstalkd,amazon-sqs}-messenger,framework-bundle,doctrine-bridge}
	php-symfony-{serializer,property-access,console,event-dispatcher,error-handler,uid,yaml,dotenv,lock,rate-limiter,mailer,runtime})

# The suites of each stack, then its packages. The first package gives the stack its version.
declare -A stacks=(
	[symfony-5.4]="bookworm php-symfony-messenger ${php[*]}"
	[symfony-6.4]="trixie php-symfony-messenger ${php[*]} php-symfony-scheduler"
	[symfony-7.4]="sid php-symfony-messenger ${php[*]} php-symfony-scheduler"
	[symfony-8.1]="experimental,sid php-symfony-messenger ${php[*]} php-symfony-scheduler"
	[postgresql-15]="bookworm postgresql-15"
	[postgresql-18]="sid postgresql-18"
	[rabbitmq-4]="sid rabbitmq-server"
	[redis-7]="bookworm redis-server"
	[redis-8]="sid redis-server"
	[valkey-9]="sid valkey-server"
)
for_tests=("${!stacks[@]}")

# Tools that not every Debian has. They are unpacked only by name.
stacks[go-1.26]="sid golang-1.26-go"
stacks[phpcs-3]="bookworm php-codesniffer"

# apt_for SUITES ARGUMENT... runs apt-get as on a machine that has these suites and nothing installed.
apt_for() {
	local state=$work/apt-$1
	shift
	apt-get -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=- \
		-o Dir::Etc::Preferences="$state/preferences" -o Dir::Etc::PreferencesParts="$state/none" \
		-o Dir::State="$state" -o Dir::State::status="$state/status" -o Dir::Cache="$state" \
		-o APT::Sandbox::User="$(id -un)" -o Acquire::Retries=3 -o Acquire::Languages=none \
		-o Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false "$@"
}

read_suites() {
	local state=$work/apt-$1 mirror suite
	[ ! -d "$state" ] || return 0
	mkdir -p "$state"/{lists/partial,none}
	# shellcheck disable=SC2016 # apt fills it in
	mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -v security | sed -n 1p)
	for suite in ${1//,/ }; do
		echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
	done >"$state/sources.list"
	printf 'Package: php-symfony*\nPin: release a=experimental\nPin-Priority: 900\n' >"$state/preferences"
	: >"$state/status"
	apt_for "$1" -qq update
}

# What the servers depend on only for their maintainer scripts, or for features that no test uses.
unused='^(perl|libperl|python|libpython|systemd|locales|libllvm|libz3|cron|logrotate)'

download() {
	local suites=$1 deb
	shift
	mkdir "$work/$name" && cd "$work/$name"
	apt_for "$suites" -s --no-install-recommends install "$@" | awk '$1 == "Inst" {print $2}' | grep -Ev "$unused" >list
	mapfile -t all <list
	apt_for "$suites" -qq download "${all[@]}"
	for deb in *.deb; do
		dpkg-deb -x "$deb" "$root"
		dpkg-deb -W "$deb"
	done >"$stack/versions"
}

# relocate FILE... has the programs among the files load the stack's libraries in place of the system's.
relocate() {
	local file loader libraries
	command -v patchelf >/dev/null || { echo "patchelf is missing: run scripts/install.sh test" >&2; exit 1; }
	loader=$(find "$root" -name 'ld-linux*.so.?' -type f -print -quit)
	libraries=$(printf '%s:' "$root"/{usr/,}lib/*-linux-gnu*)
	for file; do
		if [ ! -L "$file" ] && patchelf --print-interpreter "$file" >/dev/null 2>&1; then
			patchelf --force-rpath --set-rpath "${libraries%:}" "$file"
			patchelf --set-interpreter "$loader" "$file"
		fi
	done
}

# wrap NAME COMMAND adds a program to the stack's bin/.
wrap() {
	printf '#!/bin/sh\n%s "$@"\n' "$2" >"$stack/bin/$1"
	chmod +x "$stack/bin/$1"
}

finish_symfony() {
	local library=$root/usr/share/php binary=("$root"/usr/bin/php?.?) extensions=("$root"/usr/lib/php/2*)
	relocate "${binary[0]}"
	grep -rlZ --include='*autoload*.php' /usr/share/php "$library" | xargs -0r sed -i "s#/usr/share/php#$library#g" || true
	{
		printf 'include_path=".:%s"\nextension_dir="%s"\n' "$library" "${extensions[0]}"
		printf 'memory_limit=-1\ndisplay_errors=stderr\nlog_errors=0\nvariables_order=GPCS\nerror_reporting=E_ALL & ~E_DEPRECATED\n'
		printf 'extension=%s\n' pdo pdo_pgsql pgsql ctype iconv intl mbstring posix tokenizer xml dom simplexml igbinary redis amqp
	} >"$stack/php.ini"
	wrap php "PHP_INI_SCAN_DIR=\${MSGCTL_PHP_INI_DIR-} exec '${binary[0]}' -c '$stack/php.ini'"
}

finish_postgresql() {
	relocate "$root"/usr/lib/postgresql/*/bin/*
	ln -s "$root"/usr/lib/postgresql/*/bin/* "$stack/bin/"
}

finish_rabbitmq() {
	local erlang=$root/usr/lib/erlang program
	relocate "$erlang"/erts-*/bin/* "$erlang"/bin/*
	sed -i --follow-symlinks "s#=/usr/lib/erlang#=$erlang#" "$erlang/bin/erl"
	ln -s "$erlang"/erts-*/bin/epmd "$stack/bin/"
	for program in rabbitmq-server rabbitmqctl; do
		wrap $program "PATH='$erlang/bin':\$PATH exec '$(echo "$root"/usr/lib/rabbitmq/lib/*/sbin)/$program'"
	done
}

finish_redis() {
	relocate "$root"/usr/bin/redis-*
	ln -s "$root/usr/bin/redis-server" "$stack/bin/"
}

finish_valkey() {
	relocate "$root"/usr/bin/valkey-*
	ln -s "$root/usr/bin/valkey-server" "$stack/bin/redis-server"
}

finish_go() {
	ln -s "$root"/usr/lib/go-*/bin/* "$stack/bin/"
}

finish_phpcs() {
	wrap phpcs "exec /usr/bin/php -d include_path='$root/usr/share/php' '$root/usr/bin/phpcs'"
}

unpack() {
	local suites=$1 version
	rm -rf "$stack"
	mkdir -p "$stack/bin" "$root"
	download "$@"
	"finish_${name%-*}"
	version=$(awk -v package="$2" '$1 == package {sub(/^[0-9]+:/, "", $2); print $2}' "$stack/versions")
	[[ $version == "${name#*-}"[.+]* ]] || echo "WARNING: Debian's $suites has moved on, so $name is now $version" >&2
	echo "$*" >"$stack/recipe"
	echo "$version" >"$stack/complete"
}

[ $# -gt 0 ] || { sed -n '2,8s/^# \?//p' "$0" >&2 && exit 64; }
dir=$(realpath -m "$1")
shift
[ $# -gt 0 ] || set -- "${for_tests[@]}"
umask 022 # as root, the tests run the servers as another user
mkdir -p "$dir"
[ -O "$dir" ] || { echo "$dir belongs to another user: set MSGCTL_STACKS to a directory of your own" >&2 && exit 1; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

declare -A running
for name; do
	stack=$dir/$name root=$dir/$name/root
	read -ra recipe <<<"${stacks[$name]:?no such stack}"
	[[ ! -e $stack/complete || $(cat "$stack/recipe" 2>/dev/null) != "${recipe[*]}" ]] || continue
	read_suites "${recipe[0]}" || true # unpack then fails, and is named below
	unpack "${recipe[@]}" &
	running[$name]=$!
done
status=0
for name in "${!running[@]}"; do
	wait "${running[$name]}" || { echo "MISSING: $name could not be unpacked, so its tests will fail" >&2 && status=1; }
done
for name; do
	[ ! -e "$dir/$name/complete" ] || echo "$name is $(cat "$dir/$name/complete")"
done | sort >&2
exit $status
