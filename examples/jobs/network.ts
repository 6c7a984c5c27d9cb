// A bad network between the gateway and the page: it repeats events, delays some past others, and drops connections.

import type { IncomingMessage, ServerResponse } from "node:http";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";

export async function relayBadly(
  gateway: string,
  request: IncomingMessage,
  response: ServerResponse,
): Promise<void> {
  const gone = new AbortController();
  response.on("close", () => gone.abort());
  const headers = {
    accept: "text/event-stream",
    "last-event-id": String(request.headers["last-event-id"] ?? ""),
  };
  const upstream = await fetch(gateway + request.url, { headers, signal: gone.signal });
  response.writeHead(upstream.status, { "content-type": upstream.headers.get("content-type") ?? "" });
  if (upstream.status !== 200 || !upstream.body) return void response.end(await upstream.text());

  response.write("retry: 100\n\n");
  let [id, delayed, count] = ["", "", 0];
  for await (const line of createInterface(Readable.from(upstream.body)).on("error", () =>
    response.destroy(),
  )) {
    if (line.startsWith("id:")) id = line;
    if (!line.startsWith("data:")) continue;
    const message = `${id}\n${line}\n\n`;
    count++;
    if (count % 5 === 3) {
      delayed = message;
      continue;
    }
    response.write(count % 5 === 2 ? message + message : message);
    // In a later packet, so that the reader meets the gap.
    await new Promise((resolve) => setTimeout(resolve, 10));
    response.write(delayed);
    delayed = "";
    if (count === 9) break;
  }
  response.end(delayed);
}
