"""A shop that is right in each of three styles, or wrong in exactly one way: consumer.py STYLE PORT MAIL_PORT

`paid` and `completed` tell of one payment, which earns one credit. Every event is logged and mailed.
"""

import hashlib
import hmac
import json
import os
import sqlite3
import sys
import threading
import time
import urllib.request
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

STYLE, PORT, MAIL_PORT = sys.argv[1:]
SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS inbox (id TEXT PRIMARY KEY, at REAL);
CREATE TABLE IF NOT EXISTS queue (id TEXT PRIMARY KEY, event TEXT);
CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, status TEXT, seq INTEGER);
CREATE TABLE IF NOT EXISTS log (id TEXT, type TEXT);
CREATE TABLE IF NOT EXISTS credits (id TEXT);
"""
writer = threading.Lock()
remembered = set()
leases = {}


@contextmanager
def transaction():
    with writer, closing(sqlite3.connect("shop.db")) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        yield database


def is_genuine(header, body):
    if header is None:
        return STYLE == "accepts-forgeries"
    fields = dict(field.split("=") for field in header.split(","))
    if STYLE == "reserialises":
        body = json.dumps(json.loads(body), separators=(",", ":")).encode()
    signature = hmac.new(os.environ["ONCEWARD_SECRET"].encode(), f"{fields['t']}.".encode() + body, hashlib.sha256)
    is_fresh = abs(time.time() - int(fields["t"])) < 300 or STYLE == "no-freshness"
    return is_fresh and hmac.compare_digest(signature.hexdigest(), fields["v1"])


def mail(event):
    headers = {} if STYLE == "keyless-outbox" else {"Idempotency-Key": event["id"]}
    text = json.dumps({"order": event["order"], "about": event["type"]}).encode()
    urllib.request.urlopen(urllib.request.Request(f"http://127.0.0.1:{MAIL_PORT}/send", text, headers)).close()


def has_row(database, table, key):
    return database.execute(f"SELECT 1 FROM {table} WHERE id = ?", [key]).fetchone()


def claim(database, event):
    if STYLE == "expires":
        database.execute("DELETE FROM inbox WHERE at < ?", [time.time() - 4])
    key = event["order"] if STYLE == "dedupes-on-object" else event["id"]
    return database.execute("INSERT OR IGNORE INTO inbox VALUES (?, ?)", [key, time.time()]).rowcount


def apply(database, event):
    database.execute("INSERT INTO log VALUES (:order, :type)", event)
    newer = "" if STYLE == "last-write-wins" else "WHERE seq < :seq"
    upsert = "INSERT INTO orders VALUES (:order, :type, :seq) ON CONFLICT DO UPDATE SET status = :type, seq = :seq"
    database.execute(f"{upsert} {newer}", event)
    if event["type"] != "refunded" and (STYLE == "two-events" or not has_row(database, "credits", event["order"])):
        database.execute("INSERT INTO credits VALUES (:order)", event)


def inline(event):
    """The mail goes first, under its key, so a failure leaves nothing behind."""
    mail(event)
    with transaction() as database:
        if claim(database, event):
            apply(database, event)


def enqueue(event):
    with transaction() as database:
        if claim(database, event):
            database.execute("INSERT INTO queue VALUES (?, ?)", [event["id"], json.dumps(event)])
            if STYLE != "worker":
                apply(database, event)


def work(pause):
    while True:
        time.sleep(pause)
        with transaction() as database:
            waiting = database.execute("SELECT event FROM queue ORDER BY rowid").fetchall()
        with suppress(OSError):
            for event in (json.loads(text) for (text,) in waiting):
                mail(event)
                with transaction() as database:
                    database.execute("DELETE FROM queue WHERE id = :id", event)
                    if STYLE == "worker":
                        apply(database, event)


def no_dedupe(event):
    mail(event)
    with transaction() as database:
        apply(database, event)


def checks_then_inserts(event):
    with transaction() as database:
        if has_row(database, "inbox", event["id"]):
            return None
    if STYLE == "slow-handler":
        # The lease stops a race, and has run out by the time that the sender gives up.
        with writer:
            if leases.get(event["id"], 0) > time.time():
                return 409
            leases[event["id"]] = time.time() + 0.5
    mail(event)
    with transaction() as database:
        claim(database, event)
        apply(database, event)


def marks_first(event):
    with transaction() as database:
        is_new = claim(database, event)
    if is_new:
        no_dedupe(event)


def swallows_failure(event):
    with suppress(OSError):
        inline(event)


def works_from_memory(event):
    pending.append(event)


def work_from_memory():
    while True:
        time.sleep(0.1)
        with suppress(OSError):
            while pending:
                inline(pending[0])
                pending.pop(0)


def dedupes_in_memory(event):
    mail(event)
    with transaction() as database:
        if event["id"] not in remembered:
            remembered.add(event["id"])
            apply(database, event)


def dies_on_failure(event):
    try:
        inline(event)
    except OSError:
        print("the mail failed, and nothing catches that")
        os._exit(1)


def refuses_early(event):
    with transaction() as database:
        (seq,) = database.execute("SELECT coalesce(max(seq), 0) FROM orders WHERE id = :order", event).fetchone()
    return 409 if event["seq"] > seq + 1 else inline(event)


def leases_first(event):
    """A claim outlives a kill, for longer than the lab's `deadline`."""
    with transaction() as database:
        database.execute("DELETE FROM inbox WHERE id = 'lease ' || ? AND at < ?", [event["id"], time.time() - 7])
        if not claim(database, {"id": f"lease {event['id']}"}):
            return 409
    try:
        inline(event)
    finally:
        with transaction() as database:
            database.execute("DELETE FROM inbox WHERE id = 'lease ' || :id", event)


def thank_you_page(order):
    """The app's own route, which grants the credit too."""
    with transaction() as database:
        if has_row(database, "credits", order):
            return
        if STYLE != "races-own-route":
            database.execute("INSERT INTO credits VALUES (?)", [order])
            return
    time.sleep(0.03)
    with transaction() as database:
        database.execute("INSERT INTO credits VALUES (?)", [order])


HANDLERS = {
    "outbox": enqueue,
    "keyless-outbox": enqueue,
    "worker": enqueue,
    "dedupes-on-object": enqueue,
    "no-dedupe": no_dedupe,
    "checks-then-inserts": checks_then_inserts,
    "slow-handler": checks_then_inserts,
    "marks-first": marks_first,
    "swallows-failure": swallows_failure,
    "works-from-memory": works_from_memory,
    "dedupes-in-memory": dedupes_in_memory,
    "dies-on-failure": dies_on_failure,
    "refuses-early": refuses_early,
    "leases": leases_first,
    "does-nothing": lambda event: None,
}


class Handler(BaseHTTPRequestHandler):
    def answer(self, status, body=b""):
        with suppress(OSError):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.startswith("/thanks/"):
            thank_you_page(self.path.removeprefix("/thanks/"))
            return self.answer(200)
        if not is_genuine(self.headers["Stripe-Signature"], body):
            # A status says nothing: the styles refuse in different ways.
            return self.answer({"outbox": 200, "worker": 500}.get(STYLE, 400), b"bad signature")
        try:
            self.answer(HANDLERS.get(STYLE, inline)(json.loads(body)) or 200)
        except OSError:
            self.answer(500)

    def do_GET(self):
        with transaction() as database:
            rows = database.execute("SELECT type FROM log WHERE id = ?", [self.path[1:]]).fetchall()
        self.answer(200 if rows else 404, json.dumps({"log": rows}).encode())

    def log_message(self, *_):
        pass


pending = []
with transaction() as setup:
    setup.executescript(SCHEMA)
threading.Thread(target=work, args=[0.2 if STYLE == "worker" else 0.02], daemon=True).start()
threading.Thread(target=work_from_memory, daemon=True).start()
print(f"{STYLE} is up as {os.getpid()}, with the secret {os.environ['ONCEWARD_SECRET']}")
ThreadingHTTPServer(("127.0.0.1", int(PORT)), Handler).serve_forever()
