// The overview's tables.

/** @import { Input, Job, Overview, Replica, Standby } from "./api.js" */
/** @import { View } from "./view.js" */

import { counted, latency, moment, size, span, whole } from "./format.js";
import { alarming, badge, card, link, table, tally } from "./parts.js";
import { html } from "./view.js";

/** An owner shows that it lives every 2 s. */
const QUIET_OWNER_MS = 4000;

/** @type {Record<string, string>} */
const SOURCE_TONES = { following: "good", failing: "bad" };

/** @param {Input} input */
function watermark({ watermarkMs, isFinished }) {
  if (isFinished) return "finished";
  return watermarkMs === null ? html`<span class="dim">none</span>` : moment(watermarkMs);
}

/** @param {Job} job */
export function inputs({ inputs: all, inputCount }) {
  /** @type {[string, string?][]} */
  const columns = [["Partition"], ["Offset", "number"], ["Lag", "number"], ["Held back", "number"]];
  if (all.some((input) => input.watermarkMs !== null || input.isFinished)) {
    columns.push(["Watermark, UTC", "number"]);
  }
  const rows = table(
    columns,
    all.map((it) => [
      `${it.topic}/${it.partition}`,
      link(`${it.topic} / ${it.partition}`, "topics", it.topic, it.partition),
      whole(it.offset),
      whole(it.lag),
      alarming(it.held),
      watermark(it),
    ]),
  );
  const note =
    all.length < inputCount && `the ${all.length} furthest behind, of ${whole(inputCount)}`;
  return all.length > 0 && card("Input", note, rows);
}

/** @param {Job} job */
export function stores({ stores: all }) {
  const rows = table(
    [["Store"], ["Entries", "number"], ["Size", "number"], ["Cache hits", "number"]],
    all.map(({ name, kind, isQueryable, entries, bytes, lookUps, misses }) => [
      name,
      html`<span title=${kind}>${isQueryable ? link(name, "state", name) : name}</span>`,
      whole(entries),
      size(bytes),
      lookUps ? `${Math.floor(1000 * (1 - misses / lookUps)) / 10}%` : "–",
    ]),
  );
  return all.length > 0 && card("State", "in memory", rows);
}

/** @param {Job} job */
export function sources({ sources: all }) {
  const rows = table(
    [["Slot"], ["State"], ["WAL kept", "number"], ["WAL unread", "number"], ["Failures", "number"]],
    all.map(({ slot, state, uncommitted, retainedBytes, lagBytes, failures }) => [
      slot,
      slot,
      [
        badge(SOURCE_TONES[state] ?? "busy", state),
        state === "copying" && ` ${counted(uncommitted ?? 0, "record")}`,
      ],
      size(retainedBytes),
      size(lagBytes),
      alarming(failures),
    ]),
  );
  return all.length > 0 && card("PostgreSQL sources", "replication slots", rows);
}

/** @param {Job} job */
export function sinks({ sinks: all }) {
  const rows = table(
    [["Sink"], ["Topic"], ["Lag", "number"], ["Failures", "number"]],
    all.map(({ name, topic, lag, failures }) => [
      name,
      name,
      link(topic, "topics", topic),
      tally(lag),
      alarming(failures),
    ]),
  );
  return all.length > 0 && card("Sinks", null, rows);
}

/** @param {Overview} overview */
export function transactions({ transactions: all }) {
  const rows = table(
    [["Transaction"], ["Partitions"], ["Age", "number"], ["Aborts in", "number"]],
    all.map(({ id, partitions, ageMs, timeoutMs }) => [
      id,
      id,
      partitions.join(", "),
      span(ageMs),
      span(timeoutMs - ageMs),
    ]),
  );
  return all.length > 0 && card("Open transactions", "older than a second", rows);
}

/** @param {[name: string, value: View][]} all */
const properties = (all) =>
  html`<dl class="properties">${all.map(([name, it]) => html`<dt>${name}</dt><dd>${it}</dd>`)}</dl>`;

/** @param {Replica} replica */
function replicaState({ isTakenOver, isFailing, isRestorable, lagMs, allowedLagMs }) {
  if (isTakenOver) return badge("bad", "taken over by another process");
  if (isFailing) return badge("bad", "out of reach");
  if (!isRestorable) return badge("warn", "first copy under way");
  return lagMs > Math.max(allowedLagMs, 1000)
    ? badge("warn", "behind")
    : badge("good", "up to date");
}

/** @param {Replica} it */
export function replica(it) {
  const loss = it.allowedLagMs ? `up to ${latency(it.allowedLagMs)} of commits` : "nothing";
  const rows = properties([
    ["State", replicaState(it)],
    ["Location", html`<code>${it.url}</code>`],
    ["Lag", latency(it.lagMs)],
    ["A failover loses", it.isRestorable ? loss : "everything, until the first copy is complete"],
    ["Uploaded", `${size(it.writtenBytes)} in ${counted(it.writes, "request")}`],
    ["Failed requests", alarming(it.failures)],
  ]);
  return card("Replica", "this process owns it", rows);
}

/** @param {Standby} standby */
function standbyState({ isCutOff, canRun, silenceMs }) {
  if (isCutOff) return badge("bad", "cannot reach the replica");
  if (!canRun) return badge("bad", "could not run the job");
  return silenceMs === null ? badge("busy", "catching up") : badge("good", "ready to take over");
}

/** @param {Standby} standby */
function owner({ isCutOff, silenceMs }) {
  if (isCutOff || silenceMs === null) return "not known";
  return silenceMs < QUIET_OWNER_MS ? "alive" : badge("warn", `silent for ${span(silenceMs)}`);
}

/** @param {Standby} it */
export function standby(it) {
  const rows = properties([
    ["State", standbyState(it)],
    ["Replica", html`<code>${it.url}</code>`],
    ["Its owner", owner(it)],
  ]);
  return card("Standby", "takes over when the replica's owner has gone", rows);
}
