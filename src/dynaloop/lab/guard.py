"""Only the lab's own pages may use it. Any web page can send a request to a loopback port."""

import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 16_384
# Any port, so that a tunnel works. The name is what DNS rebinding cannot fake.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_RESPONSE_HEADERS = {
    "content-security-policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",  # an upgrade must not meet the old version's scripts
}


def problem(status: int, message: str) -> JSONResponse:
    return JSONResponse({"error": message}, status)


def _refusal(headers: Headers) -> JSONResponse | None:
    host = headers.get("host", "").lower()
    if not _OWN_HOST.fullmatch(host):
        return problem(403, "The lab answers only to 127.0.0.1 and localhost. Open one of those.")
    if headers.get("origin", f"http://{host}") != f"http://{host}":
        return problem(403, "The request came from another site. Use the lab's own page.")
    length = headers.get("content-length", "0")
    if "transfer-encoding" in headers or not length.isdecimal() or int(length) > MAX_BODY_BYTES:
        return problem(413, f"The request is too large. Send at most {MAX_BODY_BYTES:,} bytes.")
    return None


class Guard:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        refusal = _refusal(Headers(scope=scope)) if scope["type"] == "http" else None
        await (refusal or self.app)(scope, receive, send_with_headers)
