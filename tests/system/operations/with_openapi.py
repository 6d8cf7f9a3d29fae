"""Validates a router's OpenAPI document, and holds its answers against it."""

import json
import sys
import urllib.error
import urllib.request
from typing import Any

import jsonschema
from openapi_spec_validator import validate

BASE = f"http://{sys.argv[1]}/api/v1"
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
BODIES: dict[str, dict[str, Any]] = {
    "/messages": {"topic": "t", "body": "hello", "properties": {"n": 1}},
    "/topics": {"name": "t"},
    "/queues": {"name": "other"},
    "/durables": {"client_id": "c", "name": "d", "topic": "t"},
    "/sessions": {"client_id": "till", "filters": [{"filter": "t/#"}]},
    "/trace": {"topic": "t"},
    "/explain": {"action": "pub", "topic": "t"},
    "/mqsc": {"script": "DISPLAY TOPIC(*)"},
}


def call(method: str, path: str, body: object = None) -> tuple[int, str, bytes]:
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json"}
    try:
        answer = OPENER.open(
            urllib.request.Request(BASE + path, data, headers, method=method)
        )
    except urllib.error.HTTPError as refusal:
        answer = refusal
    return answer.status, answer.headers.get_content_type(), answer.read()


def main() -> None:
    document = json.loads(call("GET", "/openapi.json")[2])
    validate(document)
    for method in ["post", "get", "delete"]:
        for path, operations in document["paths"].items():
            # Moving the leadership would close the next connection.
            if method not in operations or path == "/leader":
                continue
            body = BODIES.get(path, {}) if method == "post" else None
            status, media_type, answer = call(
                method.upper(), path.replace("{name}", "c$t"), body
            )
            responses = operations[method]["responses"]
            assert status < 300 or not (
                body or (method == "get" and path == "/status")
            ), answer
            assert status in (400, 404, 409) or str(status) in responses, (
                method,
                path,
                status,
                answer,
            )
            content = responses.get(str(status), responses["default"])["content"]
            # The export of an empty queue has a media type and no content.
            assert media_type in content or not (answer or content), (
                method,
                path,
                media_type,
            )
            if media_type == "application/json":
                schema = content[media_type]["schema"] | {
                    "components": document["components"]
                }
                jsonschema.validate(json.loads(answer), schema)


main()
