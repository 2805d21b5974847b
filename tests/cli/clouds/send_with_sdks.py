"""Repeats each of forkcast's requests with the official SDK, and verifies forkcast's AWS signatures with botocore.

Usage: send_with_sdks.py CASES_FILE GATEWAY_URL. Only the conversation and its call settings are taken from forkcast's
request. The SDK derives the URL, the headers and the remaining fields from the same environment variables.
"""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from unittest import mock

import anthropic
import openai
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from google import genai
from google.oauth2.credentials import Credentials as GoogleCredentials
from openai.providers import bedrock

Json = dict[str, Any]

GOOGLE_TOKEN = "issued-token-1"
MESSAGES_FIELDS = ("max_tokens", "system", "messages", "tools")
CHAT_FIELDS = ("max_completion_tokens", "messages", "tools", "stream_options")
RESPONSES_FIELDS = ("max_output_tokens", "instructions", "input", "tools", "store", "include", "prompt_cache_options")


def select_fields(body: Json, names: Iterable[str]) -> Json:
    return {name: body[name] for name in names if name in body}


def send_messages(client: Any, model: str, body: Json) -> Iterable[object]:  # noqa: ANN401
    return client.messages.create(model=model, stream=True, **select_fields(body, MESSAGES_FIELDS))


def send_responses(client: openai.OpenAI, model: str, body: Json, **options: object) -> Iterable[object]:
    return client.responses.create(model=model, stream=True, **select_fields(body, RESPONSES_FIELDS), **options)


def send_azure_v1(model: str, body: Json) -> Iterable[object]:
    client = openai.AzureOpenAI(base_url=os.environ["AZURE_OPENAI_ENDPOINT"] + "/openai/v1", api_version="v1")
    return send_responses(client, model, body, extra_query={"api-version": openai.omit})


def send_azure_chat(model: str, body: Json) -> Iterable[object]:
    return openai.AzureOpenAI().chat.completions.create(model=model, stream=True, **select_fields(body, CHAT_FIELDS))


def send_vertex_claude(model: str, body: Json) -> Iterable[object]:
    client = anthropic.AnthropicVertex(
        project_id=os.environ["GOOGLE_CLOUD_PROJECT"],
        region=os.environ["GOOGLE_CLOUD_LOCATION"],
        base_url=os.environ["ANTHROPIC_VERTEX_BASE_URL"] + "/v1",
        access_token=GOOGLE_TOKEN,
    )
    return send_messages(client, model, body)


def send_vertex_gemini(model: str, body: Json) -> Iterable[object]:
    client = genai.Client(
        vertexai=True,
        project=os.environ["GOOGLE_CLOUD_PROJECT"],
        location=os.environ["GOOGLE_CLOUD_LOCATION"],
        credentials=GoogleCredentials(GOOGLE_TOKEN),
    )
    config = {**body["generationConfig"], **select_fields(body, ("systemInstruction", "tools"))}
    contents = [genai.types.Content.model_validate_json(json.dumps(content)) for content in body["contents"]]
    return list(client.models.generate_content_stream(model=model, contents=contents, config=config))


SENDERS: dict[str, Callable[[str, Json], Iterable[object]]] = {
    "azure_v1": send_azure_v1,
    "azure_responses": lambda model, body: send_responses(openai.AzureOpenAI(), model, body),
    "azure_chat": send_azure_chat,
    "foundry": lambda model, body: send_messages(anthropic.AnthropicFoundry(), model, body),
    "bedrock_runtime": lambda model, body: send_messages(anthropic.AnthropicBedrock(), model, body),
    "bedrock_mantle": lambda model, body: send_messages(anthropic.AnthropicBedrockMantle(), model, body),
    "bedrock_openai": lambda model, body: send_responses(openai.OpenAI(provider=bedrock()), model, body),
    "vertex_claude": send_vertex_claude,
    "vertex_gemini": send_vertex_gemini,
}


def verify_signature(request: Json, gateway_url: str) -> bool:
    """Returns whether `request` has a SigV4 signature, and raises an error if that signature is wrong."""
    headers = request["headers"]
    pattern = r"Credential=\w+/\d+/(.+)/(.+)/aws4_request, SignedHeaders=(.+), Signature=(.+)"
    match = re.search(pattern, headers.get("authorization", ""))
    if match is None:
        return False
    region, service, signed_names, signature = match.groups()
    signed_headers = select_fields(headers, signed_names.split(";"))
    aws_request = AWSRequest("POST", gateway_url + request["path"], signed_headers, request["body"].encode())
    aws_request.context["timestamp"] = headers["x-amz-date"]
    credentials = Credentials(os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"])
    signer = SigV4Auth(credentials, service, region)
    string_to_sign = signer.string_to_sign(aws_request, signer.canonical_request(aws_request))
    assert signer.signature(string_to_sign, aws_request) == signature, request["path"]
    return True


def main() -> None:
    signature_count = 0
    for case in json.loads(Path(sys.argv[1]).read_text()):
        with mock.patch.dict(os.environ, case["variables"]):
            signature_count += verify_signature(case["request"], sys.argv[2])
            events = list(SENDERS[case["client"]](case["model"], json.loads(case["request"]["body"])))
            assert events, case["client"]
    print(f"verified {signature_count} signatures")


if __name__ == "__main__":
    main()
