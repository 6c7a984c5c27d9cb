import { Onceward } from "/client/index.js";

const QUEUED = { status: "queued", percent: 0, worker: "" };
const ticket = async (stream) => (await fetch(`/ticket/${stream}`)).text();
const onceward = new Onceward({ url: "/", ticket });
let stop = () => {};

/** Both readers fold with this. Only what they feed it differs. */
function reduce(job, { type, data, snapshot }) {
  if (snapshot) return { status: type, ...data };
  if (type === "progressed") return { ...job, status: "processing", percent: job.percent + data.percent };
  return { ...job, status: type };
}

const describe = ({ status, percent, worker }) => `${status} ${percent}% ${worker}`.trim();

/** Gives a function that shows a state, and marks those that differ from the job's true one. */
function panel(id, truths) {
  const section = document.getElementById(id);
  const [history, shown] = [section.querySelector(".history"), []];
  history.replaceChildren();
  return (seq, job) => {
    const item =
      job && Object.assign(document.createElement("li"), { textContent: `${seq}: ${describe(job)}` });
    if (item) {
      shown.push({ item, seq, text: describe(job), isBack: seq < shown.at(-1)?.seq });
      history.prepend(item);
      section.querySelector("progress").value = job.percent;
      section.querySelector(".state").textContent = describe(job);
    }
    for (const { item, seq, text, isBack } of shown) {
      item.classList.toggle("wrong", isBack || (truths.has(seq) && truths.get(seq) !== text));
    }
    section.querySelector(".false").textContent = history.querySelectorAll(".wrong").length;
  };
}

async function run(scene) {
  stop();
  const ours = document.getElementById("ours");
  ours.dataset.status = "connecting";
  const stream = await (await fetch(`/jobs/${scene}`, { method: "POST" })).text();
  const truths = new Map();
  const [showNaive, showOurs] = [panel("naive", truths), panel("ours", truths)];

  // The judge: every event that either reader gets, folded in the order of the log.
  const log = [];
  const judge = (event) => {
    log[event.seq - 1] = event;
    for (let [job, at] = [QUEUED, 0]; log[at]; at++) {
      job = reduce(job, log[at]);
      truths.set(at + 1, describe(job));
    }
    return event;
  };

  let naiveJob = QUEUED;
  const source = new EventSource(`/v1/streams/${stream}/events?ticket=${await ticket(stream)}`);
  source.onmessage = ({ data }) => {
    const event = judge(JSON.parse(data));
    naiveJob = reduce(naiveJob, event);
    showNaive(event.seq, naiveJob);
  };

  let lastSeq = 0;
  const store = onceward.store(stream, (job, event) => reduce(job, judge(event)), QUEUED);
  const unsubscribe = store.subscribe(() => {
    const { state, seq, status } = store.getSnapshot();
    if (seq !== lastSeq) showOurs(seq, state);
    showNaive();
    [lastSeq, ours.dataset.status] = [seq, status];
  });
  stop = () => {
    source.close();
    unsubscribe();
  };
}

for (const button of document.querySelectorAll("button")) button.onclick = () => run(button.id);
