"""A client in another language can use Remit from the documented wire format alone."""

import json
import os
import subprocess

from tests.helpers.actions import fetch_verified_summary
from tests.helpers.keys import export_private_key_pem


def test_a_whole_action_from_node_with_a_stock_jose_library(shop, node_directory):
    settings = {
        "urls": shop.stack.addresses["services"],
        "tenant": shop.tenant,
        "userToken": shop.stack.home.sign_in("c-104", ["customers"]),
        "keys": {name: export_private_key_pem(key) for name, key in shop.keys.items()},
    }
    variables = os.environ | {"SETTINGS": json.dumps(settings)}
    output = json.loads(
        subprocess.check_output(["node", "wire.js"], cwd=node_directory, env=variables, timeout=60)
    )
    assert output["outcome"]["state"] == "succeeded"
    assert output["outcome"]["object"] == "s-1"
    assert output["params"] == {"parcel": "p-1"}
    assert output["second"] == "not_found"
    assert output["act"] == {"sub": "payments", "act": {"sub": "operations"}}
    assert fetch_verified_summary(shop, output["outcome"]["action"])["replayed"]
