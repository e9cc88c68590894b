"""A simulation of SAP's OData V2 sales quotation API. It has never been run against SAP itself."""

import re
import secrets
from decimal import Decimal
from http import HTTPStatus

from aiohttp import web

from remit_contracts.types import Json
from remit_examples.systems.base import Backend, get_record_or_404

_ITEM_PATH = "/A_SalesQuotationItem(SalesQuotation='{id}',SalesQuotationItem='{item}')"
_UNIT_PRICES = {"TG11": Decimal("175.50"), "TG12": Decimal("42.00")}
_MAX_REFERENCE_CHARACTERS = 35
_FIRST_QUOTATION_NUMBER = 20_000_001
_ITEM_NUMBER_INCREMENT = 10


def _compute_net_amount(item: Json, pricing_elements: list[Json]) -> Decimal:
    """Return the price of `item`, less the percentage discounts in `pricing_elements`."""
    discount_percent = sum(Decimal(element["ConditionRateValue"]) for element in pricing_elements)
    gross_amount = _UNIT_PRICES[item["Material"]] * Decimal(item["RequestedQuantity"])
    return gross_amount * (100 - discount_percent) / 100


def _compute_etag(item: Json) -> str:
    return f'W/"{item["SalesQuotationItem"]}-{item["SalesDocumentRjcnReason"]}"'


class Erp(Backend):
    """Stores sales quotations. Writes need a CSRF token, and updates also need an ETag."""

    def __init__(self) -> None:
        super().__init__()
        self.customers = {
            "10100001": {
                "Customer": "10100001",
                "OrderIsBlockedForCustomer": "",
                "SalesOrganization": "1010",
            }
        }
        self.quotations: dict[str, Json] = {}
        self._csrf_tokens_by_session: dict[str, str] = {}

    def list_routes(self) -> list[web.RouteDef]:
        """Return the OData routes for customers, quotations and quotation items."""
        return [
            web.get("/", self._get_service_document),
            web.get("/A_Customer('{id}')", self._get_customer),
            web.post("/A_SalesQuotation", self._create_quotation),
            web.get("/A_SalesQuotation", self._search_quotations),
            web.get(_ITEM_PATH, self._get_item),
            web.patch(_ITEM_PATH, self._patch_item),
        ]

    async def _get_service_document(self, request: web.Request) -> web.Response:
        """Return the service document and, on request, a CSRF token for a new session."""
        response = web.json_response({"d": {"EntitySets": ["A_SalesQuotation"]}})
        if request.headers.get("X-CSRF-Token", "").lower() == "fetch":
            session_id = secrets.token_hex(8)
            csrf_token = secrets.token_urlsafe(16)
            self._csrf_tokens_by_session[session_id] = csrf_token
            response.headers["X-CSRF-Token"] = csrf_token
            response.set_cookie("SAP_SESSIONID", session_id)
        return response

    def _check_csrf_token(self, request: web.Request) -> None:
        expected_token = self._csrf_tokens_by_session.get(request.cookies.get("SAP_SESSIONID", ""))
        if expected_token is None or request.headers.get("X-CSRF-Token") != expected_token:
            raise web.HTTPForbidden(headers={"X-CSRF-Token": "Required"})

    async def _get_customer(self, request: web.Request) -> web.Response:
        return web.json_response({"d": get_record_or_404(self.customers, request.match_info["id"])})

    async def _create_quotation(self, request: web.Request) -> web.Response:
        self._check_csrf_token(request)
        request_body = await request.json()
        quotation_id = str(_FIRST_QUOTATION_NUMBER + len(self.quotations))
        items = request_body.pop("to_Item")
        if len(request_body.get("PurchaseOrderByCustomer", "")) > _MAX_REFERENCE_CHARACTERS:
            raise web.HTTPBadRequest
        total_amount = Decimal(0)
        for position, item in enumerate(items, 1):
            if item["Material"] not in _UNIT_PRICES:
                raise web.HTTPBadRequest
            # OData V2 encodes a decimal as a JSON string.
            if not isinstance(item["RequestedQuantity"], str):
                raise web.HTTPBadRequest
            pricing_elements = item.pop("to_PricingElement", [])
            total_amount += _compute_net_amount(item, pricing_elements)
            item |= {
                "SalesQuotation": quotation_id,
                "SalesQuotationItem": str(_ITEM_NUMBER_INCREMENT * position),
                "SalesDocumentRjcnReason": "",
            }
        quotation = request_body | {
            "SalesQuotation": quotation_id,
            "TotalNetAmount": f"{total_amount:.2f}",
            "OverallSDProcessStatus": "A",
            "to_Item": {"results": items},
        }
        self.quotations[quotation_id] = quotation
        self.effect_count += 1
        return web.json_response({"d": quotation}, status=HTTPStatus.CREATED)

    async def _search_quotations(self, request: web.Request) -> web.Response:
        odata_filter = request.query.get("$filter", "")
        match = re.fullmatch(r"PurchaseOrderByCustomer eq '(?P<reference>\w*)'", odata_filter)
        if not match:
            raise web.HTTPBadRequest
        results = [
            quotation
            for quotation in self.quotations.values()
            if quotation["PurchaseOrderByCustomer"] == match["reference"]
        ]
        return web.json_response({"d": {"results": results}})

    def _find_item(self, request: web.Request) -> Json:
        quotation = get_record_or_404(self.quotations, request.match_info["id"])
        items = {item["SalesQuotationItem"]: item for item in quotation["to_Item"]["results"]}
        return get_record_or_404(items, request.match_info["item"])

    async def _get_item(self, request: web.Request) -> web.Response:
        item = self._find_item(request)
        return web.json_response({"d": item}, headers={"ETag": _compute_etag(item)})

    async def _patch_item(self, request: web.Request) -> web.Response:
        self._check_csrf_token(request)
        item = self._find_item(request)
        if "If-Match" not in request.headers:
            raise web.HTTPPreconditionRequired
        if request.headers["If-Match"] != _compute_etag(item):
            raise web.HTTPPreconditionFailed
        item |= await request.json()
        self.effect_count += 1
        return web.Response(status=HTTPStatus.NO_CONTENT)
