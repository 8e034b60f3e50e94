// Keys, decisions, and moving from case to case. The next case is fetched while this one is read.
import { SIDE_BY_SIDE, Viewer, fetchVolumes } from "./viewer.js";

const find = (selector) => document.querySelector(selector);
const decided = []; // this tab's decisions, latest last, for undo
let viewer, ahead, mode = SIDE_BY_SIDE, busy = false;

function notify(text, warning = false) {
  Object.assign(find("#notice"), { textContent: text, title: text, className: warning ? "warning" : "" });
}

async function post(url, body = {}) {
  const headers = { "Content-Type": "application/json", "X-CSRF-Token": find("meta[name=csrf]").content };
  const reply = await fetch(url, { method: "POST", headers, body: JSON.stringify(body) });
  if (!reply.ok) throw Object.assign(new Error((await reply.json()).detail), { status: reply.status });
  return reply.status === 204 ? null : reply.json();
}

function volumesOf(main) {
  const volumes = main.dataset.volumes ? fetchVolumes(main.dataset.volumes) : Promise.resolve(null);
  return volumes.catch((error) => ({ error }));
}

async function fetchPage(url) {
  const page = new DOMParser().parseFromString(await (await fetch(url)).text(), "text/html");
  return { title: page.title, main: page.querySelector("main") };
}

// Only the volumes are kept from looking ahead: the page is fetched again, to show the latest decisions.
async function go(url, remember = true) {
  const { title, main } = await fetchPage(url);
  if (!main.matches(".case, :has(.filters)")) return location.assign(url);
  const volumes = await (ahead && ahead.url === main.dataset.volumes ? ahead.volumes : volumesOf(main));
  find("main").replaceWith(main);
  document.title = title;
  if (remember) history.pushState(null, "", url);
  show(main, volumes);
}

function show(main, volumes) {
  viewer?.close();
  viewer = volumes?.a ? new Viewer(main.querySelector("canvas"), volumes, mode) : null;
  if (volumes?.hounsfield) main.querySelector("#window").hidden = false;
  if (volumes?.error) notify(volumes.error.message, true);
  setMode(mode);
  main.dataset.ready = "yes";
  if (main.dataset.next) {
    fetchPage(main.dataset.next).then(({ main: next }) => (ahead = { url: next.dataset.volumes, volumes: volumesOf(next) }));
  }
}

function setMode(chosen) {
  mode = chosen;
  for (const button of document.querySelectorAll("[data-mode]")) button.ariaPressed = Number(button.dataset.mode) === mode;
  if (viewer) Object.assign(viewer, { mode }).draw();
}

async function decide(button) {
  const { case: number, revision, next, queue } = find("main").dataset;
  const body = { answer: button.dataset.answer, revision: Number(revision), note: find("#note").value };
  const saved = await post(`/api/cases/${number}/decisions`, body);
  decided.push({ number, revision: saved.revision, url: location.href });
  notify(`Case ${number}: ${button.lastChild.textContent.trim()}. U undoes it.`);
  await go(next ?? queue);
}

async function undo() {
  const here = find("main").dataset;
  const { number, revision, url } = decided.pop() ?? { number: here.case, revision: Number(here.revision), url: location.href };
  await post(`/api/cases/${number}/undo`, { revision });
  notify(`Case ${number}: undone.`);
  await go(url);
}

async function sharpen() {
  notify("Loading the full scans…");
  const volumes = await fetchVolumes(`${find("main").dataset.volumes}?sharp=true`);
  viewer.replace(volumes);
  notify(volumes.sharp ? "" : "An original is no longer kept, so these are the previews.", !volumes.sharp);
}

// One action at a time, so that a held or hasty key cannot decide a case that was never shown.
async function act(action) {
  if (busy) return;
  busy = true;
  try {
    await action();
  } catch (error) {
    notify(`Not saved or shown: ${error.message}`, true);
    if (error.status === 409) {
      const note = find("#note")?.value;
      await go(location.href, false);
      if (note && find("#note")) find("#note").value = note;
    }
  } finally {
    busy = false;
  }
}

addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.dataset.answer) act(() => decide(button));
  else if (button?.dataset.mode) setMode(Number(button.dataset.mode));
  else if (button?.id === "undo") act(undo);
  else if (button?.id === "sharp") act(sharpen);
  else if (button?.id === "window") viewer?.nextWindow();
  else if (button?.id === "logout") act(() => post("/logout").then(() => location.assign("/login")));
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select")) {
    if (event.target.id === "note" && ["Enter", "Escape"].includes(event.key)) event.target.blur();
    return;
  }
  const { next, previous } = find("main").dataset, key = event.key.toLowerCase();
  const action = {
    arrowup: viewer && (() => viewer.step(2, 1)),
    arrowdown: viewer && (() => viewer.step(2, -1)),
    arrowright: next && (() => act(() => go(next))),
    arrowleft: previous && (() => act(() => go(previous))),
    "/": find("#note") && (() => find("#note").focus()),
    u: decided.length && !event.repeat && (() => act(undo)),
  }[key];
  if (action) {
    event.preventDefault();
    action();
  } else if (!event.repeat) {
    find(`[data-key="${CSS.escape(key)}"]`)?.click();
  }
});

addEventListener("change", ({ target }) => target.closest(".filters")?.submit());
addEventListener("popstate", () => location.reload());
if (find(".case")) act(async () => show(find("main"), await volumesOf(find("main"))));
