import pytest
from aiokafka.admin import AIOKafkaAdminClient

from remit_runtime.errors import ConfigurationError
from remit_runtime.private_apis import check_private_apis


def test_a_service_does_not_start_without_a_private_name_that_it_relies_on(monkeypatch):
    check_private_apis()
    monkeypatch.setattr("aiohttp.ClientSession.__init__", lambda self: None)
    monkeypatch.delattr(AIOKafkaAdminClient, "_send_request")

    with pytest.raises(ConfigurationError) as caught:
        check_private_apis()

    assert "ClientSession._retry_connection" in str(caught.value)
    assert "AIOKafkaAdminClient._send_request" in str(caught.value)
