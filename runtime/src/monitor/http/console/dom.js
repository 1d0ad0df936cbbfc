// Builds the page. A string only ever becomes a text node, so no record can become markup.

/** @typedef {Node | string | null | false} Child */
/** @typedef {Record<string, string | number | null>} Attributes */

/** Controls but for tab and line feed, and the marks that reorder the text around them. */
const HIDDEN = /(?![\t\n])[\p{Cc}\p{Bidi_Control}\u2028\u2029]/gu;

/** @param {string} text */
const visible = (text) => text.replace(HIDDEN, (it) => `\\u{${it.charCodeAt(0).toString(16)}}`);

/** @param {Child[]} children */
const nodes = (children) =>
  children.flatMap((it) => (it ? [typeof it === "string" ? new Text(visible(it)) : it] : []));

/**
 * @template {Element} E
 * @param {E} element
 * @param {string | Attributes} attributes A string is the class.
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  const all = typeof attributes === "string" ? { class: attributes || null } : attributes;
  for (const [name, value] of Object.entries(all)) {
    if (value !== null) element.setAttribute(name, String(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string | Attributes} attributes @param {Child[]} children
 */
export const html = (tag, attributes = "", ...children) =>
  fill(document.createElement(tag), attributes, children);

/** @param {string} tag @param {string | Attributes} attributes @param {Child[]} children */
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Replaces what a part of the page shows, unless that is the same or someone is copying from it.
 * @param {Element} part @param {Child[]} children
 */
export function show(part, ...children) {
  const [fresh, selection] = [nodes(children), getSelection()];
  const isSame =
    fresh.length === part.childNodes.length &&
    fresh.every((node, index) => node.isEqualNode(part.childNodes[index]));
  const isSelected = selection?.type === "Range" && part.contains(selection.anchorNode);
  if (isSame || isSelected) return;
  const links = () => [...part.querySelectorAll("a")];
  const focused = links().findIndex((link) => link === document.activeElement);
  part.replaceChildren(...fresh);
  links()[focused]?.focus({ preventScroll: true });
}

/** Sets what stands between backticks as code. @param {string} text */
export const prose = (text) =>
  text.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? html("code", "", piece) : piece));

/** A line of facts, which breaks between them. @param {string[]} all */
export const factLine = (all) =>
  all.map((fact, index) => html("span", "fact", index < all.length - 1 ? `${fact} · ` : fact));

/** @param {string} tone @param {string} text */
export const badge = (tone, text) => html("span", `badge ${tone}`, text);

/** @param {string} tone @param {string} text */
export const toned = (tone, text) => html("span", `toned ${tone}`, text);

/** @param {Child} title @param {Child} note @param {Child[]} body */
export const card = (title, note, ...body) =>
  html(
    "section",
    "card",
    html("div", "head", html("h2", "", title), html("span", "dim", note)),
    ...body,
  );

/** @param {string} text */
export const empty = (text) => html("p", "empty", ...prose(text));

/** @param {string} text @param {HTMLElement} control @param {string} kind */
export const labelled = (text, control, kind = "") => html("label", kind, text, control);

/** @param {() => void} submit @param {Child[]} controls */
export function form(submit, ...controls) {
  const element = html("form", "controls", ...controls);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    submit();
  });
  return element;
}

/**
 * @param {[heading: string, kind?: string][]} columns
 * @param {Child[][]} rows
 */
export function table(columns, rows) {
  const headings = columns.map(([heading, kind]) => html("th", kind, heading));
  const body = rows.map((row) =>
    html("tr", "", ...row.map((cell, at) => html("td", columns[at][1], cell))),
  );
  const parts = [html("thead", "", html("tr", "", ...headings)), html("tbody", "", ...body)];
  return html("div", "scroll", html("table", "", ...parts));
}

/** @param {(string | number)[]} parts */
export const address = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;

/** @param {string} text @param {(string | number)[]} parts */
export const link = (text, ...parts) => html("a", { href: address(...parts) }, text);

/** @param {unknown} error */
export const cause = (error) => (error instanceof Error ? error.message : String(error));
