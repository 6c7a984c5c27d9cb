// Wallets as streams, and balances as a projection that is mended under traffic.
//
//   npm install && npm start --workspace examples/wallet [PATH_TO_ONCEWARD]
//
// It runs its own gateway on throwaway data, and ends by itself.

import { readFileSync, writeFileSync } from "node:fs";
import { startGateway } from "../gateway.ts";
import { Wallets } from "./wallets.ts";

const { onceward, config, process: gateway } = await startGateway("APP_TOKEN");
const wallets = new Wallets(onceward);
const [first, second] = ["wallet:1", "wallet:2"];

async function notifyOfTwoDebits(): Promise<void> {
  let debits = 0;
  for await (const { type, data } of onceward.subscribe<{ amount: number; from?: string }>(first)) {
    if (type !== "MerchantPaid" && data.from !== first) continue;
    console.log(`  notification: ${data.amount} left ${first}`);
    if (++debits === 2) return;
  }
}

const notified = notifyOfTwoDebits();
await wallets.deposit(first, 1000);
await wallets.transfer(first, second, 300);
await wallets.pay(first, "bakery", 200);
await notified;
const history = await wallets.ask<{ piastres: number }>("history", { wallet: first });
const moves = history.map(({ piastres }) => piastres).reverse();
console.log(`${moves.join(", ")} leave ${await wallets.balance(first)}`);

const paid = await Promise.all(Array.from({ length: 20 }, () => wallets.pay(second, "kiosk", 100)));
console.log(
  `Of 20 payments of 100 at once from 300, ${paid.filter(Boolean).length} went through, and ${await wallets.balance(second)} is left`,
);

const fee = async (): Promise<number> =>
  (await wallets.ask<{ piastres: number }>("fees", { merchant: "bakery" }))[0].piastres;
console.log(`The bakery's 2% fee on 200 reads ${await fee()}. Mending the formula, and reloading`);
writeFileSync(config, readFileSync(config, "utf8").replace("* 20 / 100", "* 2 / 100"));
gateway.kill("SIGHUP");
let deposits = 0;
for (; (await fee()) !== 4; deposits++) await wallets.deposit("wallet:3", 1);
const missed = deposits - (await wallets.balance("wallet:3"));
console.log(`Now it reads 4. No read failed, and of the deposits made meanwhile ${missed} went missing`);
process.exit();
