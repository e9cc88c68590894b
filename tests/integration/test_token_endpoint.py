"""The token endpoint's responses, as a client without the SDK receives them."""

from remit_contracts.api_schemas import JWT_TYPE, PROOF_HEADER, TOKEN_EXCHANGE
from remit_contracts.mandates import Proof
from tests.helpers.actions import create_agent_with_mandate
from tests.helpers.http import send_http_request


def exchange_token(tenant, token, agent):
    form = {"grant_type": TOKEN_EXCHANGE, "subject_token": token, "subject_token_type": JWT_TYPE}
    headers = {PROOF_HEADER: Proof.create("token", token).sign(tenant.keys[agent])}
    return send_http_request(
        tenant.stack, "authority", "POST", "/v1/token", data=form, headers=headers
    )


def test_a_token_is_not_cacheable_and_a_refusal_has_remits_code(shop):
    _, mandate = create_agent_with_mandate(shop)
    response = exchange_token(shop, mandate.token, "operations")
    assert response.status_code == 200
    assert response.headers["Cache-Control"] == "no-store"

    response = exchange_token(shop, mandate.token, "concierge")
    assert response.status_code == 403
    assert response.json()["error"] == response.json()["reason"]["code"] == "token_not_held"
