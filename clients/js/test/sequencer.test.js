import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { Sequencer } from "../dist/index.js";

const cases = JSON.parse(readFileSync(new URL("../../sequencer-cases.json", import.meta.url)));

for (const { name, after, offered, applied, missing } of cases) {
  test(name, () => {
    const sequencer = new Sequencer(after);
    const event = (word) => ({
      word,
      seq: Number.parseInt(word, 10),
      snapshot: word.includes("s"),
      terminal: word.includes("t"),
    });
    const due = offered.split(" ").flatMap((word) => sequencer.offer(event(word)));
    assert.deepEqual([due.map(({ word }) => word).join(" "), sequencer.missing], [applied, missing]);
  });
}

test("any duplication, loss and disorder passes through true states to the last", () => {
  let seed = 1;
  const below = (bound) => {
    seed = (seed * 48271) % 2147483647;
    return seed % bound;
  };
  const truth = (seq) => Array.from({ length: seq }, (_, index) => index + 1);
  for (let round = 0; round < 300; round++) {
    const last = 1 + below(60);
    const log = truth(last).map((seq) => ({ seq, snapshot: below(7) === 0, terminal: seq === last }));
    const sequencer = new Sequencer();
    let state = [];
    for (let chaos = below(200); !sequencer.closed; chaos--) {
      for (const event of sequencer.offer(log[chaos > 0 ? below(last) : sequencer.seq])) {
        assert(event.seq > state.length);
        state = event.snapshot ? truth(event.seq) : [...state, event.seq];
        assert.deepEqual(state, truth(event.seq));
      }
    }
    assert.equal(state.length, last);
  }
});
