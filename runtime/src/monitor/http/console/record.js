// One record, and why a job has set it aside if one has.

/** @import { LogRecord, Story } from "./api.js" */
/** @import { View } from "./view.js" */

import { counted, moment, whole } from "./format.js";
import { content, link } from "./parts.js";
import { exact, html } from "./view.js";

/** @param {string} name @param {View} value */
const entry = (name, value) => html`<dt>${name}</dt><dd data-entry=${name}>${value}</dd>`;

/** @param {Story} story */
function told({ origin, step, error, excerpt }) {
  const { topic = "", partition = 0, offset = 0 } = origin ?? {};
  const from = origin
    ? link(`${topic} / ${partition}, offset ${offset}`, "topics", topic, partition, "at", offset)
    : "a timer";
  const [before = "", at = "", after = ""] = excerpt?.parts ?? [];
  const near =
    excerpt &&
    html`
      <pre>${exact(before)}<mark class="culprit">${at}</mark>${exact(after)}</pre>
      <p class="dim">the value at line ${whole(excerpt.line)}, column ${whole(excerpt.column)}</p>
    `;
  return [
    entry("cause", exact(error)),
    near && entry("near", near),
    entry("from", html`${from} in step <code>${step}</code>`),
  ];
}

/**
 * @param {LogRecord} record
 * @param {object} how
 * @param {View} how.mark
 * @param {(string | number)[] | null} how.partition The address of its pages, unless it is shown alone.
 * @param {boolean} [how.isChosen]
 */
export function drawRecord(record, { mark, partition, isChosen = false }) {
  const { offset, timestampMs, fate, story, key, value, headers, moreHeaders } = record;
  const more = partition && link("Show more", ...partition, "only", offset);
  const lines = headers.map(([name, it]) => {
    const text = `${name?.text}: ${it?.text ?? "null"}${it?.moreBytes ? "…" : ""}`;
    return html`<pre>${exact(text)}</pre>`;
  });
  const rest =
    moreHeaders > 0 && html`<p class="dim">and ${counted(moreHeaders, "earlier header")}</p>`;
  const classes = `record ${fate} ${partition ? "listed" : ""}`;
  return html`
    <article class=${classes} key=${offset} aria-current=${isChosen || null}>
      <div class="place">
        <b>${offset}</b>${mark}<span class="dim">${moment(timestampMs)} UTC</span>
      </div>
      <dl>
        ${story && told(story)}
        ${key && entry("key", content(key, more))}
        ${entry("value", content(value, more))}
        ${lines.length > 0 && entry("headers", [lines, rest])}
      </dl>
    </article>
  `;
}
