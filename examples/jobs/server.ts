// Long jobs, followed from a page over a bad network.
//
//   npm install && npm start --workspace examples/jobs [PATH_TO_ONCEWARD]
//
// It runs its own gateway on throwaway data, and prints the page's address.

import { type ChildProcess, fork } from "node:child_process";
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { OncewardError } from "onceward";
import { startGateway } from "../gateway.ts";
import { relayBadly } from "./network.ts";

const { url, token, onceward } = await startGateway("WORKER_TOKEN");
const env = { ...process.env, ONCEWARD_URL: url, WORKER_TOKEN: token };
const workers = new Map<string, ChildProcess>();
process.on("exit", () => {
  for (const worker of workers.values()) worker.kill("SIGKILL");
});

/** A job has one worker at a time, except for those that have died. */
function work(stream: string): void {
  if (workers.has(stream)) return;
  workers.set(
    stream,
    fork("worker.ts", [stream], { env }).on("exit", () => workers.delete(stream)),
  );
}

async function takeOverAbandonedJobs(): Promise<void> {
  for (;;) {
    for (const { stream } of await onceward.abandoned("job:", "1s")) work(stream);
    await sleep(250);
  }
}

async function cancel(stream: string): Promise<void> {
  try {
    await onceward.append(stream, { type: "cancelled", data: {}, terminal: true });
  } catch (error) {
    // The worker was first, and a finished job stays finished.
    if (!(error instanceof OncewardError && error.code === "closed")) throw error;
  }
}

async function play(stream: string, scene: string): Promise<void> {
  work(stream);
  for await (const { seq } of onceward.subscribe(stream)) {
    if (scene === "takeover" && seq === 10) workers.get(stream)?.kill("SIGKILL");
    // The worker's next event is its completion.
    if (scene === "race" && seq === 22) await cancel(stream);
  }
}

async function answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
  const [, first, second = ""] = (request.url ?? "").split("/");
  const file = (url: string, type: string): void => {
    const content = readFileSync(new URL(url));
    response.setHeader("content-type", type).end(content);
  };
  if (first === "v1") return relayBadly(env.ONCEWARD_URL, request, response);
  if (first === "client" && /^\w+\.js$/.test(second))
    return file(new URL(second, import.meta.resolve("onceward")).href, "text/javascript");
  if (first === "page.js") return file(import.meta.resolve("./page.js"), "text/javascript");
  // A real app checks here that the job is this user's.
  if (first === "ticket" && /^job:[\w-]+$/.test(second))
    return void response.end(await onceward.ticket([second], "10m"));
  if (first !== "jobs" || request.method !== "POST")
    return file(import.meta.resolve("./page.html"), "text/html");
  const stream = `job:${randomUUID()}`;
  await onceward.append(stream, { type: "queued", data: {} }, { expectedSeq: 0 });
  response.end(stream);
  await play(stream, second);
}

const server = createServer((request, response) => answer(request, response).catch(() => response.destroy()));
server.listen(Number(process.env.PORT ?? 3000), "127.0.0.1", () => {
  console.log(`Open http://127.0.0.1:${(server.address() as AddressInfo).port}/`);
});
await takeOverAbandonedJobs();
