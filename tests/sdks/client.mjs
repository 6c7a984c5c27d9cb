// The JavaScript client against a running gateway: client.mjs URL, with ONCEWARD_TOKEN set.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Onceward } from "onceward";
import { createElement, useSyncExternalStore } from "react";
import { renderToString } from "react-dom/server";

const url = process.argv[2];
const token = process.env.ONCEWARD_TOKEN;
const server = new Onceward({ url, token });
const Status = ({ store }) =>
  useSyncExternalStore(store.subscribe, store.getSnapshot, store.getServerSnapshot).status;
const seqs = async (events) => {
  const all = [];
  for await (const { seq } of events) all.push(seq);
  return all;
};

test("an append whose answers are lost is stored once, and a conflict says where the stream is", async () => {
  let calls = 0;
  const lossy = async (...request) => {
    const response = await fetch(...request);
    if (++calls < 3) throw new TypeError("lost");
    return response;
  };
  const [appended] = await new Onceward({ url, token, fetch: lossy }).append("a/é 1", { type: "started" });
  assert.deepEqual([appended.seq, appended.outcome, (await server.head("a/é 1")).seq], [1, "duplicate", 1]);
  await assert.rejects(server.append("a/é 1", { type: "started" }, { expectedSeq: 0 }), {
    code: "wrong_seq",
    lastSeq: 1,
  });
  await assert.rejects(new Onceward({ url, patienceMs: 0, fetch: () => Promise.reject("down") }).head("a"), {
    code: "unreachable",
  });
  assert.equal(await server.head("absent"), undefined);
});

test("a subscription outlives its ticket, and is refused another stream", async () => {
  let tickets = 0;
  const ticket = async () => {
    if (++tickets === 2) await server.append("job:1", { type: "done", terminal: true });
    return server.ticket(["job:1"], "1s");
  };
  const browser = new Onceward({ url, ticket });
  await server.append("job:1", { type: "started" });
  assert.deepEqual([await seqs(browser.subscribe("job:1")), tickets], [[1, 2], 2]);
  assert.deepEqual(await seqs(browser.subscribe("job:1", { after: 2 })), []);
  await assert.rejects(seqs(browser.subscribe("job:10")), { code: "forbidden" });
  await assert.rejects(seqs(server.subscribe("job:1", { after: 1, epoch: "other" })), {
    code: "wrong_epoch",
  });
});

test("a store starts at the snapshot, resumes when listened to again, and suits React", async () => {
  await server.append("sum", [
    { type: "add", data: 1 },
    { type: "is", data: 10, snapshot: true },
    { type: "add", data: 5 },
  ]);
  const store = server.store("sum", (sum, { snapshot, data }) => (snapshot ? data : sum + data), 0, {
    after: "snapshot",
  });

  assert.equal(renderToString(createElement(Status, { store })), "connecting");
  const states = new Set();
  const until = (seq) =>
    new Promise((resolve) => {
      const stop = store.subscribe(() => {
        states.add(store.getSnapshot().state);
        if (store.getSnapshot().seq === seq) resolve(stop());
      });
    });
  await until(3);
  await server.append("sum", { type: "add", data: 100, terminal: true });
  await until(4);
  assert.deepEqual([[...states], store.getSnapshot().status], [[0, 10, 15, 115], "closed"]);
  assert.equal(store.getSnapshot(), store.getSnapshot());
});

test("a ticket function that fails is retried, one that is refused ends it, and one that hangs obeys the signal", async () => {
  await server.append("job:2", { type: "done", terminal: true });
  const answers = [new Response("", { status: 502 }), new Response(await server.ticket(["job:2"]))];
  const errors = [];
  const onStatus = (_, error) => errors.push(error?.status);
  const follow = (ticket, options) => seqs(new Onceward({ url, ticket }).subscribe("job:2", options));
  assert.deepEqual([await follow(() => answers.shift(), { onStatus }), errors], [[1], [502, undefined]]);
  await assert.rejects(
    follow(() => new Response("", { status: 403 })),
    { code: "no_ticket" },
  );
  assert.deepEqual(await follow(() => new Promise(() => {}), { signal: AbortSignal.timeout(20) }), []);
});

test("a misspelt guard is refused", async () => {
  await assert.rejects(server.append("typo", { type: "a" }, { expected_seq: 5 }), /use expectedSeq/);
  await assert.rejects(server.appendAll([{ stream: "typo", events: [], expected_seq: 5 }]), TypeError);
  assert.equal(await server.head("typo"), undefined);
});
