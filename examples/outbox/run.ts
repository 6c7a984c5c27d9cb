// A shop writes each order and its event in one transaction, and Onceward takes the event from there.
//
//   npm install && DATABASE_URL=postgres://… npm start --workspace examples/outbox [PATH_TO_ONCEWARD]
//
// The database needs wal_level = logical. It makes the schema outbox_example and a slot, and removes both at its end.

import { spawnSync } from "node:child_process";
import pg from "pg";
import { program, startGateway } from "../gateway.ts";

const database = new pg.Client(process.env.DATABASE_URL);
await database.connect();
await database.query(`
  CREATE SCHEMA outbox_example;
  SET search_path = outbox_example;
  CREATE TABLE orders (id int PRIMARY KEY, state text NOT NULL);
  CREATE TABLE outbox (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(), number bigserial,
    aggregatetype text NOT NULL, aggregateid text NOT NULL, type text NOT NULL, payload jsonb
  )`);

/** The order's row is locked first, so its events are numbered in the order of their commits. */
async function change(id: number, state: string, end: "COMMIT" | "ROLLBACK"): Promise<void> {
  await database.query("BEGIN");
  await database.query("INSERT INTO orders VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET state = $2", [
    id,
    state,
  ]);
  await database.query(
    "INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES ('order', $1, $2, $3)",
    [id, `Order${state}`, { id, state }],
  );
  await database.query(end);
  console.log(`${end.padEnd(8)} order ${id} is ${state.toLowerCase()}`);
}

await change(7, "Placed", "COMMIT");
console.log("Only now does the gateway start");
const { onceward, config, url } = await startGateway("APP_TOKEN");
const command = (...words: string[]): number | null =>
  spawnSync(program, words, {
    env: { APP_TOKEN: "only-to-check-the-file", ...process.env },
    stdio: ["ignore", "ignore", "inherit"],
  }).status;

if (command("check", config) === 0) {
  await change(7, "Cancelled", "ROLLBACK");
  await change(7, "Paid", "COMMIT");
  await change(7, "Shipped", "COMMIT");
  const seen: string[] = [];
  for await (const { seq, type } of onceward.subscribe("orders:order:7")) {
    seen.push(`${seq} ${type}`);
    if (type === "OrderShipped") break;
  }
  console.log(`The stream holds ${seen.join(", ")}`);
  command("drop-slot", "orders", "--yes", "--config", config, "--url", url);
}
await database.query("DROP SCHEMA outbox_example CASCADE");
process.exit();
