"""Sends each request in requests.jsonl to the proxy, and writes each response to stdout as one line of JSON."""

import http.client
import json
import os
import urllib.parse
from pathlib import Path

base_url = urllib.parse.urlsplit(os.environ["OPENAI_BASE_URL"])
connection = http.client.HTTPConnection(base_url.netloc)
headers = {"authorization": f"Bearer {os.environ['OPENAI_API_KEY']}", "content-type": "application/json"}
for line in Path("requests.jsonl").read_bytes().splitlines():
    request = json.loads(line)
    connection.request("POST", request["path"], request["body"].encode(), headers)
    response = connection.getresponse()
    print(json.dumps([response.status, response.read().decode()]))
