// Lists a service's jobs, each with a link to its own console.

/** @import { ListedJob } from "./api.js" */
/** @import { Live } from "./live.js" */

import { counted, heading, whole } from "./format.js";
import { Frame, toneOf } from "./frame.js";
import { useLive } from "./live.js";
import { badge, card, prose, table } from "./parts.js";
import { h, html, render } from "./view.js";

/** The worst first. */
const TROUBLES = ["failed", "stuck", "behind"];

/** @param {ListedJob[]} jobs */
function list(jobs) {
  const rows = table(
    [["Job"], ["State"], ["Status"], ["Lag", "number"]],
    jobs.map(({ name, word, summary, warnings, lag }) => [
      name,
      html`<a href="jobs/${encodeURIComponent(name)}/">${name}</a>`,
      badge(toneOf(word), word),
      html`${prose(summary)}${warnings.map((it) => [" ", badge("warn", heading(it).toLowerCase())])}`,
      whole(lag),
    ]),
  );
  return card("Jobs", `${counted(jobs.length, "job")} in one process`, rows);
}

function Service() {
  /** @type {Live<ListedJob[]>} */
  const status = useLive("jobs", { isStatus: true });
  const words = status.data?.map((job) => job.word) ?? [];
  const word =
    TROUBLES.find((it) => words.includes(it)) ?? words.find((it) => it !== "running") ?? words[0];
  const page = status.data && list(status.data);
  return h(Frame, { status, name: "Semel service", word: word ?? null, page });
}

render(h(Service, {}), /** @type {HTMLElement} */ (document.getElementById("console")));
