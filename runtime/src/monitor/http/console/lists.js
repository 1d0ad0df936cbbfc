// The lists of topics and groups.

/** @import { Group, Listing, Topic } from "./api.js" */
/** @import { Live } from "./live.js" */
/** @import { View } from "./view.js" */

import { counted, size, whole } from "./format.js";
import { useLive } from "./live.js";
import {
  alarming,
  answer,
  badge,
  button,
  card,
  empty,
  form,
  link,
  table,
  tally,
  typed,
} from "./parts.js";
import { html, useState } from "./view.js";

/**
 * A list that the server filters by name, and gives a page at a time.
 * @template {{name: string}} Item
 * @param {object} list
 * @param {string} list.title
 * @param {string} list.noun
 * @param {string} list.path
 * @param {string} [list.suffix] What every name ends in.
 * @param {[string, string?][]} list.columns
 * @param {(item: Item) => View[]} list.row
 */
export function useList({ title, noun, path, suffix = "", columns, row }) {
  const [{ filter, page }, setChoice] = useState({ filter: "", page: 0 });
  /** @type {Live<Listing<Item>>} */
  const live = useLive(`${path}?${new URLSearchParams({ filter, suffix, page: String(page) })}`);
  const { matching = 0, first = 0, size = 1, rows = [] } = live.data ?? {};
  const turn = (/** @type {number} */ by) => () => setChoice({ filter, page: first / size + by });
  const controls = html`
    <label class="wide">
      Filter by name
      <input type="search" onInput=${typed((filter) => setChoice({ filter, page: 0 }))} />
    </label>
    ${
      matching > size &&
      html`<div class="end">
      ${button("Previous", first > 0 && turn(-1))}
      ${button("Next", first + size < matching && turn(1))}
    </div>`
    }
  `;
  const part = matching > size ? `${whole(first + 1)} to ${whole(first + rows.length)} of ` : "";
  const none = filter ? `No ${noun} has that in its name.` : `There is no ${noun} yet.`;
  const body = answer(live, () =>
    rows.length > 0
      ? table(
          columns,
          rows.map((it) => [it.name, ...row(it)]),
        )
      : empty(none),
  );
  return card(title, live.data && part + counted(matching, noun), [
    form(live.again, controls),
    body,
  ]);
}

export const TopicsPage = () =>
  useList({
    title: "Topics",
    noun: "topic",
    path: "topics",
    columns: [
      ["Topic"],
      ["Partitions", "number"],
      ["Offsets", "number"],
      ["Held back", "number"],
      ["On disk", "number"],
    ],
    /** @param {Topic} topic */
    row: ({ name, partitions, isCompacted, offsets, held, bytes }) => [
      [link(name, "topics", name), isCompacted && [" ", badge("plain", "compacted")]],
      whole(partitions),
      whole(offsets),
      alarming(held),
      size(bytes),
    ],
  });

/** @param {Group} group */
function reads({ places }) {
  const lines = places.map(({ topic, partition, offset, lag }) => {
    const at = offset === null ? "with no offset yet" : `at ${whole(offset)}`;
    const place = link(`${topic} / ${partition}`, "topics", topic, partition);
    return html`<div key="${topic}/${partition}">${place} ${at}, lag ${tally(lag)}</div>`;
  });
  const topics = [...new Set(places.map((place) => place.topic))].join(", ");
  return topics ? html`<details><summary>${topics}</summary>${lines}</details>` : "–";
}

/** A job on the built-in broker commits offsets without joining its group. @param {Group} group */
function standing({ state }) {
  if (state === "Empty") return badge("plain", "no members");
  return state === "Stable" ? badge("good", "stable") : badge("warn", "rebalancing");
}

export const GroupsPage = () =>
  useList({
    title: "Groups",
    noun: "group",
    path: "groups",
    columns: [["Group"], ["State"], ["Members", "number"], ["Reads"], ["Lag", "number"]],
    /** @param {Group} group */
    row: (group) => [
      group.name,
      standing(group),
      whole(group.members),
      reads(group),
      tally(group.lag),
    ],
  });
