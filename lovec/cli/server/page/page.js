// The page of `lovec serve`. Text from users, models and documents only ever becomes text nodes.

const $ = (selector) => document.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

const SOURCES = /\n\nSources:((?:\n- `[^`\n]+`)+)$/;
const BOLD = /(?<!\w)(\*\*)([^*\s][^*\n]*)(\*\*)/;
const BOLD_STYLES = ["", "stars", "bold", "stars"]; // Of the parts that BOLD splits a text into.
const AROUND_QUOTE = 160;

const scored = new WeakMap(); // A sentence's element -> its statement and its reply.
let history = [];
let apiKey = "";
let running = null; // The AbortController of the request under way.
let chosen = null;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.dir = "auto";
  made.append(...children);
  return made;
}

const percent = (confidence) => Math.floor(100 * confidence + 1e-9);
const threshold = () => $("#threshold").valueAsNumber;
const passagesIn = (field) => field.value.split(/^\s*---+\s*$/m).map((p) => p.trim()).filter(Boolean);

function verdict({ kind, confidence }) {
  if (kind !== "claim") return "";
  return percent(confidence) >= threshold() ? "passes" : "fails";
}

// ---- Talking to the server

async function request(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  if (apiKey) headers.Authorization = `Bearer ${apiKey}`;
  const options = { method: body ? "POST" : "GET", body: JSON.stringify(body), headers, signal };
  const response = await fetch(path, options).catch((error) => {
    throw signal?.aborted ? error : new Error("The server can't be reached.");
  });
  if (response.ok) return response;
  if (response.headers.has("WWW-Authenticate")) {
    $("#key-form").hidden = false;
    $("#key").focus();
    throw new Error(apiKey ? "That API key is wrong." : "This server needs its API key.");
  }
  throw failure(await response.json().catch(() => null), response.status);
}

function failure(body, status) {
  const said = [body?.error?.message, body?.error, body?.message].find((s) => typeof s === "string");
  return new Error(said ?? `The server failed${status ? ` with the status ${status}` : ""}.`);
}

async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const events = (rest + read.value).split("\n\n");
    rest = events.pop();
    for (const data of events.map((event) => event.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw failure(chunk);
      yield chunk;
    }
  }
  throw new Error("The connection closed before the answer ended.");
}

function showError(error) {
  $("#error").hidden = !error;
  $("#error").textContent = error ? `Error: ${error.message}` : "";
}

/** Run one request into a reply, with the Stop button in place of Send and Check meanwhile. */
async function run(reply, work) {
  const showStop = (isShown) => {
    const form = document.activeElement?.closest(".start, .stop")?.form;
    all(".start").forEach((button) => (button.hidden = isShown));
    all(".stop").forEach((button) => (button.hidden = !isShown));
    form?.querySelector(isShown ? ".stop" : ".start").focus();
  };
  const { signal } = (running = new AbortController());
  showError(null);
  showStop(true);
  $("#status").textContent = "Working.";
  try {
    await work(signal);
  } catch (error) {
    reply.note(signal.aborted ? "Stopped." : "This answer is incomplete.");
    if (!signal.aborted) showError(error);
  }
  running = null;
  showStop(false);
  reply.root.ariaBusy = "false";
  $("#status").textContent = reply.root.innerText;
}

// ---- Showing an answer

class Reply {
  /** `given` has the user's own passages, which are named by their place. */
  constructor(parent, given) {
    this.given = given;
    this.passages = [];
    this.text = "";
    this.scoredLength = 0;
    this.rest = element("span", "unscored");
    this.root = element("div", "reply", element("p", "prose", this.rest), element("p", "note tally"));
    this.rest.removeAttribute("dir");
    this.root.ariaBusy = "true";
    parent.append(this.root);
  }

  /** Add text, and the statements that score some of the text so far. */
  add(text, statements) {
    this.text += text;
    for (const statement of statements) {
      this.passages.push(...(statement.sources ?? []));
      this.scoredLength += (statement.prefix ?? "").length + statement.text.length;
      this.rest.before(statement.prefix ?? "", sentence(statement, this));
    }
    const rest = this.text.slice(this.scoredLength);
    this.rest.textContent = rest.replace(SOURCES, "");
    if (statements.length) tally(this.root);
    const sources = rest.match(SOURCES)?.[1].split("\n- ").slice(1);
    if (sources) this.note(`Sources: ${sources.map((name) => name.slice(1, -1)).join(" · ")}`);
  }

  note(text) {
    this.root.append(element("p", "note", text));
  }

  /** The whole passage of some evidence. A reply spells each passage out only once. */
  passageOf({ passage, quote }) {
    if (typeof passage === "number") return this.passages[passage];
    if (passage.text !== quote) return passage;
    const isIt = (p) => p.id === passage.id && p.text.includes(quote);
    return this.passages.find(isIt) ?? passage;
  }

  nameOf({ id, text, metadata = {} }) {
    const name = metadata.source ?? metadata.file_name ?? metadata.title ?? id;
    const place = this.given.indexOf(text) + 1;
    const parts = [name ?? `Passage ${place || ""}`, metadata.heading, metadata.page && `page ${metadata.page}`];
    return parts.filter(Boolean).join(" · ");
  }
}

/** A statement's text with its doubtful words marked, and its bold ones. Offsets count code points. */
function markedText({ text, spans }) {
  const styles = text.split(BOLD).flatMap((part, place) => [...part].map(() => BOLD_STYLES[place % 4]));
  const runs = [];
  [...text].forEach((character, at) => {
    const style = spans.some(({ start, end }) => start <= at && at < end) ? "doubtful" : styles[at];
    if (runs.at(-1)?.style === style) runs.at(-1).text += character;
    else runs.push({ style, text: character });
  });
  return runs.map(({ style, text }) => {
    const made = element(style === "doubtful" ? "mark" : "span", style, text);
    made.removeAttribute("dir");
    return made;
  });
}

function sentence(statement, reply) {
  const made = element("span", "sentence", ...markedText(statement));
  made.removeAttribute("dir"); // So that the paragraph takes its direction from this text.
  made.toggleAttribute("data-fixed", /^(```|~~~|\|)/.test(statement.text)); // Code, or a table's row.
  if (statement.kind === "claim") made.append(element("span", "badge"));
  Object.assign(made, { role: "button", tabIndex: 0, ariaExpanded: "false" });
  scored.set(made, { statement, reply });
  shade(made);
  return made;
}

function shade(made) {
  const { statement } = scored.get(made);
  const [result, value] = [verdict(statement), percent(statement.confidence)];
  made.className = `sentence ${result}`;
  if (!result) return;
  const room = (result === "passes" ? 100 - threshold() : threshold()) || 1;
  made.style.setProperty("--depth", `${35 + (65 * Math.abs(value - threshold())) / room}%`);
  made.lastChild.textContent = `${result === "passes" ? "✓" : "✗"} ${value}%`;
}

function tally(reply) {
  const [passes, fails] = [".passes", ".fails"].map((kind) => all(kind, reply).length);
  const claims = passes + fails;
  reply.querySelector(".tally").textContent = claims
    ? `${passes} of ${claims} ${claims > 1 ? "claims" : "claim"} at ${threshold()}% or more`
    : "";
}

// ---- The chosen sentence

function excerpt(text, quote) {
  const start = text.indexOf(quote);
  if (start < 0) return [element("mark", "", quote)];
  const [before, after] = [text.slice(0, start), text.slice(start + quote.length)];
  return [
    before.length > AROUND_QUOTE ? `…${before.slice(-AROUND_QUOTE).replace(/^\S*/, "")}` : before,
    element("mark", "", quote),
    after.length > AROUND_QUOTE ? `${after.slice(0, AROUND_QUOTE).replace(/\S*$/, "")}…` : after,
  ];
}

function details({ statement, reply }) {
  const { kind, text, spans, evidence, confidence } = statement;
  const title = { passes: "✓ reaches the threshold", fails: "✗ below the threshold" }[verdict(statement)];
  const heading = title
    ? [element("b", "", `${percent(confidence)}%`), title]
    : [kind === "refusal" ? "Says that it doesn't know" : "Makes no claim"];
  const parts = [element("h2", "", ...heading), element("p", "", text)];
  if (statement.truncated) parts.push(element("p", "note", "This sentence was cut off."));
  if (spans.length) {
    const words = spans.map(({ start, end }) => `“${[...text].slice(start, end).join("")}”`);
    parts.push(element("h3", "", "Doubtful words"), element("p", "", words.join(", ")));
  }
  if (evidence) {
    const passage = reply.passageOf(evidence);
    parts.push(
      element("h3", "", "Evidence"),
      element("p", "source", reply.nameOf(passage)),
      element("blockquote", "", ...excerpt(passage.text, evidence.quote)),
      element("p", "note", "These words bear most on the sentence. They may also contradict it."),
    );
  } else if (title) {
    const reason = reply.passages.length ? "No passage bears on it." : "There were no passages to check it against.";
    parts.push(element("h3", "", "Evidence"), element("p", "note", reason));
  }
  return parts;
}

function choose(made) {
  if (chosen) chosen.ariaExpanded = "false";
  chosen = made;
  $("#details").classList.toggle("open", Boolean(made));
  $("#close").hidden = !made;
  $("#chosen").replaceChildren(...(made ? details(scored.get(made)) : []));
  if (!made) return;
  made.ariaExpanded = "true";
  $("#chosen").className = verdict(scored.get(made).statement);
}

function closeDetails() {
  chosen?.focus();
  choose(null);
}

// ---- The two tabs

async function chat() {
  const [field, log] = [$("#question"), $("#messages")];
  const asked = { role: "user", content: field.value.trim() };
  if (!asked.content) return;
  const [earlier, context] = [history, passagesIn($("#chat-passages"))];
  const bubble = log.appendChild(element("p", "asked", asked.content));
  const reply = new Reply(log, context);
  field.value = "";
  log.scrollTop = log.scrollHeight;
  await run(reply, async (signal) => {
    const body = { messages: [...earlier, asked], context, stream: true, mark_below: 0 };
    for await (const chunk of chunksOf(await request("v1/chat/completions", body, signal))) {
      const { delta = {}, finish_reason: reason } = chunk.choices?.[0] ?? {};
      const follows = log.scrollHeight - log.scrollTop - log.clientHeight < 60;
      reply.add(typeof delta.content === "string" ? delta.content : "", delta.statements ?? []);
      const nearest = new Set(delta.nearest?.map((passage) => reply.nameOf(passage)));
      if (nearest.size) reply.note(`Closest passages: ${[...nearest].join("; ")}`);
      if (reason && reason !== "stop") reply.note(`The answer was cut off (${reason}).`);
      if (follows) log.scrollTop = log.scrollHeight;
    }
  });
  if (reply.text) {
    earlier.push(asked, { role: "assistant", content: reply.text });
  } else if (!$("#error").hidden && !field.value) { // Give the question back, to be sent again.
    field.value = asked.content;
    bubble.remove();
    reply.root.remove();
  }
}

async function check() {
  const context = passagesIn($("#check-passages"));
  const question = $("#check-question").value.trim() || "What can you tell me?";
  choose(null);
  $("#checked").replaceChildren();
  const reply = new Reply($("#checked"), context);
  await run(reply, async (signal) => {
    const body = { question, text: $("#check-answer").value, context };
    const answer = await (await request("v1/score", body, signal)).json();
    reply.passages = answer.sources;
    reply.add(answer.text, answer.statements);
    if (!answer.statements.length) reply.note("There is no sentence to check.");
  });
  reply.root.scrollIntoView({ block: "nearest" });
}

function openTab(wanted) {
  for (const tab of all("[role=tab]")) {
    Object.assign(tab, { ariaSelected: String(tab === wanted), tabIndex: tab === wanted ? 0 : -1 });
    $(`#${tab.getAttribute("aria-controls")}`).hidden = tab !== wanted;
  }
  wanted.focus();
  choose(null);
}

async function connect() {
  try {
    $("#model").textContent = (await (await request("v1/models")).json()).data[0].id;
    $("#key-form").hidden = true;
    showError(null);
    $("section:not([hidden]) [required]").focus();
  } catch (error) {
    showError(error);
  }
}

// ---- Events

function onSubmit(form, action) {
  $(form).addEventListener("submit", (event) => {
    event.preventDefault();
    if (!running) action();
  });
}

onSubmit("#chat-form", chat);
onSubmit("#check-form", check);
onSubmit("#key-form", () => {
  apiKey = String.fromCharCode(...new TextEncoder().encode($("#key").value.trim())); // Headers are bytes.
  connect();
});

$("#check-passages").addEventListener("input", ({ target }) => {
  $("#check-question").required = !passagesIn(target).length;
});

$("#threshold").addEventListener("input", () => {
  $("#threshold-value").textContent = $("#threshold").ariaValueText = `${threshold()}%`;
  all(".reply .sentence").forEach(shade);
  all(".reply").forEach(tally);
  choose(chosen);
});

document.addEventListener("click", ({ target }) => {
  if (target.closest(".reply .sentence")) {
    choose(target.closest(".sentence"));
    chosen.scrollIntoView({ block: "nearest" });
  } else if (target.matches("[role=tab]")) openTab(target);
  else if (target.matches(".stop")) running?.abort();
  else if (target.matches("#close")) closeDetails();
  else if (target.matches("#new-chat")) {
    running?.abort();
    history = [];
    choose(null);
    $("#messages").replaceChildren($("#welcome"));
    $("#question").focus();
  }
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.isComposing) return;
  if (key === "Escape") chosen ? closeDetails() : running?.abort();
  else if (scored.has(target) && (key === "Enter" || key === " ")) target.click();
  else if (target.matches("#question") && key === "Enter" && !event.shiftKey) target.form.requestSubmit();
  else if (target.matches("[role=tab]") && (key === "ArrowLeft" || key === "ArrowRight")) {
    openTab($("[role=tab][aria-selected=false]"));
  } else return;
  event.preventDefault();
});

connect();
