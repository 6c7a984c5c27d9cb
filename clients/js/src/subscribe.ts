import { Attempt, backOff, type Http, streamPath, unreachable } from "./http.js";
import { Sequencer } from "./sequencer.js";
import type { StreamEvent, SubscribeOptions } from "./types.js";

/** Three of the server's heartbeats. */
const SILENCE_MS = 45_000;

export async function* subscribe<Data>(
  http: Http,
  stream: string,
  { after = 0, epoch, signal, onStatus }: SubscribeOptions,
): AsyncGenerator<StreamEvent<Data>, void> {
  const path = `${streamPath(stream)}/events`;
  const sequencer = new Sequencer<StreamEvent<Data>>(after === "snapshot" ? 0 : Number(after));
  for (let failures = 0; !signal?.aborted; failures++) {
    const attempt = new Attempt(SILENCE_MS, signal);
    let error: unknown;
    try {
      const query = { after: sequencer.seq || after, epoch };
      const response = await attempt.within(
        http.send({ path, stream, query, accept: "text/event-stream" }, attempt.signal),
      );
      if (response.status === 204 || !response.body) return;
      onStatus?.("live");
      let furthest = 0;
      for await (const lines of batches(response.body, attempt)) {
        for (const line of lines) {
          if (line.startsWith(":")) failures = 0;
          if (line.startsWith("id:")) epoch ??= line.slice(3, line.lastIndexOf(":")).trim();
          if (!line.startsWith("data:")) continue;
          const arrived: StreamEvent<Data> = { ...JSON.parse(line.slice(5)), epoch };
          furthest = Math.max(furthest, arrived.seq);
          for (const event of sequencer.offer(arrived)) {
            if (signal?.aborted) return;
            failures = 0;
            yield event;
          }
        }
        if (sequencer.closed) return;
        // Connecting again is how a replay is asked for. A gap from an earlier connection may yet be filled by this one.
        if (sequencer.missing && sequencer.missing < furthest) break;
      }
    } catch (cause) {
      if (!unreachable(cause).transient) throw cause;
      error = cause;
    } finally {
      attempt.end();
    }
    if (signal?.aborted) return;
    onStatus?.("reconnecting", error);
    await backOff(failures, signal);
  }
}

/** The whole lines of each piece that arrives. */
async function* batches(body: ReadableStream<Uint8Array>, attempt: Attempt): AsyncGenerator<string[]> {
  const [reader, decoder] = [body.getReader(), new TextDecoder()];
  for (let unread = ""; ; ) {
    const { done, value } = await attempt.within(reader.read());
    if (done) return;
    const lines = decoder.decode(value, { stream: true }).split("\n");
    lines[0] = unread + lines[0];
    unread = lines.pop() ?? "";
    yield lines;
  }
}
