// The first page: is it running, is it behind, and what holds it up?

/** @import { Finding, Input, Job, Overview } from "./api.js" */

import { Plots } from "./charts.js";
import { card, factLine, html, link, prose, show, table, toned } from "./dom.js";
import { counted, moment, size, span, whole } from "./format.js";
import { Pipeline } from "./pipeline.js";

/** @type {Record<string, string>} */
const HEADINGS = {
  failed: "Failure",
  broker: "Broker",
  disk_full: "Disk",
  open_transaction: "Open transaction",
  idle_partition: "Idle partition",
  source: "Source",
  sink: "Sink",
  aborts: "Aborts",
  step: "Step",
  stalled: "No commits",
  behind: "Backlog",
  dead_letters: "Dead letters",
  late_records: "Late records",
};

/** How it stands, as a colour and a word. @param {Overview} overview @returns {[string, string]} */
export function standing({ phase, findings }) {
  if (phase === "failed") return ["bad", phase];
  if (findings.some((finding) => finding.isBlocking)) return ["bad", "stuck"];
  if (findings.some((finding) => finding.kind === "behind")) return ["warn", "behind"];
  return [phase === "running" ? "good" : "busy", phase];
}

/** @param {Finding} finding */
function explain({ kind, isBlocking, cause, remedy }) {
  /** @param {string} heading @param {string} text */
  const part = (heading, text) =>
    html("div", "", html("dt", "", heading), html("dd", "", ...prose(text)));
  const parts = [part(HEADINGS[kind] ?? kind, cause), part("What to do", remedy)];
  return html("dl", `finding ${isBlocking ? "bad" : "warn"}`, ...parts);
}

/** @param {Overview} overview */
function verdict(overview) {
  const { job, nowMs, uptimeMs, disk } = overview;
  const facts = [`Up ${span(uptimeMs)}`];
  if (job) {
    facts.push(`${counted(job.records, "record")} in ${counted(job.rounds, "round")}`);
    if (job.aborts) facts.push(`${whole(job.aborts)} aborted`);
    if (job.lastCommitMs !== null) {
      const ago = nowMs - job.lastCommitMs;
      facts.push(ago < 2000 ? "last commit just now" : `last commit ${span(ago)} ago`);
    }
  }
  if (disk.used !== null) {
    const room = disk.cap !== null ? ` of ${size(disk.cap)}` : "";
    facts.push(
      `${size(disk.used)}${room} on disk${disk.free === null ? "" : `, ${size(disk.free)} free`}`,
    );
  }
  const lead = html(
    "div",
    "lead",
    html("h1", "", ...prose(overview.summary)),
    html("p", "dim", ...factLine(facts)),
    job &&
      job.restored !== null &&
      html("progress", { value: job.restored, "aria-label": "Restored" }),
  );
  return html(
    "section",
    `card verdict ${standing(overview)[0]}`,
    lead,
    ...overview.findings.map(explain),
  );
}

/** @param {Job} job */
function inputs({ inputs: all, inputCount }) {
  const isTimed = all.some((input) => input.watermarkMs !== null || input.isFinished);
  /** @param {Input} input */
  const watermark = ({ watermarkMs, isFinished }) =>
    isFinished
      ? "finished"
      : watermarkMs === null
        ? html("span", "dim", "none")
        : moment(watermarkMs);
  const rows = all.map((it) => [
    link(`${it.topic} / ${it.partition}`, "topics", it.topic, it.partition),
    whole(it.offset),
    whole(it.lag),
    it.held ? toned("warn", whole(it.held)) : whole(it.held),
    ...(isTimed ? [watermark(it)] : []),
  ]);
  /** @type {[string, string?][]} */
  const columns = [
    ["Partition"],
    ["Offset", "number minor"],
    ["Lag", "number"],
    ["Held back", "number"],
  ];
  if (isTimed) columns.push(["Watermark, UTC", "number"]);
  const note =
    all.length < inputCount ? `the ${all.length} furthest behind, of ${whole(inputCount)}` : null;
  return rows.length > 0 && card("Input", note, table(columns, rows));
}

/** @param {Job} job */
function stores({ stores: all }) {
  const rows = all.map(({ name, kind, isQueryable, entries, bytes, lookUps, misses }) => [
    html("span", { title: kind }, isQueryable ? link(name, "state", name) : name),
    whole(entries),
    size(bytes),
    lookUps ? `${Math.floor(1000 * (1 - misses / lookUps)) / 10}%` : "–",
  ]);
  /** @type {[string, string?][]} */
  const columns = [["Store"], ["Entries", "number"], ["Size", "number"], ["Cache hits", "number"]];
  return rows.length > 0 && card("State", "in memory", table(columns, rows));
}

/** @param {Job} job */
function sinks({ sinks: all }) {
  const rows = all.map(({ name, topic, lag, failures }) => [
    name,
    link(topic, "topics", topic),
    whole(lag),
    failures ? toned("warn", whole(failures)) : "0",
  ]);
  /** @type {[string, string?][]} */
  const columns = [["Sink"], ["Topic"], ["Lag", "number"], ["Failures", "number"]];
  return rows.length > 0 && card("Sinks", null, table(columns, rows));
}

/** @param {Overview} overview */
function transactions({ transactions: all }) {
  const rows = all.map((it) => [
    it.id,
    it.partitions.join(", "),
    span(it.ageMs),
    span(it.timeoutMs - it.ageMs),
  ]);
  /** @type {[string, string?][]} */
  const columns = [
    ["Transaction"],
    ["Partitions"],
    ["Age", "number"],
    ["Aborts in", "number minor"],
  ];
  return rows.length > 0 && card("Open transactions", "older than a second", table(columns, rows));
}

export function overviewPage() {
  const [top, middle, tables] = [html("div"), html("div"), html("div", "columns")];
  const [plots, pipeline] = [new Plots(), new Pipeline()];
  return {
    element: html("div", "stack", top, plots.element, middle, tables),
    /** @param {Overview} overview */
    update(overview) {
      const { job } = overview;
      show(top, verdict(overview));
      plots.update(overview);
      show(middle, job && pipeline.element);
      if (job) pipeline.update(overview, job);
      show(tables, ...(job ? [inputs(job), stores(job), sinks(job)] : []), transactions(overview));
    },
  };
}
