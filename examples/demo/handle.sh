#!/bin/sh
# An exec handler: the payload is on stdin, and the exit status is the verdict.
payload=$(cat)
if [ "$payload" = '{"order":2}' ] && [ ! -e bank-is-back ]; then
	echo "the bank declined $payload" >&2
	exit 1
fi
printf '%-6s handled %s %s\n' "$MESSAGE_TRANSPORT" "$MESSAGE_TYPE" "$payload"
