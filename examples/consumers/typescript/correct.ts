// A consumer whose effects happen once, with no worker: the mail goes out inside the transaction, under a fixed id.

import Stripe from "stripe";
import { mailer, pool, secret, serve, transaction } from "./shop.ts";

await pool.query(`
  CREATE TABLE IF NOT EXISTS correct_inbox (id text PRIMARY KEY);
  CREATE TABLE IF NOT EXISTS correct_credits (payment text, cents integer)`);

serve(async (body, signature) => {
  const event = await Stripe.webhooks.constructEventAsync(body, signature, secret).catch(() => null);
  if (!event) return 400;
  if (event.type !== "payment_intent.succeeded") return 200;

  const payment = event.data.object;
  await transaction(async (client) => {
    // A second copy waits here until the first has committed or rolled back.
    const claim = await client.query("INSERT INTO correct_inbox VALUES ($1) ON CONFLICT DO NOTHING", [
      event.id,
    ]);
    if (!claim.rowCount) return;
    await client.query("INSERT INTO correct_credits VALUES ($1, $2)", [payment.id, payment.amount]);
    // If this fails, all is undone and Stripe tries again. A mail service that honours the id drops a repeat.
    const messageId = `<${event.id}@shop.example.com>`;
    await mailer.sendMail({ to: payment.receipt_email ?? "", subject: "Your receipt", messageId });
  });
  return 200;
});
