// All instances of a job on Kafka.

/** @import { Instance } from "./api.js" */
/** @import { Live } from "./live.js" */
/** @import { View } from "./view.js" */

import { counted, short, span, whole } from "./format.js";
import { useLive } from "./live.js";
import { alarming, answer, badge, card, table } from "./parts.js";
import { html, useMemo, useRef } from "./view.js";

/** Input that waits for longer than this is not waiting for the next commit. */
const STANDSTILL_MS = 5000;
const RATE_MS = 10_000;

/** @type {Record<string, string>} */
const TONES = { working: "good", gone: "bad", standby: "plain", spare: "plain" };

/** @typedef {{shards: string, waitsSinceMs: number | null, past: [atMs: number, position: number][]}} Trail */

/** @param {Trail | undefined} last @param {Instance} instance @param {number} nowMs @returns {Trail} */
function extend(last, { shards, lag, position }, nowMs) {
  // Positions in other shards cannot be compared.
  const trail = last?.shards === shards.join() ? last : undefined;
  const isStill = trail && trail.past.at(-1)?.[1] === position;
  const past = trail?.past.filter(([atMs]) => atMs >= nowMs - RATE_MS) ?? [];
  return {
    shards: shards.join(),
    waitsSinceMs: lag === 0 ? null : ((isStill ? trail.waitsSinceMs : null) ?? nowMs),
    past: [...past, [nowMs, position]],
  };
}

/** @param {Instance} instance @param {Trail} trail @returns {[string, ...View[]]} */
function row({ id, name, host, isSelf, role, shards, lag, held }, { waitsSinceMs, past }) {
  const [[thenMs, then], [nowMs, now]] = [past[0], past[past.length - 1]];
  const waitedMs = nowMs - (waitsSinceMs ?? nowMs);
  return [
    id,
    html`<b>${name ?? (id || "no instance")}</b>${isSelf && html`<span class="dim"> (this one)</span>`}`,
    role === "working" && waitedMs >= STANDSTILL_MS
      ? badge("bad", `no commit for ${span(waitedMs)}`)
      : badge(TONES[role] ?? "busy", role),
    host ?? "–",
    html`<span title=${shards.join(", ")}>${shards.length}</span>`,
    nowMs > thenMs ? short((Math.max(0, now - then) * 1000) / (nowMs - thenMs)) : "…",
    whole(lag),
    alarming(held),
  ];
}

export function Instances() {
  /** @type {Live<Instance[]>} */
  const live = useLive("instances");
  const kept = useRef(/** @type {Map<string, Trail>} */ (new Map()));
  const rows = useMemo(() => {
    const [last, nowMs] = [kept.current, performance.now()];
    kept.current = new Map();
    /** @param {Instance} it */
    const order = (it) => `${it.role === "standby" ? 1 : 0} ${it.name ?? it.id}`;
    const all = live.data?.toSorted((a, b) => order(a).localeCompare(order(b))) ?? [];
    return all.map((instance) => {
      const trail = extend(last.get(instance.id), instance, nowMs);
      kept.current.set(instance.id, trail);
      return row(instance, trail);
    });
  }, [live.data]);
  const lag = live.data?.reduce((sum, it) => sum + it.lag, 0) ?? 0;
  const numbers = ["Shards", "Offsets/s", "Lag", "Held back"].map(
    (it) => /** @type {[string, string]} */ ([it, "number"]),
  );
  const body = answer(live, () => table([["Instance"], ["State"], ["Host"], ...numbers], rows));
  return card(
    "Instances",
    live.isFresh && `the whole job is ${lag ? `${counted(lag, "record")} behind` : "caught up"}`,
    body,
  );
}
