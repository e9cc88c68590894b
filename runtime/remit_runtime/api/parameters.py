"""Path and query parameters that several services share."""

from typing import Annotated

from fastapi import Query

from remit_contracts import limits

TENANT_PATH = "/v1/tenants/{tenant}"
WaitSeconds = Annotated[
    float, Query(ge=0, le=limits.WAIT_S, description="Seconds to wait for the result.")
]
PageCursor = Annotated[
    str, Query(pattern=r"^[!-~]{0,255}$", description="The `next` of the previous page.")
]
