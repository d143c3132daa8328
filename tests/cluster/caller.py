"""Makes requests from inside a lab, and prints their statuses: caller.py URL CA < requests."""

import http.client
import json
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

tls = ssl.create_default_context(cafile=sys.argv[2])


def status(request):
    method, path, body, token, headers = request
    host = sys.argv[1].removeprefix("https://")
    headers["Content-Type"] = "application/json"
    if token:
        headers["Authorization"] = f"Bearer {token}"
    with closing(http.client.HTTPSConnection(host, context=tls, timeout=20)) as line:
        line.request(method, path, None if body is None else json.dumps(body), headers)
        return line.getresponse().status


with ThreadPoolExecutor(30) as callers:  # Too many bad tokens are answered slowly.
    print(*callers.map(status, json.load(sys.stdin)))
