// The first page: is it running, is it behind, and what holds it up?

/** @import { Finding, Overview } from "./api.js" */

import { plots } from "./charts.js";
import { counted, heading, size, span, whole } from "./format.js";
import { toneOf } from "./frame.js";
import { Instances } from "./instances.js";
import { commandLine, factLine, link, prose } from "./parts.js";
import { Pipeline } from "./pipeline.js";
import { inputs, replica, sinks, sources, standby, stores, transactions } from "./tables.js";
import { h, html } from "./view.js";

/** The pages that show what a finding is about. @type {Record<string, string>} */
const PAGES = { dead_letters: "dead-letters", late_records: "late-records" };

/** @param {Finding} finding @param {number} index @param {Finding[]} all */
function explain({ kind, subject, isBlocking, cause, remedy, command }, index, all) {
  const twins = all.slice(0, index).filter((it) => it.kind === kind && it.subject === subject);
  return html`
    <dl class="finding ${isBlocking ? "bad" : "warn"}" key="${kind} ${subject} ${twins.length}">
      <div>
        <dt>${heading(kind)}</dt>
        <dd>${prose(cause)}${kind in PAGES && [" ", link("Show them", PAGES[kind])]}</dd>
      </div>
      <div>
        <dt>What to do</dt>
        <dd>${prose(remedy)}${commandLine(command)}</dd>
      </div>
    </dl>
  `;
}

/** @param {Overview} overview */
function facts({ job, nowMs, uptimeMs, disk }) {
  const all = [`Up ${span(uptimeMs)}`];
  if (job) {
    if (job.instance)
      all.unshift(`Instance ${job.instance}, with ${job.shards.join(" of ")} shards`);
    all.push(`${counted(job.records, "record")} in ${counted(job.rounds, "round")}`);
    if (job.aborts) all.push(`${whole(job.aborts)} aborted`);
    if (job.lastCommitMs !== null) {
      const ago = nowMs - job.lastCommitMs;
      all.push(ago < 2000 ? "last commit just now" : `last commit ${span(ago)} ago`);
    }
  }
  if (disk.used !== null) {
    const cap = disk.cap === null ? "" : ` of ${size(disk.cap)}`;
    const free = disk.free === null || disk.cap !== null ? "" : `, ${size(disk.free)} free`;
    all.push(`${size(disk.used)}${cap} on disk${free}`);
  }
  return all;
}

/** @param {Overview} overview */
function verdict(overview) {
  const restored = overview.job?.restored ?? null;
  // The others may be behind while this one is not.
  const [own, all] = overview.job?.instance ? overview.job.shards : [0, 0];
  return html`
    <section class="card verdict ${toneOf(overview.word)}">
      <div class="lead">
        <h1>${own > 0 && own < all && "This instance: "}${prose(overview.summary)}</h1>
        <p class="dim">${factLine(facts(overview))}</p>
        ${restored !== null && html`<progress value=${restored} aria-label="Restored" />`}
      </div>
      ${overview.findings.map(explain)}
    </section>
  `;
}

/** @param {{overview: Overview}} props */
export function OverviewPage({ overview }) {
  const { job } = overview;
  const hasEnded = overview.phase === "failed" || overview.phase === "stopped";
  return html`
    <div class="stack">
      ${verdict(overview)}
      ${job?.instance && !hasEnded && h(Instances, {})}
      ${overview.standby ? standby(overview.standby) : plots(overview)}
      ${job && h(Pipeline, { overview, job })}
      <div class="columns">
        ${job && [inputs(job), stores(job), sources(job), sinks(job)]}
        ${overview.replica && replica(overview.replica)}
        ${transactions(overview)}
      </div>
    </div>
  `;
}
