"""Which requests are let in: those of the explorer's own page, and of a bounded size."""

import json
import re

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from jaxpend.explorer.wire import Message

MOST_BYTES = 2**18
# With any port, since an SSH tunnel may have another.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d{1,5})?", re.IGNORECASE)


class OwnPageOnly:
    """Refuse what a page from elsewhere sends, directly or under a name that it points here."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, refusal = Headers(scope=scope), ""
        host = headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            refusal = "The explorer answers only as 127.0.0.1 or localhost. Use one of those names."
        elif headers.get("origin", f"http://{host}") != f"http://{host}":
            refusal = "The explorer answers only its own page. Open the address that it printed."
        answer = JSONResponse({"error": refusal}, 403) if refusal else self._app
        await answer(scope, receive, send)


async def read_object(request: Request) -> Message:
    """Return the JSON object in a request."""
    if request.headers.get("content-type", "").partition(";")[0].strip() != "application/json":
        raise HTTPException(415, "Send JSON, with Content-Type: application/json.")
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BYTES:
            raise HTTPException(413, f"A request may hold {MOST_BYTES:,} bytes. Send less.")
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise HTTPException(400, "The request is not a JSON object. Reload the page.")
    return found
