// Follows the overview, and shows the page that the address names.

/** @import { Count, Overview } from "./api.js" */
/** @import { Live } from "./live.js" */

import { AsidePage } from "./aside.js";
import { counted } from "./format.js";
import { Frame } from "./frame.js";
import { GroupsPage, TopicsPage } from "./lists.js";
import { useLive, useRoute } from "./live.js";
import { OverviewPage } from "./overview.js";
import { address, badge, factLine, tally } from "./parts.js";
import { RecordsPage } from "./records.js";
import { StatePage } from "./state.js";
import { h, html, render } from "./view.js";

/** @param {Overview} overview @param {string[]} route */
function page(overview, [tab, first = "", ...rest]) {
  if (tab === "topics" && first) return h(RecordsPage, { key: first, topic: first, route: rest });
  if (tab === "topics") return h(TopicsPage, {});
  if (tab === "groups") return h(GroupsPage, {});
  if (tab === "dead-letters" || tab === "late-records") {
    return h(AsidePage, {
      key: `${tab}/${first}`,
      kind: tab,
      overview,
      chosen: first,
      route: rest,
    });
  }
  if (tab === "state") return h(StatePage, { overview, chosen: first });
  return h(OverviewPage, { overview });
}

/** @param {Overview} overview @param {string} current @param {boolean} isFresh */
function tabs({ name, job }, current, isFresh) {
  /** @param {string} tab @param {string} text @param {Count | null} [count] */
  const tab = (tab, text, count) => html`
    <a href=${address(tab)} aria-current=${tab === current ? "page" : null}>
      ${text}${isFresh && count && count.records > 0 && badge("warn", tally(count))}
    </a>
  `;
  const isInService = name !== null && location.pathname.endsWith(`/jobs/${name}/`);
  return [
    tab("", "Overview"),
    tab("topics", "Topics"),
    tab("groups", "Groups"),
    tab("dead-letters", "Dead letters", job?.deadLetters),
    (name === null || job?.lateRecordTopic) &&
      tab("late-records", "Late records", job?.lateRecords),
    name !== null && tab("state", "State"),
    isInService && html`<a href="../../">All jobs</a>`,
  ];
}

/** @param {Overview} overview */
function footer({ job, version }) {
  const facts = [`Semel ${version}`];
  if (job) {
    facts.push(job.isRemote ? "on Kafka" : "on the built-in broker", job.guarantee);
    facts.push(counted(job.shards[1], "shard"));
  }
  return factLine([...facts, "this console only reads"]);
}

function Console() {
  /** @type {Live<Overview>} */
  const status = useLive("overview", { isStatus: true });
  const [overview, route] = [status.data, useRoute()];
  return h(Frame, {
    status,
    name: overview ? (overview.name ?? "Semel broker") : "Semel",
    word: overview?.word ?? null,
    tabs: overview && tabs(overview, route[0], status.isFresh),
    footer: overview && footer(overview),
    page: overview && page(overview, route),
  });
}

render(h(Console, {}), /** @type {HTMLElement} */ (document.getElementById("console")));
