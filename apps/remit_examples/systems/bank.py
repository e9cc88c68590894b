"""An example payment provider."""

from http import HTTPStatus

from aiohttp import web

from remit_contracts.types import Json
from remit_examples.systems.base import Backend, get_record_or_404


class Bank(Backend):
    """Stores prepared payment releases, and executes them once for each idempotency key."""

    def __init__(self) -> None:
        super().__init__()
        self.releases: dict[str, Json] = {}
        self._responses_by_key: dict[str, Json] = {}

    def list_routes(self) -> list[web.RouteDef]:
        """Return the routes that prepare, read and execute a release."""
        return [
            web.post("/releases", self._prepare_release),
            web.get("/releases/{id}", self._get_release),
            web.post("/releases/{id}/execute", self._execute_release),
        ]

    async def _prepare_release(self, request: web.Request) -> web.Response:
        request_body = await request.json()
        release_id = f"rel-{len(self.releases) + 1}"
        release = request_body | {"id": release_id, "status": "prepared"}
        self.releases[release_id] = release
        return web.json_response(release, status=HTTPStatus.CREATED)

    async def _get_release(self, request: web.Request) -> web.Response:
        return web.json_response(get_record_or_404(self.releases, request.match_info["id"]))

    async def _execute_release(self, request: web.Request) -> web.Response:
        release = get_record_or_404(self.releases, request.match_info["id"])
        idempotency_key = request.headers["Idempotency-Key"]
        if idempotency_key not in self._responses_by_key:
            release["status"] = "paid"
            self._responses_by_key[idempotency_key] = dict(release)
            self.effect_count += 1
        return web.json_response(self._responses_by_key[idempotency_key])
