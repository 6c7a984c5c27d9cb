export interface Options {
  /** Such as `http://127.0.0.1:7420`. In a browser it may be relative. */
  url: string;
  /** For servers. Never give one to a browser. */
  token?: string;
  /**
   * For browsers. A function is called again when its ticket has expired. It gives the ticket, or a response that holds
   * it as text. A 4xx is a refusal; a 5xx or a throw is retried.
   */
  ticket?: string | ((stream: string, signal: AbortSignal) => string | Response | Promise<string | Response>);
  /** How long a call is retried while the server cannot be reached or is busy. The default is 30,000. */
  patienceMs?: number;
  fetch?: typeof fetch;
}

export interface NewEvent {
  type: string;
  data?: unknown;
  /** Random unless you set it. Set it where your own program may run the same append twice. */
  id?: string | number;
  schema_version?: number;
  terminal?: boolean;
  snapshot?: boolean;
}

export interface Append {
  stream: string;
  events: NewEvent[];
  /** 0 means a new stream. */
  expectedSeq?: number;
}

export interface Appended {
  id: string;
  seq: number;
  position: number;
  /** `duplicate` also when it was a retry of this very call that found it stored. */
  outcome: "new" | "duplicate";
}

export interface StreamEvent<Data = unknown> {
  position: number;
  stream: string;
  seq: number;
  source: string;
  id: string;
  type: string;
  time: string;
  schema_version: number;
  terminal: boolean;
  snapshot: boolean;
  data: Data;
  /** In place of `data`, for a webhook whose body is not JSON. */
  data_base64?: string;
  /** An operator has erased its data, which is null. */
  erased?: true;
  /** For a CloudEvent, its other attributes. */
  cloudevent?: Record<string, string>;
  /** Keep it with `seq`, to resume later. */
  epoch: string;
}

export interface StreamInfo {
  stream: string;
  seq: number;
  closed: boolean;
  last_time: string;
}

export interface Abortable {
  signal?: AbortSignal;
}

export interface SubscribeOptions extends Abortable {
  /** The last seq that you have, or `snapshot` to start at the latest one. The default is 0. */
  after?: number | "snapshot";
  /** The epoch that `after` is from. */
  epoch?: string;
  onStatus?: (status: "live" | "reconnecting", error?: unknown) => void;
}

export interface View<State> {
  state: State;
  /** `state` is the stream's as of this event. */
  seq: number;
  status: "connecting" | "live" | "reconnecting" | "closed" | "failed";
  /** Why it has failed, or is reconnecting. */
  error?: unknown;
}

/** Its members are the three arguments of React's `useSyncExternalStore`. */
export interface Store<State> {
  subscribe: (onChange: () => void) => () => void;
  getSnapshot: () => View<State>;
  getServerSnapshot: () => View<State>;
}
