// Keys, decisions, and moving from case to case. The next case's images load while this one is read.
import { logOut, post, request } from "./requests.js";
import { SIDE_BY_SIDE, Viewer, fetchVolumes } from "./viewer.js";

// A case can be answered once its images have been shown this long, and no stray key has come since.
const LOOK_MS = 600, TYPING_MS = 1200;
const find = (selector) => document.querySelector(selector);
let viewer, ahead, previews, arming, mode = SIDE_BY_SIDE, busy = false, seen = false;

function notify(text, warning = false) {
  Object.assign(find("#notice"), { textContent: text, title: text, className: warning ? "warning" : "" });
}

function armAfter(ms) {
  const main = find("main");
  delete main.dataset.ready;
  clearTimeout(arming);
  if (seen) arming = setTimeout(() => (main.dataset.ready = "yes"), ms);
}

function volumesAt(url) {
  const loading = ahead?.url === url ? ahead.volumes.then((v) => (v.error ? fetchVolumes(url) : v)) : fetchVolumes(url);
  return loading.catch((error) => ({ error }));
}

async function go(url, remember = true) {
  const reply = await request(url);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html"), main = page.querySelector("main");
  const volumes = main.dataset.volumes ? await volumesAt(main.dataset.volumes) : null;
  find("main").replaceWith(main);
  document.title = page.title;
  if (remember) history.pushState(null, "", reply.url);
  show(main, volumes);
}

function show(main, volumes) {
  viewer?.close();
  [viewer, previews, seen] = [volumes?.a ? new Viewer(main.querySelector("canvas"), volumes, mode) : null, volumes, false];
  if (volumes?.hounsfield) main.querySelector("#window").hidden = false;
  if (find("#note")) find("#note").value = sessionStorage.getItem(`note ${main.dataset.case}`) ?? "";
  setMode(mode);
  clearTimeout(arming);
  if (volumes?.error) return notify(`The images could not be shown. ${volumes.error.message} Reload the page to try again.`, true);
  requestAnimationFrame(() => { // which a hidden tab does not get
    seen = true;
    armAfter(LOOK_MS);
  });
  if (main.dataset.ahead) ahead = { url: main.dataset.ahead, volumes: volumesAt(main.dataset.ahead) };
}

function setMode(chosen) {
  mode = chosen;
  for (const button of document.querySelectorAll("[data-mode]")) button.ariaPressed = Number(button.dataset.mode) === mode;
  if (viewer) Object.assign(viewer, { mode }).draw();
}

// Posts a change, and moves on. The two can fail apart, and the notice says which did.
async function save(url, body, done, then, afterwards = () => {}) {
  try {
    await post(url, body);
  } catch (error) {
    if (error.status === 409) await go(location.href, false).catch(() => {});
    const unsure = error.status ? "Not saved." : "Perhaps not saved.";
    return notify(`${unsure} ${error.message}`, true);
  }
  afterwards();
  notify(done);
  seen = false;
  armAfter(0);
  await go(then).catch((error) => notify(`${done} The next page did not load: press the right arrow. ${error.message}`, true));
}

function decide(button) {
  const { case: number, revision, next } = find("main").dataset;
  const body = { answer: button.dataset.answer, revision: Number(revision), note: find("#note").value };
  const done = `Case ${number} is saved as ${button.lastChild.textContent.trim()}.`;
  return save(`/api/cases/${number}/decisions`, body, done, next, () => sessionStorage.removeItem(`note ${number}`));
}

function undo({ dataset: { case: number, revision } }) {
  const page = `/cases/${number}?${find("main").dataset.query}`;
  return save(`/api/cases/${number}/undo`, { revision: Number(revision) }, `Your answer to case ${number} is undone.`, page);
}

async function sharpen(button) {
  if (viewer.volumes.sharp) viewer.replace(previews);
  else {
    notify("Loading the full scans…");
    const volumes = await fetchVolumes(`${find("main").dataset.volumes}?sharp=true`);
    viewer.replace(volumes);
    notify(volumes.sharp ? "" : "An original is no longer kept, so these are the previews.", !volumes.sharp);
  }
  button.ariaPressed = viewer.volumes.sharp;
}

async function act(action) {
  if (busy) return;
  busy = true;
  await action().catch((error) => notify(error.message, true));
  busy = false;
}

// A press that comes too soon decides nothing, and makes the wait start again.
function withIntent(action) {
  if (find("main").dataset.ready && !busy) act(action);
  else armAfter(TYPING_MS);
}

addEventListener("click", ({ target, detail }) => {
  const button = target.closest("button");
  if (!button || button.closest("[hidden]")) return;
  if (button.id === "logout") logOut();
  else if (button.dataset.answer || button.id === "undo") {
    if (detail < 2) withIntent(() => (button.dataset.answer ? decide(button) : undo(button)));
    button.blur(); // or the space bar would press it again
  } else if (button.id === "change") [button.hidden, find(".answers").hidden] = [true, false];
  else if (button.dataset.mode) setMode(Number(button.dataset.mode));
  else if (button.dataset.zoom) viewer?.zoomBy(Number(button.dataset.zoom));
  else if (button.id === "sharp" && viewer) act(() => sharpen(button));
  else if (button.id === "window") viewer?.nextWindow();
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || !find("#notice")) return;
  if (event.target.matches("input, select")) {
    if (event.target.id === "note" && ["Enter", "Escape"].includes(event.key)) event.target.blur();
    return;
  }
  const { next, previous } = find("main").dataset, key = event.key.toLowerCase().replace("=", "+");
  const button = find(`[data-key="${CSS.escape(key)}"]`);
  const action = {
    arrowup: viewer && (() => viewer.step(2, 1)),
    arrowdown: viewer && (() => viewer.step(2, -1)),
    arrowright: next && (() => act(() => go(next))),
    arrowleft: previous && (() => act(() => go(previous))),
    "/": find("#note, [type=search]") && (() => find("#note, [type=search]").focus()),
  }[key];
  if (action) {
    event.preventDefault();
    action();
  } else if (button) {
    if (!event.repeat) button.click();
  } else if (key.length === 1) {
    armAfter(TYPING_MS);
    if (find("#note")) notify("To write a note, press / first.", true);
  }
});

addEventListener("input", ({ target }) => {
  if (target.id === "note") sessionStorage.setItem(`note ${find("main").dataset.case}`, target.value);
});
addEventListener("change", ({ target }) => target.matches("select") && target.form.submit());
addEventListener("popstate", () => location.reload());
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
if (find("#notice")) {
  const main = find("main");
  act(async () => show(main, main.dataset.volumes ? await volumesAt(main.dataset.volumes) : null));
}
