// Moves through the slides. The speaker's window is this same file with "?speaker", and the two follow each other.
const pages = [...document.querySelectorAll(".page")];
const modes = document.body.classList;
const speaking = location.search === "?speaker";
const address = location.href.split(/[?#]/)[0]; // in full, since JupyterLab's viewer changes what relative ones mean
let partner = speaking ? window.opener : null;
let at = 0;
let step = 0;

const stepsOf = (page) => pages[page].querySelectorAll(".step");

function show(page, upTo = 0) {
  [at, step] = [page, upTo];
  pages.forEach((each, number) => each.classList.toggle("current", number === at));
  stepsOf(at).forEach((each, number) => each.classList.toggle("waiting", number > step));
  if (location.hash !== `#${at + 1}`) location.replace(`${address}${location.search}#${at + 1}`);
}

function tellPartner() {
  partner?.postMessage({ at, step, black: modes.contains("black") }, "*"); // a file has no origin to name
}

function next() {
  if (step + 1 < stepsOf(at).length) show(at, step + 1);
  else if (at + 1 < pages.length) show(at + 1);
}

function back() {
  if (step > 0) show(at, step - 1);
  else if (at > 0) show(at - 1, stepsOf(at - 1).length - 1);
}

function followAddress() {
  const page = Math.min(Math.max(parseInt(location.hash.slice(1)) || 1, 1), pages.length) - 1;
  show(page, page === at ? step : 0);
}

function fit() {
  const width = innerWidth * (modes.contains("noted") ? 0.6 : 1);
  document.body.style.setProperty("--scale", Math.min(width / 1280, innerHeight / 720));
}

function toggleNotes() {
  modes.toggle("noted");
  fit();
}

// Where no second window can be had, as inside JupyterLab, the notes open in this one.
function openSpeakerWindow() {
  if (speaking) return;
  if (window === top) partner = window.open(`${address}?speaker#${at + 1}`, "speaker", "popup,width=1200,height=640");
  if (!partner) toggleNotes();
}

const fullScreen = () => (document.fullscreenElement ? document.exitFullscreen() : document.body.requestFullscreen());
const blacken = () => modes.toggle("black");

// Clickers send Page Up and Page Down, F5 to start, and B or a full stop to blank the screen.
const actions = {
  arrowright: next, arrowdown: next, pagedown: next, " ": next,
  arrowleft: back, arrowup: back, pageup: back,
  home: () => show(0),
  end: () => show(pages.length - 1),
  f: fullScreen, f5: fullScreen,
  b: blacken, ".": blacken,
  s: openSpeakerWindow,
  n: toggleNotes,
  "?": () => modes.toggle("helping"),
  escape: () => modes.remove("helping", "black"),
};

addEventListener("keydown", (event) => {
  const action = actions[event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
  tellPartner();
});

addEventListener("click", (event) => {
  if (event.target.closest("a, aside, button") || !getSelection().isCollapsed) return;
  (event.clientX < innerWidth / 4 ? back : next)();
  tellPartner();
});

addEventListener("message", ({ source, data }) => {
  if (source !== partner && source?.opener !== window) return;
  const stranger = source !== partner;
  partner = source;
  if (data.greeting) {
    if (!stranger) return;
    if (data.at === at) show(at, Math.max(step, data.step)); // the address holds the slide, but not the step
    return tellPartner();
  }
  modes.toggle("black", data.black);
  show(data.at, data.step);
});

addEventListener("hashchange", () => {
  if (location.hash === `#${at + 1}`) return;
  followAddress();
  tellPartner();
});
addEventListener("resize", fit);

for (const link of document.querySelectorAll(".page a[href]")) link.target = "_blank";

if (speaking) {
  modes.add("speaker", "noted");
  const clock = document.getElementById("clock");
  let started = Date.now();
  const tick = () => (clock.textContent = `${Math.floor((Date.now() - started) / 60000)} min`);
  clock.onclick = () => { started = Date.now(); tick(); };
  setInterval(tick, 1000);
  tick();
  // A reload makes the projector's window forget this one, so this one keeps introducing itself.
  setInterval(() => partner?.postMessage({ greeting: true, at, step }, "*"), 200);
}
modes.add("running");
fit();
followAddress();
