"""`remit serve` stops before it connects to anything if its settings are unsafe or missing."""

from tests.helpers.processes import run_cli


def test_serve_names_each_unsafe_setting(tmp_path):
    key_file = tmp_path / "key.pem"
    key_file.touch()
    key_file.chmod(0o644)
    variables = {
        "REMIT_KAFKA": "127.0.0.1:1",
        "REMIT_KAFKA_SECURITY": "PLAINTEXT",
        "REMIT_DATABASE_URL": "host=127.0.0.1 port=1",
        "REMIT_KEY_FILE": str(key_file),
        "REMIT_TRUST_FILE": "trust.json",
        "REMIT_HOST": "0.0.0.0",
        "REMIT_TLS_CERT_FILE": "tls.pem",
    }

    output = run_cli(tmp_path, "serve", "executor", status=1, **variables)

    assert "SASL_SSL" in output
    assert "chmod" in output


def test_serve_names_a_missing_setting(tmp_path):
    output = run_cli(tmp_path, "serve", "executor", status=1)

    assert "REMIT_DATABASE_URL" in output
