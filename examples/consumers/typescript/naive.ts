// A consumer that verifies and deduplicates, and still gets it wrong.

import Stripe from "stripe";
import { mailer, pool, secret, serve } from "./shop.ts";

await pool.query(`
  CREATE TABLE IF NOT EXISTS naive_seen (id text);
  CREATE TABLE IF NOT EXISTS naive_credits (payment text, cents integer)`);

serve(async (body, signature) => {
  const event = Stripe.webhooks.constructEvent(body, signature, secret);
  // Two copies at once both find nothing here.
  const seen = await pool.query("SELECT 1 FROM naive_seen WHERE id = $1", [event.id]);
  if (seen.rowCount || event.type !== "payment_intent.succeeded") return 200;

  const payment = event.data.object;
  await pool.query("INSERT INTO naive_credits VALUES ($1, $2)", [payment.id, payment.amount]);
  await pool.query("INSERT INTO naive_seen VALUES ($1)", [event.id]);
  // Nobody hears if this fails.
  await mailer.sendMail({ to: payment.receipt_email ?? "", subject: "Your receipt" }).catch(console.error);
  return 200;
});
