import { Http, OncewardError, refuseUnknown, streamPath } from "./http.js";
import { createStore } from "./store.js";
import { subscribe } from "./subscribe.js";
import type {
  Abortable,
  Append,
  Appended,
  NewEvent,
  Options,
  Store,
  StreamEvent,
  StreamInfo,
  SubscribeOptions,
} from "./types.js";

export class Onceward {
  readonly #http: Http;

  constructor(options: Options) {
    this.#http = new Http(options);
  }

  /** All of the events or none. Each gets an id before the first attempt, so a retry never stores it twice. */
  async append(
    stream: string,
    events: NewEvent | NewEvent[],
    { expectedSeq, signal, ...rest }: Abortable & { expectedSeq?: number } = {},
  ): Promise<Appended[]> {
    refuseUnknown(rest, "expectedSeq or signal");
    return this.appendAll([{ stream, events: [events].flat(), expectedSeq }], { signal });
  }

  /** Several streams in one commit. The answer is in the order of the request. */
  async appendAll(appends: Append[], { signal, ...rest }: Abortable = {}): Promise<Appended[]> {
    refuseUnknown(rest, "signal, and put expectedSeq in each append");
    const streams = appends.map(({ stream, events, expectedSeq, ...rest }) => {
      refuseUnknown(rest, "stream, events or expectedSeq");
      return {
        stream,
        expected_seq: expectedSeq,
        events: events.map((event) => ({ ...event, id: event.id ?? randomId() })),
      };
    });
    const answer = await this.#http.call<{ streams: { events: Appended[] }[] }>(
      { path: "append", body: { streams } },
      signal,
    );
    return answer.streams.flatMap(({ events }) => events);
  }

  /**
   * Each event once and in order, until the terminal one or the signal. It reconnects for as long as the server cannot
   * be reached, and throws only when it is refused.
   */
  subscribe<Data = unknown>(
    stream: string,
    options: SubscribeOptions = {},
  ): AsyncGenerator<StreamEvent<Data>, void> {
    return subscribe(this.#http, stream, options);
  }

  /** The stream folded into a state. For a snapshot, `reduce` must give the state that the event holds. */
  store<State, Data = unknown>(
    stream: string,
    reduce: (state: State, event: StreamEvent<Data>) => State,
    initial: State,
    { after = 0 }: { after?: 0 | "snapshot" } = {},
  ): Store<State> {
    return createStore((options) => this.subscribe<Data>(stream, options), reduce, initial, after);
  }

  /** Undefined for a stream with no events. */
  async head(stream: string, { signal }: Abortable = {}): Promise<StreamInfo | undefined> {
    try {
      return await this.#http.call({ path: streamPath(stream), stream }, signal);
    } catch (error) {
      if (error instanceof OncewardError && error.code === "unknown_stream") return undefined;
      throw error;
    }
  }

  /** The streams that are not closed, and have had no event for `idle`, such as `"60s"`. */
  async abandoned(prefix: string, idle: string, { signal }: Abortable = {}): Promise<StreamInfo[]> {
    const all: StreamInfo[] = [];
    for (;;) {
      const query = { open: true, idle, stream_prefix: prefix, after: all.at(-1)?.stream, limit: 1000 };
      const page = await this.#http.call<{ streams: StreamInfo[]; more: boolean }>(
        { path: "streams", query },
        signal,
      );
      all.push(...page.streams);
      if (!page.more) return all;
    }
  }

  /** A projection's named query. Give an append's `position` as `minPosition` to see its effect. */
  query<Row = Record<string, unknown>>(
    projection: string,
    name: string,
    parameters: Record<string, string | number | boolean> = {},
    { minPosition, signal }: Abortable & { minPosition?: number } = {},
  ): Promise<{ rows: Row[]; position: number }> {
    const path = `projections/${encodeURIComponent(projection)}/${encodeURIComponent(name)}`;
    return this.#http.call({ path, query: { ...parameters, min_position: minPosition } }, signal);
  }

  /** Lets a browser read these streams. A `*` in a name stands for anything. */
  async ticket(read: string[], ttl = "1h", { signal }: Abortable = {}): Promise<string> {
    return (await this.#http.call<{ ticket: string }>({ path: "tickets", body: { read, ttl } }, signal))
      .ticket;
  }
}

/** `crypto.randomUUID` is absent from pages on plain HTTP. */
function randomId(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) =>
    byte.toString(16).padStart(2, "0"),
  ).join("");
}
