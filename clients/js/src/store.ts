import { OncewardError } from "./http.js";
import type { Store, StreamEvent, SubscribeOptions, View } from "./types.js";

/** It is connected while anyone listens, and goes on from its seq when someone listens again. */
export function createStore<State, Data>(
  subscribe: (options: SubscribeOptions) => AsyncIterable<StreamEvent<Data>>,
  reduce: (state: State, event: StreamEvent<Data>) => State,
  initial: State,
  start: 0 | "snapshot",
): Store<State> {
  const first: View<State> = { state: initial, seq: 0, status: "connecting" };
  const listeners = new Set<() => void>();
  let view = first;
  let epoch: string | undefined;
  let running: AbortController | undefined;

  async function follow(signal: AbortSignal): Promise<void> {
    const show = (change: Partial<View<State>>): void => {
      if (signal.aborted) return;
      view = { ...view, error: undefined, ...change };
      for (const listener of [...listeners]) listener();
    };
    try {
      const onStatus = (status: View<State>["status"], error?: unknown): void => show({ status, error });
      for await (const event of subscribe({ after: view.seq || start, epoch, signal, onStatus })) {
        epoch = event.epoch;
        show({
          state: reduce(view.state, event),
          seq: event.seq,
          status: event.terminal ? "closed" : "live",
        });
      }
      if (view.status !== "closed") show({ status: "closed" });
    } catch (error) {
      if (!(error instanceof OncewardError && error.code === "wrong_epoch"))
        return show({ status: "failed", error });
      // What was built belongs to a history that is gone.
      if (!signal.aborted) epoch = undefined;
      show(first);
      return follow(signal);
    }
  }

  return {
    getSnapshot: () => view,
    getServerSnapshot: () => first,
    subscribe(onChange) {
      // Wrapped, so that one function may listen twice.
      const listener = (): void => {
        try {
          onChange();
        } catch (error) {
          // As with a DOM listener, it is uncaught, and the others go on.
          queueMicrotask(() => {
            throw error;
          });
        }
      };
      listeners.add(listener);
      if (listeners.size === 1 && view.status !== "closed") {
        running = new AbortController();
        void follow(running.signal);
      }
      return () => {
        if (listeners.delete(listener) && listeners.size === 0) running?.abort();
      };
    },
  };
}
