// What an app does with wallets.

import { type Append, type Onceward, OncewardError } from "onceward";

export class Wallets {
  /** Of this app's last write, so that its reads see it. */
  #position = 0;
  readonly onceward: Onceward;

  constructor(onceward: Onceward) {
    this.onceward = onceward;
  }

  async ask<Row>(query: string, parameters: Record<string, string>): Promise<Row[]> {
    return (await this.onceward.query<Row>("wallet", query, parameters, { minPosition: this.#position }))
      .rows;
  }

  async balance(wallet: string): Promise<number> {
    return (await this.ask<{ piastres: number }>("balance", { wallet }))[0]?.piastres ?? 0;
  }

  async deposit(stream: string, amount: number): Promise<void> {
    await this.#commit(amount, [{ stream, events: [{ type: "MoneyDeposited", data: { amount } }] }]);
  }

  /** Both wallets get the event in one commit. */
  transfer(from: string, to: string, amount: number): Promise<boolean> {
    const events = [{ type: "MoneyTransferred", data: { from, to, amount } }];
    return this.#spend(amount, { stream: from, events }, { stream: to, events });
  }

  pay(stream: string, merchant: string, amount: number): Promise<boolean> {
    return this.#spend(amount, { stream, events: [{ type: "MerchantPaid", data: { merchant, amount } }] });
  }

  /** The debit is stored only if the wallet is still as it was when its balance was read, so it cannot overdraw. */
  async #spend(amount: number, debit: Append, ...others: Append[]): Promise<boolean> {
    for (;;) {
      const seq = await this.#catchUp(debit.stream);
      if ((await this.balance(debit.stream)) < amount) return false;
      try {
        await this.#commit(amount, [{ ...debit, expectedSeq: seq }, ...others]);
        return true;
      } catch (error) {
        if (!(error instanceof OncewardError && error.code === "wrong_seq")) throw error;
      }
    }
  }

  /** Gives the wallet's last seq, and makes later reads reflect it, whoever wrote it. */
  async #catchUp(stream: string): Promise<number> {
    const seq = (await this.onceward.head(stream))?.seq ?? 0;
    if (seq === 0) return 0;
    for await (const last of this.onceward.subscribe(stream, { after: seq - 1 })) {
      this.#position = Math.max(this.#position, last.position);
      break;
    }
    return seq;
  }

  async #commit(amount: number, appends: Append[]): Promise<void> {
    if (!Number.isSafeInteger(amount) || amount <= 0)
      throw new RangeError("an amount is whole piastres, above 0");
    for (const { position } of await this.onceward.appendAll(appends))
      this.#position = Math.max(this.#position, position);
  }
}
