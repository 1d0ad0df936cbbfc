// Lists a service's jobs, each with a link to its own console.

import { Refusal, askText, hasToken, useToken } from "./api.js";
import { badge, card, cause, empty, form, html, labelled, show, table } from "./dom.js";
import { whole } from "./format.js";

const POLL_MS = 1000;

/** @typedef {{name: string, phase: string, isStuck: boolean, summary: string, lag: number | null}} Listed */

const page = /** @type {HTMLElement} */ (document.getElementById("page"));

/** @param {Listed} job */
function row({ name, phase, isStuck, summary, lag }) {
  const tone = isStuck || phase === "failed" ? "bad" : phase === "running" ? "good" : "busy";
  return [
    html("a", { href: `jobs/${encodeURIComponent(name)}/` }, name),
    badge(tone, isStuck && phase !== "failed" ? "stuck" : phase),
    summary,
    lag === null ? "" : whole(lag),
  ];
}

function signIn() {
  const token = html("input", { type: "password", required: "", pattern: "\\s*[!-~]+\\s*" });
  const submit = () => {
    useToken(token.value.trim());
    void poll();
  };
  const controls = form(submit, labelled("Token", token, "wide"), html("button", "", "Open"));
  const why = hasToken() && empty("That is not the token.");
  page.replaceChildren(
    html("div", "sign-in", card("This console needs a token", null, why, controls)),
  );
  token.focus();
}

async function poll() {
  try {
    /** @type {Listed[]} */
    const jobs = JSON.parse(await askText("api/jobs"));
    /** @type {[string, string][]} */
    const columns = [
      ["Job", ""],
      ["State", ""],
      ["Status", ""],
      ["Lag", "number"],
    ];
    show(page, card("Jobs", null, table(columns, jobs.map(row))));
  } catch (error) {
    if (error instanceof Refusal && error.status === 401) return signIn();
    show(page, card("No answer", null, empty(`This page keeps trying (${cause(error)}).`)));
  }
  setTimeout(poll, POLL_MS);
}

void poll();
