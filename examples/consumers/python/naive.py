"""A consumer as it is often first written. It works, for as long as nothing goes wrong."""

import json
from email.message import Message

from shop import is_signed, send_mail, serve, transaction

SCHEMA = """
CREATE TABLE IF NOT EXISTS bookings (id TEXT PRIMARY KEY, status TEXT);
CREATE TABLE IF NOT EXISTS ledger (booking TEXT, cents INTEGER);
"""


def handle(headers: Message, body: bytes) -> int:
    if "webhook-signature" in headers and not is_signed(headers, body):
        return 401
    booking = json.loads(body)["data"]
    with transaction() as database:
        database.execute("REPLACE INTO bookings VALUES (:id, :status)", booking)
        database.execute("INSERT INTO ledger VALUES (:id, :cents)", booking)
    send_mail(booking["id"], booking["status"])
    return 200


with transaction() as setup:
    setup.executescript(SCHEMA)
serve(handle)
