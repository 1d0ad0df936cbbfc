// Pages of records, and of dead letters.

/** @import { Fate, Field, LogRecord, Overview, RecordPage } from "./api.js" */
/** @import { Child } from "./dom.js" */

import { askRecords, askTopics } from "./api.js";
import {
  address,
  badge,
  card,
  cause,
  empty,
  form,
  html,
  labelled,
  link,
  prose,
  table,
} from "./dom.js";
import { counted, moment, size, whole } from "./format.js";

const SUFFIX = "-dead-letters";
/** A job adds these to a dead letter, after the record's own headers. */
const ADDED = ["semel.topic", "semel.partition", "semel.offset", "semel.step", "semel.error"];
/** It follows them in one that goes on from within the pipeline, and is not for people to read. */
const HELD = "semel.held";

/** @type {Record<Fate, [tone: string, word: string, meaning: string]>} */
const FATES = {
  committed: ["good", "committed", "Jobs can read it."],
  aborted: ["bad", "aborted", "Its transaction was aborted. No job reads it."],
  open: ["warn", "still open", "Its transaction has not ended, and holds back all that follows."],
  held: ["busy", "committed, held", "It is committed, but an earlier transaction is still open."],
  undecided: ["warn", "open or held", "It lies behind an open transaction, or is a part of one."],
};

/** @param {Field} field @returns {Child[]} */
function content(field) {
  if (field === null || field.text === "") return [html("i", "dim", field ? "empty" : "null")];
  return [
    html("pre", "", field.text),
    field.moreBytes > 0 && html("i", "dim", `and ${size(field.moreBytes)} more`),
    field.problem !== undefined && html("i", "dim", `Not decoded: ${field.problem}`),
  ];
}

/** @param {string} name @param {Child[]} children */
const entry = (name, children) => [html("dt", "", name), html("dd", "", ...children)];

/** @param {LogRecord} record @param {HTMLElement} mark @param {HTMLElement[]} first */
function drawRecord(
  { offset, timestampMs, fate, key, value, headers, moreHeaders },
  mark,
  first = [],
) {
  const lines = headers.map(([name, it]) =>
    html("pre", "", `${name?.text}: ${it?.text ?? "null"}${it?.moreBytes ? "…" : ""}`),
  );
  const rest = moreHeaders > 0 && html("i", "dim", `and ${counted(moreHeaders, "earlier header")}`);
  const entries = [
    ...first,
    ...(key ? entry("key", content(key)) : []),
    ...entry("value", content(value)),
    ...(lines.length ? entry("headers", [...lines, rest]) : []),
  ];
  const place = [
    html("b", "", String(offset)),
    mark,
    html("span", "dim", `${moment(timestampMs)} UTC`),
  ];
  return html(
    "article",
    `record ${fate}`,
    html("div", "place", ...place),
    html("dl", "", ...entries),
  );
}

/** @param {LogRecord} record */
function drawWithFate(record) {
  const [tone, word, meaning] = FATES[record.fate];
  return drawRecord(record, html("span", { class: `badge ${tone}`, title: meaning }, word));
}

/** @param {LogRecord} record @param {number | null} waitingFrom */
function drawLetter(record, waitingFrom) {
  const isWaiting = record.offset >= (waitingFrom ?? 0);
  const mark = isWaiting
    ? badge("warn", waitingFrom === null ? "unknown" : "waiting")
    : badge("plain", "dealt with");
  const isHeld = record.headers.at(-1)?.[0]?.text === HELD;
  const headers = isHeld ? record.headers.slice(0, -1) : record.headers;
  const added = headers.slice(-ADDED.length);
  if (!ADDED.every((name, index) => added[index]?.[0]?.text === name))
    return drawRecord(record, mark);
  const [topic, partition, offset, step, error] = added.map(([, value]) => value?.text ?? "");
  const origin = link(
    `${topic} / ${partition}, offset ${offset}`,
    "topics",
    topic,
    partition,
    Number(offset) + 1,
  );
  const first = [
    ...entry("error", [error]),
    ...entry("from", [topic ? origin : "a timer", " in step ", html("code", "", step)]),
  ];
  return drawRecord({ ...record, headers: headers.slice(0, -ADDED.length) }, mark, first);
}

/** @param {string[]} path The address of the newest page. @param {RecordPage} page */
function turners(path, { older }) {
  /** @param {string} text @param {string | null} target */
  const button = (text, target) => {
    const element = html("button", { type: "button", disabled: target ? null : "" }, text);
    element.addEventListener("click", () => go(target ?? ""));
    return element;
  };
  const earlier = older === null ? null : address(...path, older);
  return html("div", "end", button("Newest", address(...path)), button("Older", earlier));
}

/** Shows a page afresh even if it is the present one. @param {string} target */
function go(target) {
  if (location.hash === target) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = target;
}

/** @param {string} title @param {() => Promise<HTMLElement>} load */
function loading(title, load) {
  const element = html("div", "", card(title, null, empty("Loading…")));
  const failed = (/** @type {unknown} */ error) =>
    card(title, null, empty(`It cannot be read: ${cause(error)}`));
  void load()
    .catch(failed)
    .then((loaded) => element.replaceChildren(loaded));
  return { element };
}

/** @param {string} topic @param {string} partition @param {string} before */
export function recordsPage(topic, partition = "0", before = "") {
  return loading(topic, async () => {
    const page = await askRecords(topic, partition, before);
    const { partitions, start, stable, end } = page;
    const numbers = Array.from({ length: partitions }, (_, index) => String(index));
    const chooser = html(
      "select",
      "",
      ...numbers.map((it) => html("option", { selected: it === partition ? "" : null }, it)),
    );
    chooser.addEventListener("change", () => go(address("topics", topic, chooser.value)));
    const offset = html("input", { type: "number", min: start, max: end - 1, required: "" });
    const controls = form(
      () => go(address("topics", topic, partition, offset.valueAsNumber + 1)),
      labelled("Partition", chooser),
      labelled("Offset", offset),
      html("button", "", "Go"),
      turners(["topics", topic, partition], page),
    );
    const held = stable < end ? `; an open transaction holds it back from ${whole(stable)}` : "";
    const note = start < end && `offsets ${whole(start)} to ${whole(end - 1)}, newest first${held}`;
    const none =
      start < end
        ? "No record lies here, only markers or compacted offsets."
        : "This partition is empty.";
    return card(
      topic,
      note,
      controls,
      ...(page.records.length ? page.records.map(drawWithFate) : [empty(none)]),
    );
  });
}

/** @param {Overview} overview @param {string} job @param {string} before */
export function deadLettersPage(overview, job = overview.name ?? "", before = "") {
  const title = "Dead letters";
  if (job === overview.name && overview.job && !overview.job.deadLetterTopic) {
    const why =
      "No step of this job sets records aside. One that fails stops the job, or is tried again.";
    return { element: card(title, null, empty(why)) };
  }
  return loading(title, async () => {
    if (!job) {
      const topics = (await askTopics()).filter(({ name }) => name.endsWith(SUFFIX));
      const rows = topics
        .map(({ name }) => name.slice(0, -SUFFIX.length))
        .map((it) => [link(it, "dead-letters", it)]);
      return card(
        title,
        null,
        rows.length ? table([["Job"]], rows) : empty("No job keeps dead letters on this broker."),
      );
    }
    const page = await askRecords(job + SUFFIX, "0", before);
    const letters = page.records.filter((record) => record.fate === "committed");
    if (page.start === page.end)
      return card(title, job + SUFFIX, empty("No record has been set aside."));
    const how = `Once the cause is fixed, \`semel dead-letters resend ${job}\` sends those that wait back to the job, once.`;
    const controls = html("div", "controls", turners(["dead-letters", job], page));
    controls.prepend(html("p", "dim wide", ...prose(how)));
    return card(
      title,
      `${job}${SUFFIX}, newest first`,
      controls,
      ...letters.map((it) => drawLetter(it, page.waitingFrom)),
    );
  });
}
