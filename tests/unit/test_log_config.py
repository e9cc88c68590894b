"""Which of pydantic's warnings reach a service's log."""

import warnings
from typing import Annotated

from fastapi import FastAPI
from fastapi.testclient import TestClient
from pydantic import Field, TypeAdapter

from remit_contracts.api_schemas import LiftRequest
from remit_runtime.log_config import ignore_body_alias_warning


def test_only_the_warning_about_a_body_parameters_alias_is_ignored():
    app = FastAPI()

    @app.post("/")
    async def get_note(body: LiftRequest) -> str:
        return body.note

    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        ignore_body_alias_warning()
        response = TestClient(app).post("/", json={"note": "resolved"})
        TypeAdapter(Annotated[int, Field(alias="misplaced")])

    assert response.json() == "resolved"
    (warning,) = caught_warnings
    assert "'misplaced'" in str(warning.message)
