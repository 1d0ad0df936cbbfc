// The plots of throughput, lag and commit latency.

/** @import { Overview, Second } from "./api.js" */

import { html, show, svg } from "./dom.js";
import { clock, latency, short, span, whole } from "./format.js";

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

const MARGIN = { left: 58, right: 16, top: 12, bottom: 26 };
/** A line is broken where nothing is known for longer. */
const GAP_SECONDS = 15;

class Plot {
  #head = html("div", "head");
  #reading = html("p", "reading");
  #canvas = svg("svg", { role: "img" });
  element = html("section", "card plot", this.#head, this.#reading, this.#canvas);
  /** @type {number | null} */
  #pointer = null;
  #redraw = () => {};

  constructor() {
    this.#canvas.addEventListener("pointermove", (event) => {
      this.#pointer = event.clientX - this.#canvas.getBoundingClientRect().left;
      this.#redraw();
    });
    this.#canvas.addEventListener("pointerleave", () => {
      this.#pointer = null;
      this.#redraw();
    });
  }

  /** @param {Series} series @param {number} from @param {number} to */
  draw(series, from, to) {
    this.#redraw = () => this.draw(series, from, to);
    const { title, format, points, behind = [] } = series;
    const { width, height } = this.#canvas.getBoundingClientRect();
    const [right, floor] = [width - MARGIN.right, height - MARGIN.bottom];
    const top = ceiling(Math.max(0, ...[...points, ...behind].map(([, value]) => value)));
    /** @param {number} second */
    const x = (second) => MARGIN.left + ((second - from) / (to - from)) * (right - MARGIN.left);
    /** @param {number} value */
    const y = (value) => floor - (value / top) * (floor - MARGIN.top);
    /** @param {Point[]} run */
    const path = (run) =>
      `M${run.map(([at, value]) => `${x(at).toFixed(1)} ${y(value).toFixed(1)}`).join("L")}`;
    /** @param {Point} point @param {number} r */
    const spot = ([at, value], r) => svg("circle", { class: "spot", cx: x(at), cy: y(value), r });

    const parts = [0, top / 2, top].flatMap((value) => [
      svg("path", { class: "grid", d: `M${MARGIN.left} ${Math.round(y(value)) + 0.5}H${right}` }),
      svg("text", { x: MARGIN.left - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
    ]);
    parts.push(svg("text", { x: MARGIN.left, y: height - 9 }, `${span((to - from) * 1000)} ago`));
    parts.push(svg("text", { x: right, y: height - 9, "text-anchor": "end" }, "now"));
    parts.push(...runs(behind).map((run) => svg("path", { class: "line behind", d: path(run) })));
    for (const run of runs(points)) {
      parts.push(svg("path", { class: "area", d: `${path(run)}V${floor}H${x(run[0][0])}Z` }));
      parts.push(run.length > 1 ? svg("path", { class: "line", d: path(run) }) : spot(run[0], 2.5));
    }

    let [value, unit] = series.now;
    const pointer = this.#pointer;
    if (pointer !== null && points.length > 0) {
      const nearest = points.reduce((a, b) =>
        Math.abs(x(b[0]) - pointer) < Math.abs(x(a[0]) - pointer) ? b : a,
      );
      parts.push(
        svg("path", { class: "cursor", d: `M${x(nearest[0])} ${MARGIN.top}V${floor}` }),
        spot(nearest, 3.5),
      );
      [value, unit] = [format(nearest[1]), `${series.unit} at ${clock(nearest[0] * 1000)}`];
    }
    this.#canvas.setAttribute("aria-label", `${title} over the last ${span((to - from) * 1000)}`);
    show(this.#head, html("h2", "", title), html("span", "dim", series.note ?? ""));
    show(this.#reading, html("b", "", value), unit);
    show(this.#canvas, ...parts);
  }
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

export class Plots {
  #plots = [new Plot(), new Plot(), new Plot()];
  element = html("div", "plots", ...this.#plots.map((plot) => plot.element));

  /** @param {Overview} overview */
  update({ name, nowMs, uptimeMs, seconds, lags, lag, held, rate }) {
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
    all.forEach((series, index) => this.#plots[index].draw(series, from, now));
  }
}
