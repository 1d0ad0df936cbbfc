// The pieces that the pages are made of.

/** @import { Command, Count, Field } from "./api.js" */
/** @import { Live } from "./live.js" */
/** @import { View } from "./view.js" */

import { Refusal } from "./api.js";
import { size, whole } from "./format.js";
import { exact, h, html, useState } from "./view.js";

/** Sets what stands between backticks as code. @param {string} text */
export const prose = (text) =>
  text.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? html`<code>${piece}</code>` : piece));

/** A line of facts, which breaks between them. @param {string[]} all */
export const factLine = (all) =>
  all.map((fact, at) => html`<span class="fact">${fact}${at < all.length - 1 && " · "}</span>`);

/** @param {string} tone @param {string} text @param {string} [title] */
export const badge = (tone, text, title) =>
  html`<span class="badge ${tone}" title=${title}>${text}</span>`;

/** A number that should be 0. @param {number | null} value */
export const alarming = (value) =>
  html`<span class=${value ? "toned warn" : null}>${whole(value)}</span>`;

/** @param {Count | null} count */
export const tally = (count) =>
  `${count?.isExact === false ? "≤ " : ""}${whole(count?.records ?? null)}`;

/** @param {string} title @param {View} note @param {View} body */
export const card = (title, note, body) => html`
  <section class="card" key=${title} aria-label=${title}>
    <div class="head"><h2>${title}</h2><span class="dim">${note}</span></div>
    ${body}
  </section>
`;

/** @param {string} text */
export const empty = (text) => html`<p class="empty">${prose(text)}</p>`;

/** @param {Error} error */
const problem = (error) =>
  `${error instanceof Refusal ? "Cannot show this" : "No answer"}: ${error.message}`;

/**
 * What an answer shows. One that is not the latest is dimmed, and says why.
 * @template T
 * @param {Live<T>} live @param {(data: T) => View} show
 */
export const answer = ({ data, isFresh, error }, show) => html`
  <div>
    ${error && html`<p class="problem" role="status">${prose(problem(error))}</p>`}
    <div class=${isFresh ? null : "stale"} aria-busy=${!isFresh}>
      ${data === null ? !error && empty("Loading…") : show(data)}
    </div>
  </div>
`;

/**
 * A row keeps its elements for as long as its key is there, and so its focus and selection.
 * @param {[heading: string, kind?: string][]} columns
 * @param {[key: string | number, ...cells: View[]][]} rows
 */
export const table = (columns, rows) => html`
  <table>
    <thead>
      <tr>${columns.map(([heading, kind]) => html`<th class=${kind}>${heading}</th>`)}</tr>
    </thead>
    <tbody>
      ${rows.map(([key, ...cells]) => {
        const all = columns.map(
          ([heading, kind], at) => html`<td class=${kind} data-label=${heading}>${cells[at]}</td>`,
        );
        return html`<tr key=${key}>${all}</tr>`;
      })}
    </tbody>
  </table>
`;

/** @param {() => void} submit @param {View} controls */
export function form(submit, controls) {
  /** @param {Event} event */
  const onSubmit = (event) => {
    event.preventDefault();
    submit();
  };
  return html`<form class="controls" onSubmit=${onSubmit}>${controls}</form>`;
}

/** Hands what a control holds to `set`. @param {(value: string) => void} set */
export const typed = (set) => (/** @type {Event} */ event) =>
  set(/** @type {HTMLInputElement} */ (event.currentTarget).value);

/** It is disabled without an action. @param {string} text @param {(() => void) | false} action */
export const button = (text, action) =>
  html`<button type="button" disabled=${!action} onClick=${action || null}>${text}</button>`;

/** @param {(string | number)[]} parts */
export const address = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

/** @param {(string | number)[]} parts */
export const go = (...parts) => void (location.hash = address(...parts));

/** @param {string} text @param {(string | number)[]} parts */
export const link = (text, ...parts) => html`<a href=${address(...parts)}>${text}</a>`;

/** @param {Field} field @param {View} [more] Leads to the bytes that are left out. */
export function content(field, more) {
  if (!field?.text) return html`<i class="dim">${field ? "empty" : "null"}</i>`;
  return html`
    <pre>${exact(field.text)}</pre>
    ${field.moreBytes > 0 && html`<p class="dim">and ${size(field.moreBytes)} more ${more}</p>`}
    ${field.problem !== undefined && html`<p class="dim">Not decoded: ${field.problem}</p>`}
  `;
}

/** @param {Command} command */
function CommandLine({ line, condition }) {
  const [copied, setCopied] = useState("");
  const copy = () => navigator.clipboard.writeText(line).then(() => setCopied(line));
  // Browsers have no clipboard for a page that comes over plain HTTP from another machine.
  return html`
    ${condition && html`<p class="dim">${prose(condition)}</p>`}
    <div class="command">
      <code>${line}</code>
      ${isSecureContext && button(copied === line ? "Copied" : "Copy", copy)}
    </div>
  `;
}

/** @param {Command | null} command */
export const commandLine = (command) => command && h(CommandLine, command);
