"""Serves the live page and the metrics over HTTP, and nothing else."""

import ipaddress
import re
import socket
import socketserver
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from recscope._common.warning import warn
from recscope._reading.formatting import escape
from recscope._views.live import Live
from recscope._views.metrics import CONTENT_TYPE

_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:]+?)\.?)(?::[0-9]*)?")
_PLAIN = "text/plain; charset=utf-8"
_HTML = "text/html; charset=utf-8"


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class Server(ThreadingHTTPServer):
    # The default of 5 would turn a burst of scrapes away.
    request_queue_size = 128

    def __init__(self, host: str, port: int, live: Live) -> None:
        """Listen, or raise ValueError with the reason why it cannot."""
        self.host, self.live = host, live
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            # For a name with both kinds of address, more clients reach the IPv4 one.
            self.address_family, *_, address = min(found, key=lambda x: x[0] != socket.AF_INET)
            super().__init__(address, _Handler)  # type: ignore[arg-type]
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise ValueError(f"cannot listen on {_authority(host, port)}: {cause}") from None
        self.is_local = _is_loopback(str(self.server_address[0]))
        self.url = f"http://{_authority(host, self.server_address[1])}/"

    def server_bind(self) -> None:
        """Skip HTTPServer's lookup of the host's full name, which can take long."""
        socketserver.TCPServer.server_bind(self)

    def answers_to(self, header: str) -> bool:
        """Check the Host header of a request to a local server, against DNS rebinding.

        A web site can point its own name at 127.0.0.1, but that name then shows in the header. Any
        port is accepted, since an SSH tunnel may use another.
        """
        if not self.is_local:
            return True
        match = _HOST_HEADER.fullmatch(header.strip().lower())
        name = (match[1] or match[2]) if match else ""
        return name in ("localhost", self.host.lower()) or _is_loopback(name)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError | TimeoutError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    # In seconds. A client that has gone quiet must not keep its thread.
    timeout = 30

    def do_GET(self) -> None:
        try:
            status, headers, body = self._answer()
        except Exception as error:  # Keep serving, since the next reading may succeed.
            message = escape(f"cannot show the recording: {error!r}")
            warn(message)
            status, headers, body = self._refusal(HTTPStatus.INTERNAL_SERVER_ERROR, message)
        self.send_response(status)
        headers |= {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
        if body:
            headers["Content-Length"] = str(len(body))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_GET

    def _answer(self) -> tuple[HTTPStatus, dict[str, str], bytes]:
        live, path = self.server.live, self.path.partition("?")[0]
        if not all(map(self.server.answers_to, self.headers.get_all("Host", []))):
            return self._refusal(HTTPStatus.FORBIDDEN, "This server answers only as localhost.")
        if path == "/metrics":
            return HTTPStatus.OK, {"Content-Type": CONTENT_TYPE}, live.metrics()
        if path == "/":
            # An open page polls with HEAD for the version alone, which needs no rendering.
            version, page = (live.version(), b"") if self.command == "HEAD" else live.page()
            return HTTPStatus.OK, {"Content-Type": _HTML, "ETag": f'"{version}"'}, page
        return self._refusal(HTTPStatus.NOT_FOUND, "There are only / and /metrics.")

    @staticmethod
    def _refusal(status: HTTPStatus, reason: str) -> tuple[HTTPStatus, dict[str, str], bytes]:
        return status, {"Content-Type": _PLAIN}, f"{reason}\n".encode()

    def version_string(self) -> str:
        return "recscope"

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing, since a line for every scrape would bury the messages that matter."""
