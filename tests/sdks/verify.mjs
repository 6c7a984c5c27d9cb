// Reads one delivery a line, as JSON, and prints what the provider's own SDK says of each.

import { createInterface } from "node:readline";
import { verify as verifyGitHub } from "@octokit/webhooks-methods";
import { EventWebhook } from "@sendgrid/eventwebhook";
import { Webhook } from "standardwebhooks";
import Stripe from "stripe";

/** @type {Record<string, (secret: string, headers: Record<string, string>, body: Buffer) => unknown>} */
const verifiers = {
  standard: (secret, headers, body) => new Webhook(secret).verify(body, headers),
  stripe: (secret, headers, body) =>
    Stripe.webhooks.constructEvent(body, headers["stripe-signature"], secret),
  sendgrid: (secret, headers, body) => {
    const [sdk, prefix] = [new EventWebhook(), "x-twilio-email-event-webhook"];
    const key = sdk.convertPublicKeyToECDSA(secret);
    if (!sdk.verifySignature(key, body, headers[`${prefix}-signature`], headers[`${prefix}-timestamp`])) {
      throw new Error("the signature does not match");
    }
    if (JSON.parse(body).length !== 1) throw new Error("it is no batch of one");
  },
  github: async (secret, headers, body) => {
    if (!(await verifyGitHub(secret, body.toString(), headers["x-hub-signature-256"]))) {
      throw new Error("the signature does not match");
    }
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { scheme, secret, headers, body } = JSON.parse(line);
  try {
    await verifiers[scheme](secret, headers, Buffer.from(body, "base64"));
    console.log("valid");
  } catch (error) {
    console.log(`refused: ${error.message.split("\n")[0]}`);
  }
}
