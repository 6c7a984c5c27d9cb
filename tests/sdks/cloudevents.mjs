// Appends what the CloudEvents SDK makes, in each mode, and has the SDK read it back.

import assert from "node:assert/strict";
import { CloudEvent, HTTP } from "cloudevents";

const url = `${process.argv[2]}/v1/streams/cloud/events`;
const authorization = `Bearer ${process.env.ONCEWARD_TOKEN}`;
const make = (id, more) =>
  new CloudEvent({
    id,
    source: "/shop",
    type: "order.paid",
    subject: "o1",
    region: "eu",
    data: { n: id },
    ...more,
  });
const events = [
  make("1"),
  make("2"),
  make("3"),
  make("4", { datacontenttype: "application/octet-stream", data: new Uint8Array([0, 255]) }),
];

async function append({ headers, body }) {
  const answer = await (
    await fetch(url, { method: "POST", headers: { ...headers, authorization }, body })
  ).json();
  return answer.events?.[0].outcome ?? answer.detail;
}

assert.equal(await append(HTTP.binary(events[0])), "new");
assert.equal(await append(HTTP.structured(events[1])), "new");
const batch = `[${events.slice(2).map((event) => HTTP.structured(event).body)}]`;
assert.equal(
  await append({ headers: { "content-type": "application/cloudevents-batch+json" }, body: batch }),
  "new",
);
assert.equal(await append(HTTP.structured(events[0])), "duplicate");
assert.equal(await append(HTTP.binary(events[1])), "duplicate");

const page = await (await fetch(url, { headers: { authorization } })).json();
for (const [index, { id, type, data, data_base64, cloudevent }] of page.events.entries()) {
  const read = new CloudEvent({ ...cloudevent, id, type, ...(data_base64 ? { data_base64 } : { data }) });
  for (const name of ["id", "source", "type", "subject", "region", "time"])
    assert.equal(read[name], events[index][name]);
  assert.deepEqual(data_base64 ?? data, events[index].data_base64 ?? events[index].data);
}
