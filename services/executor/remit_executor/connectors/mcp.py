"""The connector for a call to a tool of an MCP server."""

from typing import override

from remit_contracts import limits
from remit_contracts.canonical_json import encode_canonical_json
from remit_contracts.disclosures import NO_DISCLOSURES
from remit_contracts.error_codes import ErrorCode, Reason
from remit_executor.attempts import AttemptResult
from remit_executor.connectors.http import CallResponse, HttpConnector
from remit_rules.connectors.messages import OutboundResponse
from remit_rules.connectors.responses import Content
from remit_rules.templates import get_by_path


class McpConnector(HttpConnector):
    """Interprets a tool's result, which the MCP client presents as an HTTP response."""

    @override
    def parse_response(self, response: CallResponse) -> AttemptResult:
        """Return what the response proves. Values that no Kafka record could hold are dropped."""
        result = super().parse_response(response)
        if len(response.http.body) <= limits.REPLY_BYTES:
            return result
        values = [result.result, result.disclosures.get("state.after")]
        # The fact that `prior_state` names shares the record.
        max_bytes = limits.REPLY_BYTES if response.tool.prior_state else limits.MCP_RESULT_BYTES
        if len(encode_canonical_json(values)) > max_bytes:
            limit_name = "REPLY_BYTES" if response.tool.prior_state else "MCP_RESULT_BYTES"
            detail = f"the result is larger than {limit_name}, {max_bytes} bytes"
            result.reason = Reason.from_code(ErrorCode.RESULT_UNUSABLE, "result", detail)
            result.result = None
            result.disclosures = NO_DISCLOSURES
        return result

    @override
    def _extract_error_text(self, response: OutboundResponse, content: Content) -> str:
        text = super()._extract_error_text(response, content)
        blocks = get_by_path(content.document, "content")
        if not isinstance(blocks, list):
            return text
        block_texts = [get_by_path(block, "text") for block in blocks]
        return "\n".join(str(block_text) for block_text in block_texts if block_text) or text


MCP_CONNECTOR = McpConnector()
