"""The example of docs/facts.md, with the records of a shop for it."""

import re
from datetime import timedelta
from zoneinfo import ZoneInfo

from ruamel.yaml import YAML

from tests.helpers.constants import ROOT

TOOL = "shop.exchange"
PARAMS = {
    "order": "o-1",
    "items": ["red-shirt", "red-shirt"],
    "new_items": ["blue-shirt", "silk-shirt"],
    "payment_method": "gift.1",
}


def read_example(language):
    """Return the text of the page's first example in `language`."""
    return re.search(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs/facts.md").read_text())[1]


def load_example_settings():
    """Return the `shared_facts`, `tools` and `roles` of the example."""
    return YAML(typ="safe").load(read_example("yaml"))


def build_records(customer, now):
    """Return the shop's responses by path. The exchange in `PARAMS` costs exactly the balance."""
    local_time = (now - timedelta(days=3)).astimezone(ZoneInfo("America/New_York"))
    shirt = {"item": "red-shirt", "product": "shirt", "price": 20.1}
    return {
        "/orders/o-1": {
            "customer": customer,
            "delivered_at": f"{local_time:%Y-%m-%d} 12:00:00",
            "lines": [shirt, shirt, {"item": "boot", "product": "shoe", "price": 80}],
        },
        f"/customers/{customer}": {
            "payment_methods": {
                "gift.1": {"kind": "gift_card", "balance": 0.3},
                "gift.2": {"kind": "gift_card", "balance": 0.29},
                "card": {"kind": "credit_card"},
            }
        },
        "/products/shirt": {
            "variants": {
                "red-shirt": {"available": True, "price": 20.1},
                "blue-shirt": {"available": True, "price": 20.2},
                "silk-shirt": {"available": True, "price": 20.3},
                "pink-shirt": {"available": False, "price": 20.1},
            }
        },
        "/products/shoe": {"variants": {"sandal": {"available": True, "price": 5}}},
    }
