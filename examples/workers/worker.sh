#!/bin/sh
# msgctl consume high --worker ./worker.sh
while read -r record; do
	id=$(printf '%s' "$record" | jq .id)
	printf '%s' "$record" | jq -r '"handling \(.type) \(.payload)"'
	echo "{\"id\": $id, \"result\": \"ack\"}" >&3
done
