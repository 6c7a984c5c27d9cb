"""A hung recommendations service takes a product page down, unless a guard stands between them.

    python3 examples/cascade/run.py [PATH_TO_ONCEWARD]

Everything runs on loopback and ends by itself. The page is the same in both runs; only its URL for the service differs.
"""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Semaphore, Thread

PAGE_WORKERS = 8
VISITS_A_SECOND = 40
SECONDS = 3
VISITOR_PATIENCE = 2.0
GUARD = """
listen = "127.0.0.1:0"

[guards.recommendations]
listen = "127.0.0.1:0"
upstream = "{upstream}"
timeout = "300ms"
fallback = "last-good"
breaker = {{ consecutive = 5, cooldown = "1s" }}
"""

is_healthy = Event()


def fetch(url: str, timeout: float | None = None) -> bytes:
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=timeout) as answer:
        return bytes(answer.read())


def serve(answer: Callable[[], bytes]) -> str:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            with suppress(OSError):
                body = answer()
                self.send_response(200)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    ThreadingHTTPServer.request_queue_size = 256
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def recommend() -> bytes:
    is_healthy.wait()
    return b"a teapot"


def product_page(recommendations: str) -> Callable[[], bytes]:
    workers = Semaphore(PAGE_WORKERS)

    def render() -> bytes:
        # Like most HTTP clients, this one has no timeout unless it is given one.
        with workers:
            return b"A kettle. You may also like " + fetch(recommendations)

    return render


@contextmanager
def guard(onceward: str, upstream: str) -> Iterator[str]:
    with TemporaryDirectory() as folder:
        config = Path(folder, "onceward.toml")
        config.write_text(GUARD.format(upstream=upstream))
        command = [onceward, "serve", "--config", str(config), "--log-format", "json", "--log-level", "info"]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            try:
                yield next(line["url"] for line in map(json.loads, process.stderr or []) if "guard" in line)
            finally:
                process.kill()


def visit(page: str) -> tuple[bool, float]:
    began = time.monotonic()
    with suppress(OSError):
        return bool(fetch(page, VISITOR_PATIENCE)), time.monotonic() - began
    return False, time.monotonic() - began


def outage(recommendations: str) -> list[str]:
    page = serve(product_page(recommendations))
    is_healthy.set()
    fetch(page)
    is_healthy.clear()
    with ThreadPoolExecutor(VISITS_A_SECOND * SECONDS) as visitors:
        visits = []
        for _ in range(VISITS_A_SECOND * SECONDS):
            visits.append(visitors.submit(visit, page))
            time.sleep(1 / VISITS_A_SECOND)
    served = sum(each.result()[0] for each in visits) / len(visits)
    waits = sorted(each.result()[1] for each in visits)
    return [f"{served:.0%}", *(f"{waits[int(share * len(waits))] * 1000:.0f} ms" for share in (0.5, 0.99))]


def main() -> None:
    onceward = shutil.which(sys.argv[1] if len(sys.argv) > 1 else "onceward")
    if not onceward:
        sys.exit("onceward was not found; install it, or give its path")
    print(f"The service hangs, while {VISITS_A_SECOND} visitors a second come to a page with {PAGE_WORKERS} workers.\n")
    upstream = serve(recommend)
    with guard(onceward, upstream) as guarded:
        columns = [["without a guard", *outage(upstream)], ["with a guard", *outage(guarded)]]
    for row in zip(["", "pages served", "median wait", "p99 wait"], *columns, strict=True):
        print("{:14}{:>17}{:>15}".format(*row))


if __name__ == "__main__":
    main()
