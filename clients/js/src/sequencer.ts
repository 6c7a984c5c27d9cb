/** More than this is left to the replay. */
const MAX_BUFFERED = 1000;

export interface Mark {
  seq: number;
  snapshot?: boolean;
  terminal?: boolean;
}

/** The rules that keep a reader to states that really existed, however its events reach it. */
export class Sequencer<Event extends Mark> {
  #seq: number;
  #closed = false;
  readonly #early = new Map<number, Event>();

  constructor(after = 0) {
    this.#seq = after;
  }

  /** The last that was applied. */
  get seq(): number {
    return this.#seq;
  }

  get closed(): boolean {
    return this.#closed;
  }

  /** The seq to ask for a replay from, while later events wait for it. */
  get missing(): number | undefined {
    return this.#early.size > 0 ? this.#seq + 1 : undefined;
  }

  /** Gives the events to apply now, in order. */
  offer(event: Event): Event[] {
    if (this.#closed || event.seq <= this.#seq) return [];
    if (event.seq > this.#seq + 1 && !event.snapshot) {
      if (this.#early.size < MAX_BUFFERED) this.#early.set(event.seq, event);
      return [];
    }
    const due: Event[] = [];
    for (let next: Event | undefined = event; next && !this.#closed; next = this.#early.get(this.#seq + 1)) {
      this.#seq = next.seq;
      this.#closed = Boolean(next.terminal);
      due.push(next);
    }
    for (const seq of this.#early.keys()) {
      if (this.#closed || seq <= this.#seq) this.#early.delete(seq);
    }
    return due;
  }
}
