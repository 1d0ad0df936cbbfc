// The lists of topics and groups, and the look-up of a key.

/** @import { Group, Overview, Topic } from "./api.js" */
/** @import { Child } from "./dom.js" */

import { Refusal, askGroups, askText, askTopics } from "./api.js";
import {
  badge,
  card,
  cause,
  empty,
  form,
  html,
  labelled,
  link,
  prose,
  show,
  table,
  toned,
} from "./dom.js";
import { counted, size, whole } from "./format.js";

const MAX_ROWS = 500;

/**
 * A list that is asked for when it is opened or refreshed, and filtered by name.
 * @template {{name: string}} Item
 * @param {string} noun
 * @param {() => Promise<Item[]>} ask
 * @param {[string, string?][]} columns
 * @param {(item: Item) => Child[]} row
 */
function listPage(noun, ask, columns, row) {
  const [filter, note, body] = [
    html("input", { type: "search" }),
    html("span"),
    html("div", "", empty("Loading…")),
  ];
  /** @type {Item[]} */
  let items = [];
  const draw = () => {
    const found = items.filter((item) =>
      item.name.toLowerCase().includes(filter.value.toLowerCase()),
    );
    show(
      note,
      `${found.length > MAX_ROWS ? `the first ${MAX_ROWS} of ` : ""}${counted(found.length, noun)}`,
    );
    const none = items.length ? `No ${noun} has that in its name.` : `There is no ${noun} yet.`;
    body.replaceChildren(
      found.length ? table(columns, found.slice(0, MAX_ROWS).map(row)) : empty(none),
    );
  };
  const load = async () => {
    try {
      items = await ask();
      draw();
    } catch (error) {
      body.replaceChildren(empty(`The ${noun}s cannot be listed: ${cause(error)}`));
    }
  };
  filter.addEventListener("input", draw);
  void load();
  const controls = form(
    load,
    labelled("Filter by name", filter, "wide"),
    html("button", "", "Refresh"),
  );
  return { element: card(`${noun[0].toUpperCase()}${noun.slice(1)}s`, note, controls, body) };
}

export function topicsPage() {
  /** @param {Topic} topic */
  const row = ({ name, partitions, isCompacted, offsets, held, bytes }) => [
    link(name, "topics", name),
    isCompacted && badge("plain", "compacted"),
    whole(partitions),
    whole(offsets),
    held ? toned("warn", whole(held)) : whole(held),
    size(bytes),
  ];
  /** @type {[string, string?][]} */
  const columns = [["Topic"], ["", "minor"], ["Partitions", "number minor"], ["Offsets", "number"]];
  return listPage(
    "topic",
    askTopics,
    [...columns, ["Held back", "number"], ["On disk", "number minor"]],
    row,
  );
}

export function groupsPage() {
  /** @param {Group} group */
  const row = ({ name, state, members, places }) => {
    const topics = [...new Set(places.map((place) => place.topic))];
    const lines = places.map(({ topic, partition, offset, lag }) => {
      const partitionLink = link(`${topic} / ${partition}`, "topics", topic, partition);
      return html("div", "", partitionLink, ` at ${whole(offset)}, lag ${whole(lag)}`);
    });
    // A job on the built-in broker commits offsets without joining its group.
    const [tone, word] = state === "Stable" ? ["good", "stable"] : ["warn", "rebalancing"];
    return [
      name,
      state === null || state === "Empty"
        ? badge("plain", state ? "no members" : "unknown")
        : badge(tone, word),
      whole(members),
      topics.length > 0 && html("details", "", html("summary", "", topics.join(", ")), ...lines),
      whole(places.reduce((sum, place) => sum + place.lag, 0)),
    ];
  };
  /** @type {[string, string?][]} */
  const columns = [
    ["Group"],
    ["State", "minor"],
    ["Members", "number minor"],
    ["Reads"],
    ["Lag", "number"],
  ];
  return listPage("group", askGroups, columns, row);
}

/** @param {Overview} overview @param {string} chosen */
export function statePage({ job }, chosen) {
  const stores = job?.stores.filter((store) => store.isQueryable) ?? [];
  if (stores.length === 0) {
    return {
      element: card("State", null, empty("The job has no table, and no value, map or list state.")),
    };
  }
  const options = stores.map(({ name }) =>
    html("option", { selected: name === chosen ? "" : null }, name),
  );
  const [store, key] = [
    html("select", "", ...options),
    html("input", { class: "mono", spellcheck: "false" }),
  ];
  const answer = html("div", "answer");
  const hint = () =>
    (key.placeholder = stores[store.selectedIndex].keys.replace(/[()]/g, "").replaceAll(", ", "/"));
  store.addEventListener("change", hint);
  hint();
  const lookUp = async () => {
    const parts = key.value
      .split("/")
      .map((part) => (part === "@" ? part : encodeURIComponent(part)));
    try {
      // Not parsed, which would round large numbers.
      const value = await askText(`state/${encodeURIComponent(store.value)}/${parts.join("/")}`);
      answer.replaceChildren(html("pre", "", value.trimEnd()));
    } catch (error) {
      const isAbsent = error instanceof Refusal && error.status === 404;
      answer.replaceChildren(html("p", isAbsent ? "dim" : "toned bad", ...prose(cause(error))));
    }
  };
  const fields = [labelled("Store", store), labelled("Key, with / between its parts", key, "wide")];
  return {
    element: card(
      "State",
      "as of the last commit",
      form(lookUp, ...fields, html("button", "", "Look up")),
      answer,
    ),
  };
}
