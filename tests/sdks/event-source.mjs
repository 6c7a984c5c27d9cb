// A plain EventSource on a page of another origin: event-source.mjs PAGE_URL STREAM_URL
// It prints a line once it is open, and what it saw once the browser has given the stream up as closed.

import { withPage } from "./chromium.mjs";

await withPage(process.argv[2], async (page) => {
  await page.exposeFunction("opened", () => console.log("open"));
  const follow = (url) =>
    new Promise((resolve) => {
      const [source, seqs] = [new EventSource(url), []];
      source.onopen = () => window.opened();
      source.onmessage = ({ data }) => seqs.push(JSON.parse(data).seq);
      source.onerror = () => source.readyState === EventSource.CLOSED && resolve(seqs);
    });
  console.log(JSON.stringify(await page.evaluate(follow, process.argv[3])));
});
