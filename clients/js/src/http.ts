import type { Options } from "./types.js";

const ATTEMPT_TIMEOUT_MS = 15_000;
const FIRST_WAIT_MS = 50;
const MAX_WAIT_MS = 5000;

/** A refusal by the server, or with the code `unreachable`, no answer from it. */
export class OncewardError extends Error {
  override readonly name = "OncewardError";

  constructor(
    message: string,
    /** Such as `wrong_seq`, `closed` or `wrong_epoch`. */
    readonly code: string,
    readonly status?: number,
    /** In a conflict, where the stream is. */
    readonly lastSeq?: number,
  ) {
    super(message);
  }

  /** Whether the same call may go better another time. */
  get transient(): boolean {
    return this.status === undefined || this.status >= 500 || this.status === 408 || this.status === 429;
  }
}

export function unreachable(cause: unknown): OncewardError {
  const error = new OncewardError(`no answer from Onceward (${cause})`, "unreachable");
  return cause instanceof OncewardError ? cause : Object.assign(error, { cause });
}

/** Jittered, so that the readers of a restarted server do not all come back at once. */
export function backOff(failures: number, signal?: AbortSignal): Promise<void> {
  const wait = Math.min(MAX_WAIT_MS, FIRST_WAIT_MS * 2 ** failures) * (0.5 + Math.random() / 2);
  return new Promise((resolve) => {
    const done = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", done);
      resolve();
    };
    const timer = setTimeout(done, signal?.aborted ? 0 : wait);
    signal?.addEventListener("abort", done);
  });
}

/** One request's lifetime: it is aborted by the caller's signal, or by a silence that is too long. */
export class Attempt {
  readonly #controller = new AbortController();
  readonly signal = this.#controller.signal;

  constructor(
    readonly silenceMs: number,
    readonly outer?: AbortSignal,
  ) {
    outer?.addEventListener("abort", this.end);
    if (outer?.aborted) this.end();
  }

  /** Ends with the attempt even if `promise` does not, as a user's ticket function may not. */
  within<T>(promise: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      const timer = setTimeout(this.end, this.silenceMs);
      const done = (): void => {
        clearTimeout(timer);
        this.signal.removeEventListener("abort", abort);
      };
      const abort = (): void => {
        done();
        reject(this.signal.reason);
      };
      this.signal.addEventListener("abort", abort);
      promise.then(resolve, reject).finally(done);
      if (this.signal.aborted) abort();
    });
  }

  /** For one that is over already. Aborting makes an exception with a stack, which is slow. */
  release(): void {
    this.outer?.removeEventListener("abort", this.end);
  }

  readonly end = (): void => {
    this.release();
    this.#controller.abort();
  };
}

export interface Call {
  path: string;
  /** The stream that a ticket is needed for. */
  stream?: string;
  query?: Record<string, string | number | boolean | undefined>;
  body?: unknown;
  accept?: string;
}

export function streamPath(stream: string): string {
  // A URL would drop these, and so name something else.
  if (/^\.{0,2}$/.test(stream)) throw new TypeError("a URL cannot name that stream; choose another name");
  return `streams/${encodeURIComponent(stream)}`;
}

/** A misspelt `expectedSeq` must not turn into an append with no guard. */
export function refuseUnknown(rest: object, known: string): void {
  const [name] = Object.keys(rest);
  if (name) throw new TypeError(`there is no option ${name}; use ${known}`);
}

async function ticketIn(answer: string | Response): Promise<string> {
  if (typeof answer === "string") return answer;
  if (answer.ok) return (await answer.text()).trim();
  throw new OncewardError(
    `the request for a ticket was answered ${answer.status}`,
    "no_ticket",
    answer.status,
  );
}

export class Http {
  readonly #options: Options;
  readonly #tickets = new Map<string, string>();

  constructor(options: Options) {
    const { protocol } = new URL(options.url, globalThis.location?.href);
    if (!/^https?:$/.test(protocol)) throw new TypeError("write `url` in full, as in http://127.0.0.1:7420");
    this.#options = options;
  }

  async call<T>(call: Call, signal?: AbortSignal): Promise<T> {
    const giveUp = Date.now() + (this.#options.patienceMs ?? 30_000);
    // Once, so that each retry sends the same bytes even if the caller has changed its objects since.
    const frozen = { ...call, body: call.body === undefined ? undefined : JSON.stringify(call.body) };
    for (let failures = 0; ; failures++) {
      const attempt = new Attempt(ATTEMPT_TIMEOUT_MS, signal);
      try {
        return await attempt.within(this.send(frozen, attempt.signal).then((response) => response.json()));
      } catch (cause) {
        attempt.end();
        signal?.throwIfAborted();
        if (!unreachable(cause).transient || Date.now() >= giveUp) throw unreachable(cause);
      } finally {
        attempt.release();
      }
      await backOff(failures, signal);
    }
  }

  /** A ticket that is refused is replaced once. */
  async send(call: Call & { body?: string }, signal: AbortSignal): Promise<Response> {
    const { url, token, ticket } = this.#options;
    const stream = call.stream ?? "";
    const kept = this.#tickets.get(stream);
    const used =
      typeof ticket === "function" ? (kept ?? (await ticketIn(await ticket(stream, signal)))) : ticket;
    const pairs = Object.entries({ ...call.query, ticket: used }).filter(([, value]) => value !== undefined);
    const query = new URLSearchParams(pairs.map(([name, value]) => [name, String(value)]));
    const response = await (this.#options.fetch ?? fetch)(
      `${url.replace(/\/+$/, "")}/v1/${call.path}?${query}`,
      {
        method: call.body === undefined ? "GET" : "POST",
        headers: {
          accept: call.accept ?? "application/json",
          ...(token ? { authorization: `Bearer ${token}` } : {}),
        },
        body: call.body,
        // Chromium queues requests for one URL behind each other unless they bypass its cache.
        cache: "no-store",
        signal,
      },
    );
    if (response.ok) {
      if (used) this.#tickets.set(stream, used);
      return response;
    }
    const problem = await response.json().catch(() => ({}));
    if (response.status === 401 && typeof ticket === "function" && kept !== undefined) {
      this.#tickets.delete(stream);
      return this.send(call, signal);
    }
    const detail =
      problem?.detail ?? `the server answered ${response.status}; check that the URL is Onceward's`;
    throw new OncewardError(detail, problem?.code ?? "unknown", response.status, problem?.last_seq);
  }
}
