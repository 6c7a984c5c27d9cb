export { Onceward } from "./client.js";
export { OncewardError } from "./http.js";
export { type Mark, Sequencer } from "./sequencer.js";
export type * from "./types.js";
