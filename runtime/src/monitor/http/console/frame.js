// What surrounds every page: the header, the request for a token, and the notice that nothing answers.

/** @import { Live } from "./live.js" */
/** @import { View } from "./view.js" */

import { Refusal, keepToken } from "./api.js";
import { badge, card, empty, form, typed } from "./parts.js";
import { h, html, useEffect, useRef, useState } from "./view.js";

/** @type {Record<string, string>} */
const TONES = { running: "good", behind: "warn", stuck: "bad", failed: "bad", "no answer": "bad" };

/** The colour of the word for how a job stands. @param {string} word */
export const toneOf = (word) => TONES[word] ?? "busy";

/** @param {{wasGiven: boolean, again: () => void}} props */
function SignIn({ wasGiven, again }) {
  const [token, setToken] = useState("");
  const field = useRef(/** @type {HTMLElement | null} */ (null));
  useEffect(() => field.current?.focus(), []);
  const submit = () => {
    keepToken(token.trim());
    again();
  };
  const why = wasGiven
    ? "That is not the token."
    : "It is in the file of `--http-token-file`, or in `SEMEL_HTTP_TOKEN`.";
  const controls = html`
    <label class="wide">
      Token
      <input type="password" required pattern=" *[!-~]+ *" ref=${field} onInput=${typed(setToken)} />
    </label>
    <button>Open</button>
  `;
  const body = [empty(why), form(submit, controls)];
  return html`<div class="sign-in">${card("This console needs a token", null, body)}</div>`;
}

/**
 * Old figures must not pass for present ones, so without an answer the page is dimmed.
 * @param {object} props
 * @param {Live<unknown>} props.status
 * @param {string} props.name
 * @param {string | null} props.word How it stands.
 * @param {View} [props.tabs]
 * @param {View} [props.footer]
 * @param {View} props.page
 */
export function Frame({ status: { data, error, again }, name, word, tabs, footer, page }) {
  const refusal = error instanceof Refusal && error.status === 401 ? error : null;
  const said = refusal ? null : error ? "no answer" : word;
  useEffect(() => void (document.title = said ? `${name}: ${said}` : name), [name, said]);
  const silence =
    error &&
    html`
      <section class="card verdict bad">
        <div class="lead">
          <h1>No answer</h1>
          <p class="dim">
            The process may have stopped: ${error.message}. This page keeps trying.
            ${data !== null && " What is below is out of date."}
          </p>
        </div>
      </section>
    `;
  const main = refusal
    ? h(SignIn, { wasGiven: refusal.hadToken, again })
    : html`
        <div id="notice" role="alert">${silence}</div>
        <div id="page" class=${error ? "stale" : null}>${page}</div>
      `;
  return html`
    <header>
      <div class="bar">
        <a class="brand" href="#/">
          <img src="icon.svg" alt="" width="24" height="24" /><span>${name}</span>
        </a>
        <span id="pulse">${said && badge(toneOf(said), said)}</span>
        <nav aria-label="Pages">${!refusal && tabs}</nav>
      </div>
    </header>
    <main>${main}</main>
    <footer>${!refusal && footer}</footer>
  `;
}
