// Hooks that keep a view up to date with the server, the address and its own width.

import { Refusal, ask } from "./api.js";
import { useEffect, useLayoutEffect, useRef, useState } from "./view.js";

/** The server gives up after 10 s. */
const PATIENCE_MS = 12_000;
/** The status waits 3 s for a broker at most, so a longer silence is the process's own. */
const STATUS_PATIENCE_MS = 6000;
const PAUSE_MS = { least: 1000, most: 10_000 };

/**
 * @template T
 * @typedef {object} Live
 * @property {T | null} data The last answer. Until a new path has one, it is the earlier path's.
 * @property {boolean} isFresh Whether it answers the last request for this path.
 * @property {Error | null} error Why that request failed.
 * @property {() => void} again Asks at once.
 */

/**
 * Asks for a path again and again. What is slow to answer is asked less often.
 * @template T
 * @param {string} path
 * @param {{isStatus?: boolean, isOnce?: boolean}} options A status goes on in a hidden tab, for its title.
 * @returns {Live<T>}
 */
export function useLive(path, { isStatus = false, isOnce = false } = {}) {
  /** @type {{path: string | null, data: T | null, error: Error | null}} */
  const nothing = { path: null, data: null, error: null };
  const [last, setLast] = useState(nothing);
  const [attempt, setAttempt] = useState(0);
  const again = () => setAttempt((count) => count + 1);

  useLayoutEffect(() => {
    const ended = new AbortController();
    let timer = 0;
    async function poll() {
      if (document.hidden && !isStatus && !isOnce) return;
      const began = performance.now();
      const patience = AbortSignal.timeout(isStatus ? STATUS_PATIENCE_MS : PATIENCE_MS);
      try {
        const data = await ask(path, AbortSignal.any([ended.signal, patience]));
        if (ended.signal.aborted) return;
        setLast({ path, data, error: null });
        if (isOnce) return;
      } catch (cause) {
        if (ended.signal.aborted) return;
        const silence = patience.aborted ? "it gave no answer in time" : "it cannot be reached";
        const error = cause instanceof Refusal ? cause : new Error(silence);
        setLast((last) => ({ path, data: last.path === path ? last.data : null, error }));
        if (isOnce && error instanceof Refusal) return;
      }
      const pause = isStatus ? 0 : Math.min(3 * (performance.now() - began), PAUSE_MS.most);
      timer = setTimeout(poll, Math.max(pause, PAUSE_MS.least));
    }
    const wake = () => document.hidden || isOnce || again();
    document.addEventListener("visibilitychange", wake, { signal: ended.signal });
    void poll();
    return () => {
      ended.abort();
      clearTimeout(timer);
    };
  }, [path, attempt]);

  const error = last.path === path ? last.error : null;
  return { data: last.data, isFresh: last.path === path && !error, error, again };
}

function route() {
  try {
    return location.hash.slice(2).split("/").map(decodeURIComponent);
  } catch {
    return [""];
  }
}

/** The parts of the address after `#/`. */
export function useRoute() {
  const [, setHash] = useState(location.hash);
  useLayoutEffect(() => {
    const follow = () => setHash(location.hash);
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  return route();
}

/** The inner width of the element that is given the reference. */
export function useWidth() {
  const ref = useRef(/** @type {Element | null} */ (null));
  const [width, setWidth] = useState(0);
  useEffect(() => {
    const observer = new ResizeObserver(([entry]) => setWidth(entry.contentRect.width));
    if (ref.current) observer.observe(ref.current);
    return () => observer.disconnect();
  }, []);
  return { ref, width };
}
