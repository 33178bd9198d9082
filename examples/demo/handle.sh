#!/bin/sh
# An exec handler: the payload is on stdin, and the exit status is the verdict.
payload=$(cat)
case "$MESSAGE_TYPE $payload" in
'App\ChargeOrder {"order":2}' | 'App\Paid {"order":4}')
	if [ ! -e bank-is-back ]; then
		echo "the bank declined $payload" >&2
		exit 1
	fi
	;;
esac
printf '%-6s handled %s %s\n' "$MESSAGE_TRANSPORT" "$MESSAGE_TYPE" "$payload"
