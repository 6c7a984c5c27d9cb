// What both consumers share: a server, PostgreSQL and a mail client.

import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { createTransport } from "nodemailer";
import pg from "pg";

export const secret = process.env.WEBHOOK_SECRET ?? "";
export const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL, max: 20 });
export const mailer = createTransport(process.env.SMTP_URL, { from: "shop@example.com" });

export async function transaction(work: (client: pg.PoolClient) => Promise<void>): Promise<void> {
  const client = await pool.connect();
  try {
    await client.query("BEGIN");
    await work(client);
    await client.query("COMMIT");
  } catch (error) {
    await client.query("ROLLBACK");
    throw error;
  } finally {
    client.release();
  }
}

/** Answers each request with the status that `handle` gives, or 500 if it throws. */
export function serve(handle: (body: Buffer, signature: string) => Promise<number>): void {
  createServer(async (request, response) => {
    try {
      response.statusCode = await handle(await buffer(request), String(request.headers["stripe-signature"]));
    } catch (error) {
      console.error(String(error));
      response.statusCode = 500;
    }
    response.end();
  }).listen(Number(process.env.PORT), "127.0.0.1");
}
