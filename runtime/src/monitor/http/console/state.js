// Looks up a key of a store, and lists its keys by prefix.

/** @import { Entries, Field, KeyPart, Overview, Store } from "./api.js" */
/** @import { Live } from "./live.js" */

import { clock, counted } from "./format.js";
import { useLive } from "./live.js";
import { answer, button, card, content, empty, form, go, table, typed } from "./parts.js";
import { h, html, useState } from "./view.js";

const PAGE_ENTRIES = 50;
/** Unless it is percent-encoded, it stands for `None`. */
const NONE = "@";

/**
 * A text field for a part of the key, or the checkbox that says that an optional part is `None`.
 * @typedef {{id: string, shape: string, isCheckbox: boolean, isNested: boolean}} Control
 */

/** @param {KeyPart[]} parts @param {Record<string, string>} values @returns {Control[]} */
function controlsOf(parts, values, within = "") {
  return parts.flatMap(({ shape, inner }, index) => {
    const id = `${within}${index + 1}`;
    const control = { id, shape, isCheckbox: inner !== null, isNested: within !== "" };
    return inner === null || values[id]
      ? [control]
      : [control, ...controlsOf(inner, values, `${id}.`)];
  });
}

/** @param {{query: string}} props */
function Value({ query }) {
  /** @type {Live<{value: Field}>} */
  const live = useLive(`value?${query}`);
  const none = html`<p class="dim">There is no such key.</p>`;
  return answer(
    live,
    ({ value }) => html`<div class="value">${value ? content(value) : none}</div>`,
  );
}

/**
 * A listing costs the job more than a key does, so it is read once and says when.
 * @param {{query: string}} props
 */
function Listing({ query }) {
  const [cursors, setCursors] = useState(/** @type {string[]} */ ([]));
  const cursor = cursors.length > 0 ? `&cursor=${cursors.at(-1)}` : "";
  /** @type {Live<Entries>} */
  const live = useLive(`entries?${query}&limit=${PAGE_ENTRIES}${cursor}`, { isOnce: true });
  return answer(live, ({ entries, next, nowMs }) => {
    const rows = table(
      [["Key"], ["Value"]],
      entries.map(([key, value], index) => [index, content(key), content(value)]),
    );
    const onward = () => live.isFresh && next !== null && setCursors([...cursors, next]);
    return html`
      <div class="controls listing">
        <p class="dim wide">
          Page ${cursors.length + 1}: ${counted(entries.length, "key")}, as of ${clock(nowMs)}
        </p>
        <div class="end">
          ${button("Refresh", live.again)}
          ${button("Previous", cursors.length > 0 && (() => setCursors(cursors.slice(0, -1))))}
          ${button("Next", next !== null && onward)}
        </div>
      </div>
      ${entries.length > 0 ? rows : empty("No key starts so.")}
    `;
  });
}

/** @param {{store: Store, stores: Store[]}} props */
function Search({ store, stores }) {
  const [values, setValues] = useState(/** @type {Record<string, string>} */ ({}));
  const [asked, setAsked] = useState({ count: 0, isListing: false, query: "" });
  const controls = controlsOf(store.keyParts, values);
  const parts = controls.filter(({ id, isCheckbox }) => !isCheckbox || values[id]);
  /** @param {boolean} isListing @param {[name: string, part: Control][]} parameters */
  function ask(isListing, parameters) {
    const pairs = parameters.map(
      ([name, { id, isCheckbox }]) =>
        `&${name}=${isCheckbox ? NONE : encodeURIComponent(values[id] ?? "")}`,
    );
    const query = `store=${encodeURIComponent(store.name)}${pairs.join("")}`;
    setAsked({ count: asked.count + 1, isListing, query });
  }
  const lookUp = () =>
    ask(
      false,
      parts.map((part) => ["key", part]),
    );
  function list() {
    const given = parts.slice(0, parts.findLastIndex(({ id }) => values[id]) + 1);
    /** @param {Control} part */
    const isOpen = (part) =>
      part === given.at(-1) && !part.isNested && ["text", "bytes"].includes(part.shape);
    ask(
      true,
      given.map((part) => [isOpen(part) ? "starts_with" : "prefix", part]),
    );
  }
  const fields = controls.map(({ id, shape, isCheckbox }) => {
    const set = (/** @type {string} */ value) => setValues((all) => ({ ...all, [id]: value }));
    const toggle = () => set(values[id] ? "" : NONE);
    return isCheckbox
      ? html`<label key=${id}>
          Part ${id} is None
          <input type="checkbox" checked=${Boolean(values[id])} onChange=${toggle} />
        </label>`
      : html`<label key=${id} class="wide">
          Key part ${id} (${shape})
          <input class="mono" spellcheck=${false} value=${values[id] ?? ""} onInput=${typed(set)} />
        </label>`;
  });
  const all = html`
    <label>
      Store
      <select value=${store.name} onChange=${typed((name) => go("state", name))}>
        ${stores.map(({ name }) => html`<option value=${name}>${name}</option>`)}
      </select>
    </label>
    ${fields}
    <div class="end"><button>Look up</button>${fields.length > 0 && button("List by prefix", list)}</div>
  `;
  const { count, isListing, query } = asked;
  const hint =
    "Fill in every part to look up one key. To list keys, fill in how they start, or nothing.";
  const found = count > 0 ? h(isListing ? Listing : Value, { key: count, query }) : empty(hint);
  return card("State", "as of the last commit", [
    form(lookUp, all),
    html`<div class="answer">${found}</div>`,
  ]);
}

/** @param {{overview: Overview, chosen: string}} props */
export function StatePage({ overview: { job }, chosen }) {
  const stores = job?.stores.filter((store) => store.isQueryable) ?? [];
  const store = stores.find(({ name }) => name === chosen) ?? stores.at(0);
  if (store) return h(Search, { key: store.name, store, stores });
  const why = job
    ? "The job has no table, and no value, map or list state."
    : "No job is running here yet.";
  return card("State", null, empty(why));
}
