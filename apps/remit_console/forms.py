"""The types of form fields, and the response that lets `forms.js` follow a redirect."""

from http import HTTPStatus
from typing import Annotated

from fastapi import Form, Request, Response
from pydantic import AfterValidator

# `forms.js` sends this header with each submission.
_SCRIPT_HEADER = "Remit-Script"


def normalize_line_breaks(text: str) -> str:
    """Return `text` with LF line breaks. A browser submits each line break as CRLF."""
    return text.replace("\r\n", "\n")


FormText = Annotated[str, AfterValidator(normalize_line_breaks), Form()]


def is_script_request(request: Request) -> bool:
    """Return whether `forms.js` sent `request`, and so keeps the form if it fails."""
    return _SCRIPT_HEADER in request.headers


def expose_redirect(request: Request, response: Response) -> None:
    """Turn the redirect that answers a script into a 204, whose `Location` the script can read."""
    if is_script_request(request) and response.status_code == HTTPStatus.SEE_OTHER:
        response.status_code = HTTPStatus.NO_CONTENT
        del response.headers["content-length"]
