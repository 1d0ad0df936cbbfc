// Asks for the overview every second, and shows the page that the address names.

/** @import { Overview } from "./api.js" */

import { Refusal, askOverview, hasToken, useToken } from "./api.js";
import { groupsPage, statePage, topicsPage } from "./browse.js";
import { address, badge, card, cause, empty, factLine, form, html, labelled, show } from "./dom.js";
import { clock, counted, whole } from "./format.js";
import { overviewPage, standing } from "./overview.js";
import { deadLettersPage, recordsPage } from "./records.js";

const POLL_MS = 1000;

/** @typedef {{element: HTMLElement, update?: (overview: Overview) => void}} Page */

/** @param {string} id */
const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {Overview | null} */
let latest = null;
/** @type {Page | null} */
let page = null;

function route() {
  try {
    return location.hash.slice(2).split("/").map(decodeURIComponent);
  } catch {
    return [""];
  }
}

/** @param {Overview} overview @returns {Page} */
function open(overview) {
  const [tab, first, ...rest] = route();
  if (tab === "topics") return first ? recordsPage(first, ...rest) : topicsPage();
  if (tab === "groups") return groupsPage();
  if (tab === "dead-letters") return deadLettersPage(overview, first, rest[0]);
  return tab === "state" ? statePage(overview, first) : overviewPage();
}

/** @param {Overview} overview */
function drawFrame(overview) {
  const { job, version } = overview;
  const [name, [tone, word]] = [overview.name ?? "Semel broker", standing(overview)];
  document.title = `${name}: ${word}`;
  show(part("name"), name);
  show(part("pulse"), badge(tone, word));
  const tabs = [
    ["", "Overview"],
    ["topics", "Topics"],
    ["groups", "Groups"],
    ["dead-letters", "Dead letters"],
  ];
  if (overview.name) tabs.push(["state", "State"]);
  const links = tabs.map(([tab, text]) => {
    const count =
      tab === "dead-letters" && job?.deadLetters ? badge("warn", whole(job.deadLetters)) : null;
    return html(
      "a",
      { href: address(tab), "aria-current": tab === route()[0] ? "page" : null },
      text,
      count,
    );
  });
  const isInService = location.pathname.endsWith(`/jobs/${overview.name}/`);
  show(part("tabs"), ...links, isInService && html("a", { href: "../../" }, "All jobs"));
  const facts = [`Semel ${version}`];
  if (job) {
    facts.push(job.isRemote ? "on Kafka" : "on the built-in broker", job.guarantee);
    facts.push(
      job.instance
        ? `instance ${job.instance}, with ${job.shards.join(" of ")} shards`
        : counted(job.shards[1], "shard"),
    );
  }
  show(part("footer"), ...factLine([...facts, "this console only reads"]));
}

function draw() {
  if (!latest) return;
  drawFrame(latest);
  if (!page) {
    page = open(latest);
    part("page").replaceChildren(page.element);
  }
  page.update?.(latest);
}

function signIn() {
  const token = html("input", { type: "password", required: "", pattern: "\\s*[!-~]+\\s*" });
  const submit = () => {
    useToken(token.value.trim());
    void poll();
  };
  const why = hasToken()
    ? "That is not the token."
    : "It is in the file of `--http-token-file`, or in `SEMEL_HTTP_TOKEN`.";
  const controls = form(submit, labelled("Token", token, "wide"), html("button", "", "Open"));
  [latest, page] = [null, null];
  part("page").replaceChildren(
    html("div", "sign-in", card("This console needs a token", null, empty(why), controls)),
  );
  token.focus();
}

/** Old figures must not pass for present ones. @param {unknown} error */
function drawSilence(error) {
  const since = latest ? `What is below is from ${clock(latest.nowMs)}. ` : "";
  const why = `${since}The process may have stopped or be out of reach (${cause(error)}). This page keeps trying.`;
  const lead = html("div", "lead", html("h1", "", "No answer"), html("p", "dim", why));
  document.title = `${latest?.name ?? "Semel"}: no answer`;
  show(part("pulse"), badge("bad", "no answer"));
  show(part("notice"), html("section", "card verdict bad", lead));
}

async function poll() {
  let failure = null;
  try {
    const fresh = await askOverview();
    // A page that was opened while the job was starting has more to show now.
    if (fresh.phase !== latest?.phase && !page?.update) page = null;
    latest = fresh;
  } catch (error) {
    failure = error;
  }
  const needsToken = failure instanceof Refusal && failure.status === 401;
  document.body.classList.toggle("stale", failure !== null && !needsToken);
  if (!needsToken) setTimeout(poll, POLL_MS);
  if (failure && !needsToken) return drawSilence(failure);
  show(part("notice"));
  return needsToken ? signIn() : draw();
}

addEventListener("hashchange", () => {
  page = null;
  draw();
});
void poll();
