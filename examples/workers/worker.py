#!/usr/bin/env python3
"""msgctl consume high --worker ./worker.py"""

import json
import sys

with open(3, "w", buffering=1) as replies:
    for line in sys.stdin:
        record = json.loads(line)
        print("handling", record["type"], record["payload"], flush=True)
        print(json.dumps({"id": record["id"], "result": "ack"}), file=replies)
