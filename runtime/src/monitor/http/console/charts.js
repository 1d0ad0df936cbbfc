// The plots of throughput, lag and commit latency.

/** @import { Overview, Second } from "./api.js" */

import { clock, latency, short, span, whole } from "./format.js";
import { useWidth } from "./live.js";
import { h, html, useState } from "./view.js";

/** @typedef {[second: number, value: number]} Point */

/**
 * @typedef {object} Series
 * @property {string} title
 * @property {[value: string, unit: string]} now
 * @property {(value: number) => string} format
 * @property {string} unit
 * @property {Point[]} points
 * @property {Point[]} [behind] A second, fainter line.
 * @property {string} [note]
 */

const HEIGHT = 116;
const MARGIN = { left: 58, right: 16, top: 12, bottom: 26 };
/** A line is broken where nothing is known for longer. */
const GAP_SECONDS = 15;

/** @param {{series: Series, from: number, to: number}} props */
function Plot({ series, from, to }) {
  const { ref, width } = useWidth();
  const [pointer, setPointer] = useState(/** @type {number | null} */ (null));
  const { title, note, format, points, behind = [] } = series;
  const [right, floor] = [Math.max(width - MARGIN.right, MARGIN.left), HEIGHT - MARGIN.bottom];
  const top = ceiling(Math.max(0, ...[...points, ...behind].map(([, value]) => value)));
  /** @param {number} second */
  const x = (second) => MARGIN.left + ((second - from) / (to - from)) * (right - MARGIN.left);
  /** @param {number} value */
  const y = (value) => floor - (value / top) * (floor - MARGIN.top);
  /** @param {Point[]} run */
  const path = (run) =>
    `M${run.map(([at, value]) => `${x(at).toFixed(1)} ${y(value).toFixed(1)}`).join("L")}`;
  /** @param {Point} point @param {number} r */
  const spot = ([at, value], r) => html`<circle class="spot" cx=${x(at)} cy=${y(value)} r=${r} />`;

  const grid = [0, top / 2, top].map(
    (value) => html`
      <path class="grid" d="M${MARGIN.left} ${Math.round(y(value)) + 0.5}H${right}" />
      <text x=${MARGIN.left - 8} y=${y(value) + 4} text-anchor="end">${format(value)}</text>
    `,
  );
  const lines = runs(points).map(
    (run) => html`
      <path class="area" d="${path(run)}V${floor}H${x(run[0][0])}Z" />
      ${run.length > 1 ? html`<path class="line" d=${path(run)} />` : spot(run[0], 2.5)}
    `,
  );
  const distance = (/** @type {Point} */ [at]) => Math.abs(x(at) - (pointer ?? 0));
  const nearest = pointer !== null && points.toSorted((a, b) => distance(a) - distance(b)).at(0);
  const [value, unit] = nearest
    ? [format(nearest[1]), `${series.unit} at ${clock(nearest[0] * 1000)}`]
    : series.now;
  /** @param {PointerEvent} event */
  const follow = ({ clientX }) =>
    setPointer(clientX - (ref.current?.getBoundingClientRect().left ?? 0));
  const length = span((to - from) * 1000);
  return html`
    <section class="card plot" aria-label=${title}>
      <div class="head"><h2>${title}</h2><span class="dim">${note}</span></div>
      <p class="reading"><b>${value}</b>${unit}</p>
      <div ref=${ref} onPointerMove=${follow} onPointerLeave=${() => setPointer(null)}>
        <svg role="img" height=${HEIGHT} aria-label="${title} over the last ${length}">
          ${grid}
          <text x=${MARGIN.left} y=${HEIGHT - 9}>${length} ago</text>
          <text x=${right} y=${HEIGHT - 9} text-anchor="end">now</text>
          ${runs(behind).map((run) => html`<path class="line behind" d=${path(run)} />`)}
          ${lines}
          ${nearest && html`<path class="cursor" d="M${x(nearest[0])} ${MARGIN.top}V${floor}" />`}
          ${nearest && spot(nearest, 3.5)}
        </svg>
      </div>
    </section>
  `;
}

/** The least round number with a round half that is at least `value`. @param {number} value */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 2)));
  return unit * ([2, 4, 6, 8].find((factor) => factor * unit >= value) ?? 10);
}

/** @param {Point[]} points */
function runs(points) {
  /** @type {Point[][]} */
  const all = [];
  points.forEach((point, index) => {
    if (index === 0 || point[0] - points[index - 1][0] > GAP_SECONDS) all.push([]);
    all[all.length - 1].push(point);
  });
  return all;
}

/**
 * The seconds of each step that lies wholly within a time. Steps are aligned, so the past stands still.
 * @param {Second[]} seconds @param {number} from @param {number} to @param {number} step
 */
function binned(seconds, from, to, step) {
  /** @type {Map<number, Second[]>} */
  const bins = new Map();
  for (let at = Math.ceil(from / step) * step; at + step <= to; at += step) bins.set(at, []);
  seconds.forEach((second) => bins.get(second[0] - (second[0] % step))?.push(second));
  return [...bins].map(([at, all]) => ({ at: at + step, ...together(all) }));
}

/** @param {Second[]} seconds */
function together(seconds) {
  const sum = (/** @type {number} */ field) => seconds.reduce((total, it) => total + it[field], 0);
  const slowestMs = Math.max(0, ...seconds.map((it) => it[4]));
  return { records: sum(1), commits: sum(2), meanMs: sum(3) / sum(2), slowestMs };
}

/** @param {Overview} overview */
export function plots({ name, nowMs, uptimeMs, seconds, lags, lag, held, rate }) {
  const [now, started] = [nowMs / 1000, Math.floor((nowMs - uptimeMs) / 1000)];
  const [length, step] = uptimeMs < 60_000 ? [60, 1] : uptimeMs < 300_000 ? [300, 3] : [600, 5];
  const from = now - length;
  const bins = binned(seconds, Math.max(from, started), now, step);
  const active = bins.filter((bin) => bin.commits > 0);
  const recent = together(seconds.filter(([at]) => at >= now - 10));
  const [isJob, work] = name === null ? [false, "sync"] : [true, "commit"];
  /** @type {Series[]} */
  const all = [
    {
      title: "Throughput",
      note: isJob ? "input, committed" : "written, with markers",
      now: [rate < 10 ? short(rate) : whole(rate), "records/s"],
      unit: "records/s",
      format: short,
      points: bins.map((bin) => [bin.at, bin.records / step]),
    },
    {
      title: "Lag",
      note: isJob ? "readable, not yet processed" : "of all groups",
      now: [whole(lag), held ? `and ${whole(held)} held back` : lag === 1 ? "record" : "records"],
      unit: "records",
      format: short,
      points: lags.filter(([at]) => at >= from),
    },
    {
      title: isJob ? "Commit latency" : "Sync time",
      note: isJob ? "mean, and slowest in grey" : "mean",
      now: recent.commits ? [latency(recent.meanMs), `per ${work}`] : ["–", `no ${work} in 10 s`],
      unit: `per ${work}`,
      format: latency,
      points: active.map((bin) => [bin.at, bin.meanMs]),
      behind: isJob ? active.map((bin) => [bin.at, bin.slowestMs]) : [],
    },
  ];
  return html`<div class="plots">${all.map((series) => h(Plot, { series, from, to: now }))}</div>`;
}
