// What the server answers, and how it is asked.

/**
 * @typedef {object} Overview
 * @property {string | null} name The job's id; null for a broker alone.
 * @property {string} version
 * @property {number} nowMs
 * @property {number} uptimeMs
 * @property {string} phase
 * @property {string} summary
 * @property {Finding[]} findings
 * @property {number | null} lag
 * @property {number} held
 * @property {number} rate
 * @property {Second[]} seconds
 * @property {[second: number, lag: number][]} lags
 * @property {{id: string, ageMs: number, timeoutMs: number, partitions: string[]}[]} transactions
 * @property {{used: number | null, free: number | null, cap: number | null}} disk
 * @property {Job | null} job
 */

/** @typedef {[at: number, records: number, commits: number, totalMs: number, slowestMs: number]} Second */
/** @typedef {{kind: string, isBlocking: boolean, subject: string | null, cause: string, remedy: string}} Finding */
/** @typedef {{name: string, label: string, role: string, topic: string | null, count: number}} Step */

/**
 * @typedef {object} Job
 * @property {boolean} isRemote
 * @property {string | null} instance
 * @property {string} guarantee
 * @property {[own: number, all: number]} shards
 * @property {number | null} restored
 * @property {number} records
 * @property {number} rounds
 * @property {number} aborts
 * @property {number | null} lastCommitMs
 * @property {number | null} deadLetters
 * @property {string | null} deadLetterTopic
 * @property {Step[]} steps
 * @property {[from: number, to: number][]} links
 * @property {Input[]} inputs
 * @property {number} inputCount
 * @property {Store[]} stores
 * @property {{name: string, topic: string, lag: number | null, failures: number}[]} sinks
 */

/**
 * @typedef {object} Input
 * @property {string} topic
 * @property {number} partition
 * @property {number} offset
 * @property {number | null} lag
 * @property {number | null} held
 * @property {number | null} watermarkMs
 * @property {boolean} isFinished
 */

/**
 * @typedef {object} Store
 * @property {string} name
 * @property {string} kind
 * @property {string} keys
 * @property {boolean} isQueryable
 * @property {number} entries
 * @property {number} bytes
 * @property {number} lookUps
 * @property {number} misses
 */

/**
 * @typedef {object} Topic
 * @property {string} name
 * @property {number} partitions
 * @property {boolean} isCompacted
 * @property {number | null} offsets
 * @property {number | null} held
 * @property {number | null} bytes
 */

/** @typedef {{topic: string, partition: number, offset: number, lag: number}} Place */
/** @typedef {{name: string, state: string | null, members: number | null, places: Place[]}} Group */
/** @typedef {{text: string, moreBytes: number, problem?: string} | null} Field */
/** @typedef {"committed" | "aborted" | "open" | "held" | "undecided"} Fate */

/**
 * @typedef {object} LogRecord
 * @property {number} offset
 * @property {number} timestampMs
 * @property {Fate} fate
 * @property {Field} key
 * @property {Field} value
 * @property {[Field, Field][]} headers
 * @property {number} moreHeaders
 */

/**
 * @typedef {object} RecordPage
 * @property {number} partitions
 * @property {number} start
 * @property {number} stable
 * @property {number} end
 * @property {number | null} older Where the page before this one ends.
 * @property {number | null} waitingFrom Of dead letters, the first that has not been dealt with.
 * @property {LogRecord[]} records
 */

const TOKEN = "semel-token";
const PATIENCE_MS = 12_000;

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/** Keeps it until the tab is closed. @param {string} token */
export const useToken = (token) => sessionStorage.setItem(TOKEN, token);

/** @param {string} path @returns {Promise<string>} */
export async function askText(path) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = token ? { Authorization: `Bearer ${token}` } : undefined;
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.ok) return response.text();
  // A proxy in between may answer in a form of its own.
  const body = await response.json().catch(() => ({}));
  throw new Refusal(response.status, body.error ?? `status ${response.status}`);
}

/** @param {string} path */
const ask = async (path) => JSON.parse(await askText(`api/${path}`));

/** @returns {Promise<Overview>} */
export const askOverview = () => ask("overview");

/** @returns {Promise<Topic[]>} */
export const askTopics = () => ask("topics");

/** @returns {Promise<Group[]>} */
export const askGroups = () => ask("groups");

/** @param {string} topic @param {string} partition @param {string} before @returns {Promise<RecordPage>} */
export function askRecords(topic, partition, before) {
  return ask(`records?${new URLSearchParams({ topic, partition, ...(before && { before }) })}`);
}
