// Numbers, times and names as people read them.

const UNKNOWN = "–";
const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number | null} value */
export const whole = (value) => (value === null ? UNKNOWN : WHOLE.format(value));

/** Three digits at most, as in 12.5K. @param {number} value */
export const short = (value) =>
  SHORT.format(value < 10 ? Math.round(value * 10) / 10 : Math.round(value));

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number | null} bytes */
export function size(bytes) {
  if (bytes === null) return UNKNOWN;
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  const value = bytes / 1024 ** power;
  return `${value.toFixed(power > 0 && value < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} ms */
export const latency = (ms) =>
  ms < 1000 ? `${Number(ms.toPrecision(ms < 100 ? 2 : 3))} ms` : `${short(ms / 1000)} s`;

/** @param {number} ms */
export function span(ms) {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172_800)
    return `${Math.floor(seconds / 3600)} h ${Math.floor(seconds / 60) % 60} min`;
  return counted(Math.floor(seconds / 86_400), "day");
}

/** In UTC, as the logs are. A record's time may be any number. @param {number} ms */
export function moment(ms) {
  const date = new Date(ms);
  return Number.isNaN(date.getTime())
    ? `${ms} ms`
    : date.toISOString().replace("T", " ").slice(0, -5);
}

/** @param {number} ms */
export const clock = (ms) => `${moment(ms).slice(-8)} UTC`;

/** @type {Record<string, string>} */
const HEADINGS = { failed: "Failure", disk_full: "Disk", stalled: "No commits", behind: "Backlog" };

/** What a kind of finding is called. @param {string} kind */
export const heading = (kind) =>
  HEADINGS[kind] ?? kind[0].toUpperCase() + kind.slice(1).replaceAll("_", " ");
