"""What both consumers share: a server, a database and a mail client, on the standard library alone."""

from __future__ import annotations

import base64
import hashlib
import hmac
import json
import os
import sqlite3
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock

KEY = base64.b64decode(os.environ["WEBHOOK_SECRET"].removeprefix("whsec_"))

# SQLite has one writer, and waiting here is quicker than waiting in its busy loop.
writer = Lock()


@contextmanager
def transaction() -> Iterator[sqlite3.Connection]:
    """Commits when the block ends, and rolls back if it raises."""
    with writer, closing(sqlite3.connect(os.environ["DATABASE"])) as database, database:
        yield database


def is_signed(headers: Message, body: bytes) -> bool:
    """Standard Webhooks, without the check of the time."""
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    expected = b"v1," + base64.b64encode(hmac.digest(KEY, signed, hashlib.sha256))
    offered = headers.get("webhook-signature", "").encode().split()
    return any(hmac.compare_digest(expected, signature) for signature in offered)


def send_mail(booking: str, status: str, idempotency_key: str | None = None) -> None:
    mail = json.dumps({"subject": f"Booking {booking} is {status}"}).encode()
    request = urllib.request.Request(os.environ["MAIL_URL"], mail, {"Content-Type": "application/json"})
    if idempotency_key:
        request.add_header("Idempotency-Key", idempotency_key)
    urllib.request.urlopen(request, timeout=10).close()


def serve(handle: Callable[[Message, bytes], int]) -> None:
    """Answers each POST with the status that `handle` gives, or 500 if it raises."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            status = 500
            try:
                status = handle(self.headers, self.rfile.read(int(self.headers["Content-Length"])))
            finally:
                self.send_response(status)
                self.end_headers()

    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
