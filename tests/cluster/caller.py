"""Makes requests from inside a lab, and prints their statuses: caller.py URL CA < requests."""

import http.client
import json
import ssl
import sys

for method, path, body, token, headers in json.load(sys.stdin):
    tls = ssl.create_default_context(cafile=sys.argv[2])
    line = http.client.HTTPSConnection(
        sys.argv[1].removeprefix("https://"), context=tls, timeout=20
    )
    headers["Content-Type"] = "application/json"
    if token:
        headers["Authorization"] = f"Bearer {token}"
    line.request(method, path, None if body is None else json.dumps(body), headers)
    print(line.getresponse().status)
    line.close()
