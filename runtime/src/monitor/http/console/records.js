// Pages through a partition's records.

/** @import { Fate, RecordPage } from "./api.js" */
/** @import { Live } from "./live.js" */

import { whole } from "./format.js";
import { useLive } from "./live.js";
import { answer, badge, button, card, empty, form, go, typed } from "./parts.js";
import { drawRecord } from "./record.js";
import { html, useState } from "./view.js";

/** @type {Record<Fate, [tone: string, word: string, meaning: string]>} */
const FATES = {
  committed: ["good", "committed", "Jobs can read it."],
  aborted: ["bad", "aborted", "Its transaction was aborted. No job reads it."],
  open: ["warn", "still open", "Its transaction has not ended, and holds back all that follows."],
  held: ["busy", "committed, held", "It is committed, but an earlier transaction is still open."],
  undecided: ["warn", "open or held", "It lies behind an open transaction, or is a part of one."],
};

/**
 * The newest page, or the one `before`, `from` or `at` an offset, or `only` that record.
 * @param {string} topic @param {string} partition @param {string[]} place
 * @returns {Live<RecordPage>}
 */
export function useRecords(topic, partition, [how, offset]) {
  const query = new URLSearchParams({ topic, partition });
  if (how === "at") query.set("before", String(Number(offset) + 1));
  else if (["before", "from", "only"].includes(how)) query.set(how, offset);
  return useLive(`records?${query}`);
}

/**
 * The newest page follows the partition, and any other stands still.
 * @param {(string | number)[]} path The newest page's address.
 * @param {string[]} place @param {RecordPage | null} page
 */
export function turners(path, [how], page) {
  /** @param {string} how @param {number | null} offset */
  const to = (how, offset) => offset !== null && (() => go(...path, how, offset));
  const { older = null, newer = null, start = null, end = null } = page ?? {};
  return html`
    <div class="end">
      ${how ? button("Newest", () => go(...path)) : button("Pause", to("before", end))}
      ${button("Newer", to("from", newer))}
      ${button("Older", to("before", older))}
      ${button("Oldest", older !== null && to("from", start))}
    </div>
  `;
}

/** @param {RecordPage} page */
function extent({ start, stable, end }) {
  const held = stable < end ? `; an open transaction holds it back from ${whole(stable)}` : "";
  return start < end && `offsets ${whole(start)} to ${whole(end - 1)}, newest first${held}`;
}

/** @param {{topic: string, route: string[]}} props */
export function RecordsPage({ topic, route: [partition = "0", ...place] }) {
  const [live, path] = [useRecords(topic, partition, place), ["topics", topic, partition]];
  const [wanted, setWanted] = useState("");
  const numbers = Array.from({ length: live.data?.partitions ?? 1 }, (_, index) => String(index));
  const controls = html`
    <label>
      Partition
      <select value=${partition} onChange=${typed((number) => go("topics", topic, number))}>
        ${numbers.map((number) => html`<option>${number}</option>`)}
      </select>
    </label>
    <label>Offset <input type="number" min="0" required onInput=${typed(setWanted)} /></label>
    <button>Go</button>
    ${turners(path, place, live.data)}
  `;
  const chosen = place[0] === "at" ? Number(place[1]) : null;
  const body = answer(live, ({ records, start, end }) => {
    const isMissing = live.isFresh && chosen !== null && records[0]?.offset !== chosen;
    const none =
      start < end
        ? "No record lies here, only markers or compacted offsets."
        : "This partition is empty.";
    const shown = records.map((record) =>
      drawRecord(record, {
        mark: badge(...FATES[record.fate]),
        partition: place[0] === "only" ? null : path,
        isChosen: record.offset === chosen,
      }),
    );
    return [
      isMissing ? empty(`No record has offset ${chosen}.`) : shown.length === 0 && empty(none),
      shown,
    ];
  });
  const submit = () => go(...path, "at", Number(wanted));
  return card(topic, live.data && extent(live.data), [form(submit, controls), body]);
}
