// A gateway on throwaway data, for the example in the current folder. It ends with the example.

import { type ChildProcess, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { copyFileSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { resolve } from "node:path";
import { createInterface } from "node:readline";
import { Onceward } from "onceward";

/** npm starts an example in its own folder, and says in `INIT_CWD` where it was called. */
export const program: string = process.argv[2]
  ? resolve(process.env.INIT_CWD ?? ".", process.argv[2])
  : "onceward";

export interface Gateway {
  url: string;
  token: string;
  onceward: Onceward;
  /** The path of its own copy of `onceward.toml`. */
  config: string;
  process: ChildProcess;
}

/** `variable` is where the configuration looks for its token's secret. */
export async function startGateway(variable: string): Promise<Gateway> {
  const [folder, token] = [mkdtempSync(`${tmpdir()}/onceward-example-`), randomUUID()];
  const config = `${folder}/onceward.toml`;
  copyFileSync("onceward.toml", config);
  const flags = [
    "--config",
    config,
    "--listen",
    "127.0.0.1:0",
    "--log-format",
    "json",
    "--log-level",
    "info",
  ];
  const gateway = spawn(program, ["serve", ...flags], {
    env: { ...process.env, [variable]: token },
  });
  gateway.on("error", ({ message }) => {
    console.error(`${message}; install onceward, or give its path`);
    process.exit(2);
  });
  process.on("exit", () => {
    gateway.kill("SIGKILL");
    rmSync(folder, { recursive: true, force: true });
  });
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit());

  const url = await new Promise<string>((resolve) => {
    createInterface(gateway.stderr).on("line", (line) => {
      if (!line.startsWith("{")) console.error(line);
      else if (JSON.parse(line).message === "listening") resolve(JSON.parse(line).url);
    });
  });
  return { url, token, onceward: new Onceward({ url, token }), config, process: gateway };
}
