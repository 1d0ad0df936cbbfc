// The records that a job has set aside: dead letters, and those that came too late.

/** @import { LogRecord, Overview, RecordPage, Topic } from "./api.js" */

import { counted } from "./format.js";
import { useList } from "./lists.js";
import { answer, badge, card, commandLine, empty, link } from "./parts.js";
import { drawRecord } from "./record.js";
import { turners, useRecords } from "./records.js";
import { h, html } from "./view.js";

const KINDS = {
  "dead-letters": {
    title: "Dead letters",
    advice: "Once the cause is fixed, send those that wait back to the job. Each is sent once.",
    none: "No record has been set aside.",
    never:
      "No step of this job sets records aside. One that fails stops the job, or is tried again.",
  },
  "late-records": {
    title: "Late records",
    advice: "The results of the named step lack these. Allow more lateness to count such records.",
    none: "No late record has been kept.",
    never: "No step of this job keeps late records.",
  },
};

/** @typedef {keyof typeof KINDS} Kind */

/** @param {LogRecord} record @param {RecordPage} page */
function letterMark({ offset }, { waitingFrom }) {
  if (waitingFrom === null) return badge("warn", "unknown");
  return offset >= waitingFrom ? badge("warn", "waiting") : badge("plain", "dealt with");
}

/** @param {{kind: Kind, job: string, dropped: number, route: string[]}} props */
function Records({ kind, job, dropped, route }) {
  const [topic, { title, advice, none }] = [`${job}-${kind}`, KINDS[kind]];
  const live = useRecords(topic, "0", route);
  const body = answer(live, (page) => {
    // What an aborted round has set aside is set aside again.
    const kept = page.records.filter(({ fate }) => fate === "committed" || fate === "held");
    const isOnly = page.older === null && page.newer === null;
    if (kept.length === 0 && isOnly) {
      return empty(page.start > 0 ? "Those that were set aside have been deleted." : none);
    }
    const records = kept.map((record) => {
      const mark = kind === "dead-letters" ? letterMark(record, page) : badge("warn", "late");
      return drawRecord(record, { mark, partition: ["topics", topic, 0] });
    });
    return html`
      <div class="controls">
        <div class="wide"><p class="dim">${advice}</p>${commandLine(page.resend)}</div>
        ${turners([kind, job], route, page)}
      </div>
      ${records.length > 0 ? records : empty("This page has no committed record.")}
    `;
  });
  const lost = `Since its start the job has dropped ${counted(dropped, "late record")}, as it is allowed to.`;
  return card(title, `${topic}, newest first`, [dropped > 0 && empty(lost), body]);
}

/** @param {{kind: Kind}} props */
const Jobs = ({ kind }) =>
  useList({
    title: KINDS[kind].title,
    noun: "such job",
    path: "topics",
    suffix: `-${kind}`,
    columns: [["Job"]],
    /** @param {Topic} topic */
    row({ name }) {
      const job = name.slice(0, -kind.length - 1);
      return [link(job, kind, job)];
    },
  });

/** @param {{kind: Kind, overview: Overview, chosen: string, route: string[]}} props */
export function AsidePage({ kind, overview, chosen, route }) {
  const job = chosen || overview.name;
  if (job === null) return h(Jobs, { kind });
  const own = job === overview.name ? overview.job : null;
  if (own && !(kind === "dead-letters" ? own.deadLetterTopic : own.lateRecordTopic)) {
    return card(KINDS[kind].title, null, empty(KINDS[kind].never));
  }
  return h(Records, {
    kind,
    job,
    dropped: kind === "late-records" ? (own?.lateDropped ?? 0) : 0,
    route,
  });
}
