import assert from "node:assert/strict";
import { test } from "node:test";
import { Onceward } from "../dist/index.js";

test("a gap is asked for once, however the replay is cut into pieces", async () => {
  const message = (seq) => `data: ${JSON.stringify({ seq, terminal: seq === 5 })}\n\n`;
  const connections = [
    [[1, 3, 5].map(message).join("")],
    ["retry: 1000\n\n", message(2).slice(0, 9), message(2).slice(9), message(3), message(4)],
  ];
  const asked = [];
  const fetch = async (url) => {
    const pieces = connections[asked.push(new URL(url).searchParams.get("after")) - 1];
    if (!pieces) return new Response(null, { status: 204 });
    return new Response(ReadableStream.from(pieces).pipeThrough(new TextEncoderStream()));
  };
  const events = await Array.fromAsync(
    new Onceward({ url: "http://127.0.0.1", token: "t", fetch }).subscribe("a"),
  );
  assert.deepEqual(
    events.map(({ seq }) => seq),
    [1, 2, 3, 4, 5],
  );
  assert.deepEqual(asked, ["0", "1"]);
});
