// What the server answers, and how it is asked.

/**
 * @typedef {object} Overview
 * @property {string | null} name The job's id; null for a broker alone.
 * @property {string} version
 * @property {number} nowMs
 * @property {number} uptimeMs
 * @property {string} phase
 * @property {string} word How it stands, in a word or two.
 * @property {string} summary
 * @property {Finding[]} findings
 * @property {number | null} lag
 * @property {number} held
 * @property {number} rate
 * @property {Second[]} seconds
 * @property {[second: number, lag: number][]} lags
 * @property {{id: string, ageMs: number, timeoutMs: number, partitions: string[]}[]} transactions
 * @property {{used: number | null, free: number | null, cap: number | null}} disk
 * @property {Replica | null} replica
 * @property {Standby | null} standby
 * @property {Job | null} job
 */

/** @typedef {[at: number, records: number, commits: number, totalMs: number, slowestMs: number]} Second */
/** @typedef {{records: number, isExact: boolean}} Count If it is not exact, there are at most so many. */
/** @typedef {{line: string, condition: string | null}} Command */
/** @typedef {{url: string, isCutOff: boolean, silenceMs: number | null, canRun: boolean}} Standby */
/** @typedef {{name: string, word: string, summary: string, warnings: string[], lag: number | null}} ListedJob */
/** @typedef {{name: string, label: string, role: string, topic: string | null, count: number}} Step */

/**
 * @typedef {object} Finding
 * @property {string} kind
 * @property {boolean} isBlocking
 * @property {string | null} subject
 * @property {string} cause
 * @property {string} remedy
 * @property {Command | null} command
 */

/**
 * @typedef {object} Replica
 * @property {string} url
 * @property {number} lagMs
 * @property {number} allowedLagMs
 * @property {boolean} isRestorable
 * @property {boolean} isFailing
 * @property {boolean} isTakenOver
 * @property {number} writtenBytes
 * @property {number} writes
 * @property {number} failures
 */

/**
 * @typedef {object} Source
 * @property {string} slot
 * @property {string} state
 * @property {number | null} uncommitted
 * @property {number | null} retainedBytes
 * @property {number | null} lagBytes
 * @property {number} failures
 */

/**
 * @typedef {object} Instance
 * @property {string} id Empty for the shards that no instance has had.
 * @property {string | null} name Known once it has committed.
 * @property {string | null} host
 * @property {boolean} isSelf
 * @property {string} role
 * @property {number[]} shards
 * @property {number} lag
 * @property {number} held
 * @property {number} position The sum of its offsets.
 */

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
 * @property {Count | null} deadLetters
 * @property {string | null} deadLetterTopic
 * @property {Count | null} lateRecords
 * @property {string | null} lateRecordTopic
 * @property {number} lateDropped
 * @property {Source[]} sources
 * @property {Step[]} steps
 * @property {[from: number, to: number][]} links
 * @property {Input[]} inputs
 * @property {number} inputCount
 * @property {Store[]} stores
 * @property {{name: string, topic: string, lag: Count | null, failures: number}[]} sinks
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
 * @property {KeyPart[]} keyParts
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

/**
 * @template Row
 * @typedef {{matching: number, first: number, size: number, rows: Row[]}} Listing
 */

/**
 * @typedef {object} Story Why a job has set a record aside.
 * @property {{topic: string, partition: number, offset: number} | null} origin
 * @property {string} step
 * @property {string} error
 * @property {{line: number, column: number, parts: string[]} | null} excerpt
 */

/** @typedef {{shape: string, inner: KeyPart[] | null}} KeyPart */
/** @typedef {{entries: [key: Field, value: Field][], next: string | null, nowMs: number}} Entries */
/** @typedef {{topic: string, partition: number, offset: number | null, lag: Count}} Place */
/** @typedef {{name: string, state: string, members: number | null, lag: Count | null, places: Place[]}} Group */
/** @typedef {{text: string, moreBytes: number, problem?: string} | null} Field */
/** @typedef {"committed" | "aborted" | "open" | "held" | "undecided"} Fate */

/**
 * @typedef {object} LogRecord
 * @property {number} offset
 * @property {number} timestampMs
 * @property {Fate} fate
 * @property {Story | null} story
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
 * @property {number | null} newer Where the page after this one starts.
 * @property {Command | null} resend
 * @property {number | null} waitingFrom Of dead letters, the first that has not been dealt with.
 * @property {LogRecord[]} records
 */

const TOKEN = "semel-token";

export class Refusal extends Error {
  /** @param {number} status @param {string} message @param {boolean} hadToken */
  constructor(status, message, hadToken) {
    super(message);
    this.status = status;
    this.hadToken = hadToken;
  }
}

/** Keeps it until the tab is closed. @param {string} token */
export const keepToken = (token) => sessionStorage.setItem(TOKEN, token);

/** @param {string} path @param {AbortSignal} signal */
export async function ask(path, signal) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = token ? { Authorization: `Bearer ${token}` } : undefined;
  const response = await fetch(`api/${path}`, { headers, signal });
  if (response.ok) return response.json();
  // A proxy in between may answer in a form of its own.
  const body = await response.json().catch(() => ({}));
  throw new Refusal(response.status, body.error ?? `status ${response.status}`, token !== null);
}
