// Draws a job's steps, with how much goes through each.

/** @import { Finding, Job, Overview } from "./api.js" */

import { counted, short } from "./format.js";
import { useWidth } from "./live.js";
import { address, card, tally } from "./parts.js";
import { html, useMemo, useRef } from "./view.js";

/**
 * @typedef {object} Box
 * @property {string} shape
 * @property {string} kind What sort of thing it is, in a word or two.
 * @property {string} label
 * @property {string} subject What a finding calls it.
 * @property {string} figure
 * @property {boolean} isFlowing
 * @property {string} details
 * @property {number[]} parents Earlier boxes.
 */

const HEIGHT = 62;
const WIDTHS = { least: 104, most: 150 };
const GAPS = { along: 26, between: 14 };
const CHARACTER_WIDTH = 7.6;
const RATE_MS = 10_000;

/** @type {Record<string, string>} */
const TROUBLES = {
  open_transaction: "held back",
  idle_partition: "idle partition",
  sink: "cannot store",
  aborts: "aborts",
  step: "calls fail",
};

/** @param {Job} job @param {number[] | null} rates @returns {Box[]} */
function boxes({ steps, links, sinks }, rates) {
  const all = steps.map(({ name, label, role, topic, count }, index) => ({
    shape: topic ? "topic" : role,
    kind: { read: "input topic", write: "output topic", shuffle: "by key" }[role] ?? "step",
    label: topic ?? (role === "shuffle" ? "shuffle" : label),
    subject: topic ?? name,
    figure: rates ? `${short(rates[index])}/s` : "…",
    isFlowing: Boolean(rates?.[index]),
    details: `${name}: ${counted(count, "record")} since the start`,
    parents: links.filter(([, to]) => to === index).map(([from]) => from),
  }));
  for (const { name, topic, lag } of sinks) {
    const parents = steps.flatMap((step, index) =>
      step.topic === topic && step.role === "write" ? [index] : [],
    );
    const figure =
      lag === null ? "not connected" : lag.records ? `${tally(lag)} behind` : "caught up";
    const isFlowing = lag !== null && parents.some((parent) => all[parent].isFlowing);
    const details = `sink ${name}, of topic ${topic}`;
    all.push({
      shape: "sink",
      kind: "sink",
      label: name,
      subject: name,
      figure,
      isFlowing,
      details,
      parents,
    });
  }
  return all;
}

/**
 * Gives each box a depth after those that feed it, and a lane that is free from the first of them on.
 * @param {Box[]} all
 */
function arrange(all) {
  /** @type {{depth: number, lane: number}[]} */
  const places = [];
  const taken = new Set();
  for (const { parents } of all) {
    const depth = Math.max(-1, ...parents.map((parent) => places[parent].depth)) + 1;
    const from = parents.length ? places[parents[0]] : { depth: -1, lane: 0 };
    const depths = Array.from({ length: depth - from.depth }, (_, index) => depth - index);
    let lane = from.lane;
    while (depths.some((it) => taken.has(`${it} ${lane}`))) lane += 1;
    depths.forEach((it) => taken.add(`${it} ${lane}`));
    places.push({ depth, lane });
  }
  return places;
}

/** @param {Box} box @param {Finding[]} findings */
function troubleOf({ shape, subject }, findings) {
  /** @param {Finding} finding */
  const shapeOf = ({ kind }) =>
    ({ sink: "sink", aborts: "compute", step: "compute" })[kind] ?? "topic";
  return findings.find(
    (it) => it.kind in TROUBLES && it.subject === subject && shapeOf(it) === shape,
  );
}

/** @param {Box} box @param {Finding | undefined} trouble @param {number[]} corner @param {number} width */
function drawBox(box, trouble, [x, y], width) {
  const [letters, room] = [[...box.label], Math.floor((width - 10) / CHARACTER_WIDTH)];
  const label = letters.length > room ? `${letters.slice(0, room - 1).join("")}…` : box.label;
  const tone = trouble ? (trouble.isBlocking ? " bad" : " warn") : "";
  const middle = width / 2;
  const node = html`
    <g class="node ${box.shape}${tone}" transform="translate(${x} ${y})">
      <title>${box.details}</title>
      <rect width=${width} height=${HEIGHT} rx=${box.shape === "topic" ? 18 : 7} />
      <text class="kind" x=${middle} y="16">${trouble ? TROUBLES[trouble.kind] : box.kind}</text>
      <text class="label" x=${middle} y="34">${label}</text>
      <text class=${box.isFlowing ? "rate flowing" : "rate"} x=${middle} y="52">${box.figure}</text>
    </g>
  `;
  return box.shape === "topic" ? html`<a href=${address("topics", box.subject)}>${node}</a>` : node;
}

/**
 * Left to right if that fits in `room`, and else top to bottom.
 * @param {Box[]} all @param {Finding[]} findings @param {number} room
 */
function draw(all, findings, room) {
  const places = arrange(all);
  const depths = Math.max(0, ...places.map((it) => it.depth)) + 1;
  const lanes = Math.max(0, ...places.map((it) => it.lane)) + 1;
  const widthFor = (/** @type {number} */ count, /** @type {number} */ gap) =>
    Math.floor((room - 2 + gap) / count - gap);
  const isAcross = widthFor(depths, GAPS.along) >= WIDTHS.least;
  const fitting = isAcross ? widthFor(depths, GAPS.along) : widthFor(lanes, GAPS.between);
  const width = Math.max(WIDTHS.least, Math.min(WIDTHS.most, fitting));
  const [length, breadth] = isAcross ? [width, HEIGHT] : [HEIGHT, width];
  const [stride, pitch] = [length + GAPS.along, breadth + GAPS.between];
  /** @param {number} along @param {number} aside */
  const point = (along, aside) => (isAcross ? [along + 1, aside + 1] : [aside + 1, along + 1]);

  const links = all.flatMap((box, index) =>
    box.parents.flatMap((parent) => {
      const [from, to] = [places[parent], places[index]];
      const [start, end] = [from.depth * stride + length, to.depth * stride];
      const [first, last] = [from.lane * pitch + breadth / 2, to.lane * pitch + breadth / 2];
      // The first link turns at once, into the lane that was kept for it. Others turn at the end.
      const turn = parent === box.parents[0] ? start : end - GAPS.along;
      const [middle, straight] = [turn + GAPS.along / 2 - 3, turn + GAPS.along - 6];
      const curve = `C${point(middle, first)} ${point(middle, last)} ${point(straight, last)}`;
      const d = `M${point(start, first)}L${point(turn, first)}${curve}L${point(end - 5, last)}`;
      const tip = `M${point(end, last)}L${point(end - 6, last - 4)}L${point(end - 6, last + 4)}Z`;
      const state = box.isFlowing && all[parent].isFlowing ? " flowing" : "";
      return html`<path class="link${state}" d=${d} /><path class="tip${state}" d=${tip} />`;
    }),
  );
  const nodes = all.map((box, index) => {
    const { depth, lane } = places[index];
    return drawBox(box, troubleOf(box, findings), point(depth * stride, lane * pitch), width);
  });
  const [right, bottom] = point(depths * stride - GAPS.along + 1, lanes * pitch - GAPS.between + 1);
  return html`<svg width=${right} height=${bottom} aria-label="The job's steps">${links}${nodes}</svg>`;
}

/** @param {{overview: Overview, job: Job}} props */
export function Pipeline({ overview: { uptimeMs, findings }, job }) {
  const { ref, width } = useWidth();
  const past = useRef(/** @type {{atMs: number, counts: number[]}[]} */ ([]));
  const rates = useMemo(() => {
    const counts = job.steps.map((step) => step.count);
    // A restart sets the uptime back, and the counts with it.
    const recent = past.current.filter(({ atMs }) => atMs < uptimeMs && atMs >= uptimeMs - RATE_MS);
    const then = recent.find((it) => counts.every((now, at) => now >= it.counts[at]));
    past.current = [...recent, { atMs: uptimeMs, counts }];
    return (
      then && counts.map((now, at) => ((now - then.counts[at]) * 1000) / (uptimeMs - then.atMs))
    );
  }, [job]);
  const drawing = width > 0 && draw(boxes(job, rates ?? null), findings, width);
  const body = html`<div class="drawing" ref=${ref}>${drawing}</div>`;
  return card("Pipeline", "records into each step, committed", body);
}
