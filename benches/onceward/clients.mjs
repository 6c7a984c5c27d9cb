// Prints the JavaScript client's three rates, for clients.rs: clients.mjs URL TOKEN SINGLES BATCHES DATA

import { Onceward } from "onceward";

const [url, token, singles, batches, data] = process.argv.slice(2);
const client = new Onceward({ url, token });
const event = { type: "Moved", data: JSON.parse(data) };

async function rate(events, work) {
  const began = performance.now();
  await work();
  return (events * 1000) / (performance.now() - began);
}

async function append(requests, batch, tasks) {
  const send = async () => {
    for (let n = 0; n < requests / tasks; n++) await client.append(`by:${batch}`, Array(batch).fill(event));
  };
  await Promise.all(Array.from({ length: tasks }, send));
}

async function follow(events) {
  for await (const { seq } of client.subscribe("by:100")) if (seq === events) return;
}

console.log(await rate(singles, () => append(singles, 1, 64)));
console.log(await rate(batches * 100, () => append(batches, 100, 4)));
console.log(await rate(batches * 100, () => follow(batches * 100)));
