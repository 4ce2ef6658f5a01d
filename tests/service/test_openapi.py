"""Requests generated from the OpenAPI document get the answers that it promises."""

import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.support.server import serving

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
QUICK = settings(
    max_examples=8,
    derandomize=True,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


def test_every_operation_keeps_to_the_document(database_url, cli):
    cli("tune", "1x1x256")
    cli("jobs", "submit", "2x512x512")
    answered = set()
    with serving("--no-worker") as client, requests.Session() as session:
        session.trust_env = False
        schema = schemathesis.openapi.from_dict(client.get("/openapi.json").json())
        schema.validate()

        def call(case):
            response = case.call_and_validate(
                str(client.base_url), session=session, checks=CHECKS, timeout=120
            )
            answered.add(response.status_code)

        for operation in (each.ok() for each in schema.get_all_operations()):
            for mode in GenerationMode if operation.query or operation.body else [GenerationMode.POSITIVE]:
                QUICK(given(operation.as_strategy(generation_mode=mode))(call))()
    assert answered >= {200, 404, 422}
