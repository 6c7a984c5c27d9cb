// Runs one job from where its stream stands: worker.ts STREAM

import { setTimeout as sleep } from "node:timers/promises";
import { type NewEvent, Onceward, OncewardError } from "onceward";

const STEP_MS = 60;
const stream = process.argv[2];
const onceward = new Onceward({ url: process.env.ONCEWARD_URL ?? "", token: process.env.WORKER_TOKEN });
const worker = `worker-${process.pid}`;

let seq = (await onceward.head(stream))?.seq ?? 0;
let percent = 0;
for await (const event of onceward.subscribe<{ percent?: number }>(stream, { after: "snapshot" })) {
  percent = event.snapshot ? (event.data.percent ?? 0) : percent + (event.data.percent ?? 0);
  if (event.seq >= seq) break;
}

// Each append names the seq that this worker last saw. So a worker that was thought dead and wakes up is refused, and
// of a cancellation and a completion only the first counts.
async function report(event: NewEvent): Promise<void> {
  [{ seq }] = await onceward.append(stream, event, { expectedSeq: seq });
}

try {
  await report({ type: seq === 1 ? "started" : "taken over", data: { worker, percent }, snapshot: true });
  for (; percent < 100; percent += 5) {
    await sleep(STEP_MS);
    await report({ type: "progressed", data: { percent: 5 } });
  }
  await report({ type: "completed", data: {}, terminal: true });
} catch (error) {
  if (!(error instanceof OncewardError && error.status === 409)) throw error;
}
