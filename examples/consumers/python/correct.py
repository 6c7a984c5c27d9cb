"""A consumer whose effects happen once: an inbox, a version check and an outbox, in one transaction."""

import json
import time
from email.message import Message
from threading import Event, Thread

from shop import is_signed, send_mail, serve, transaction

SCHEMA = """
CREATE TABLE IF NOT EXISTS bookings (id TEXT PRIMARY KEY, status TEXT, seq INTEGER);
CREATE TABLE IF NOT EXISTS ledger (booking TEXT, cents INTEGER);
CREATE TABLE IF NOT EXISTS inbox (id TEXT PRIMARY KEY);
CREATE TABLE IF NOT EXISTS outbox (id TEXT PRIMARY KEY, booking TEXT, status TEXT);
"""
# An event that arrives after a newer one must not put the older status back.
ADVANCE = """
INSERT INTO bookings VALUES (:id, :status, :seq)
ON CONFLICT (id) DO UPDATE SET status = :status, seq = :seq WHERE seq < :seq
"""
TOLERANCE_SECONDS = 300

has_mail = Event()


def handle(headers: Message, body: bytes) -> int:
    if not is_signed(headers, body):
        return 401
    if abs(time.time() - int(headers.get("webhook-timestamp", 0))) > TOLERANCE_SECONDS:
        return 401
    event_id, booking = headers["webhook-id"], json.loads(body)["data"]
    with transaction() as database:
        # The unique key decides which copy is the first, however they race.
        if database.execute("INSERT OR IGNORE INTO inbox VALUES (?)", [event_id]).rowcount == 0:
            return 200
        database.execute("INSERT INTO ledger VALUES (:id, :cents)", booking)
        if database.execute(ADVANCE, booking).rowcount:
            mail = (event_id, booking["id"], booking["status"])
            database.execute("INSERT INTO outbox VALUES (?, ?, ?)", mail)
    has_mail.set()
    return 200


def send_outbox() -> None:
    while True:
        has_mail.clear()
        with transaction() as database:
            waiting = database.execute("SELECT id, booking, status FROM outbox ORDER BY rowid").fetchall()
        try:
            for event_id, booking, status in waiting:
                # A crash between these two sends the mail again, and the key makes that harmless.
                send_mail(booking, status, idempotency_key=event_id)
                with transaction() as database:
                    database.execute("DELETE FROM outbox WHERE id = ?", [event_id])
        except OSError as error:
            print(f"mail failed, and will be tried again: {error}")
        has_mail.wait(timeout=0.1)


with transaction() as setup:
    setup.executescript(SCHEMA)
Thread(target=send_outbox, daemon=True).start()
serve(handle)
