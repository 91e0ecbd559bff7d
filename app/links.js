// The address is the app's state, and this file alone writes it. Streamlit then reruns, as it does for Back.
// A visitor can be quicker than the server, so every click counts from the newest address, not from the picture.

const CARRIED = ["model", "layer", "text", "long", "token", "at", "head", "rank", "ask"]; // from page to page
const BASE = new URL(".", import.meta.url).pathname; // "/", unless the app is served under a prefix
const pageOf = (url) => url.pathname.slice(BASE.length).replace(/^tokens$/, "");
// When a name on the left changes, those on the right have lost their meaning, and are dropped.
const DEPENDENTS = {
  model: ["layer", "token", "head", "slot", "slots", "region", "frame", "other_token", "rows", "rank", "step", "conflict", "example", "unedited"],
  layer: ["head", "slot", "slots", "region", "rows"],
  text: ["long", "token", "at", "head", "slot", "slots", "word", "other_token", "example", "unedited"],
  long: ["text", "token", "at", "head", "slot", "slots", "word", "other_token", "example", "unedited"],
  token: ["at", "other_token"],
  at: ["token", "other_token"],
  other: ["other_token"],
  word: ["slot"],
  find: ["rows"],
  ask: ["answer", "conflict", "example", "unedited"],
  prompt: ["conflict"],
  answer: ["conflict"],
};

const roots = new Set(); // every part of the page; each has the `data` that it was last drawn from
let latest = new URL(location.href); // not `location`, which Streamlit sets back for a moment when it lags by a page
addEventListener("popstate", () => (latest = new URL(location.href)));

function everywhere(selector) {
  for (const root of roots) if (!root.isConnected) roots.delete(root);
  return [...roots].flatMap((root) => [...root.querySelectorAll(selector)]);
}

function addressOf({ page, afresh, ...chosen }, model) {
  const url = new URL(latest);
  const names = url.searchParams;
  if (!names.has("model")) names.set("model", model);
  for (const { data } of roots) for (const name of data.rejected ?? []) if (names.get(name) === data.address[name]) names.delete(name);
  const leaving = page !== undefined && pageOf(url) !== page;
  if (leaving) url.pathname = BASE + page;
  for (const name of [...names.keys()]) if (afresh ? name !== "model" : leaving && !CARRIED.includes(name)) names.delete(name);
  const values = Object.entries(chosen).map(([name, value]) => [name, valueOf(name, value)]);
  for (const [name, value] of values) {
    if (value !== null && String(value) !== names.get(name)) DEPENDENTS[name]?.forEach((dependent) => names.delete(dependent));
  }
  // A new question becomes the text of the other pages (visit.py), unless the visitor has a text of their own.
  // EXAMPLE_TEXTS comes from script.py.
  const ownText = names.has("long") || !["", ...EXAMPLE_TEXTS].includes(names.get("text") ?? "");
  if ("ask" in chosen && chosen.ask !== names.get("ask") && !ownText) ["text", "token", "at", "head"].forEach((name) => names.delete(name));
  for (const [name, value] of values) value === null ? names.delete(name) : names.set(name, value);
  return url;
}

// Besides a step (picture.js), a choice may be {toggle}: add a number to the list in a box, or take it out.
function valueOf(name, value) {
  if (value?.toggle === undefined) return resolved(value, latest.searchParams.get(name));
  const listed = everywhere(`[data-linked][name="${name}"]`)[0]?.value.match(/[^\s,#]+/g) ?? [];
  const item = String(value.toggle);
  return (listed.includes(item) ? listed.filter((other) => other !== item) : [...listed, item]).join(", ");
}

function go(chosen, data, replace = false) {
  if (chosen.text?.length > data.link_characters) chosen = { ...chosen, text: null, long: keepText(chosen.text) };
  const url = addressOf(chosen, data.model);
  for (const box of everywhere("[data-linked]")) if (box.name in chosen && url.searchParams.has(box.name)) box.value = url.searchParams.get(box.name);
  if (url.href === latest.href) return;
  history[replace ? "replaceState" : "pushState"]({}, "", url);
  dispatchEvent(new PopStateEvent("popstate"));
}

// Put what has been typed into the address. False if something is too long, which then stays in its box.
function sendTyping() {
  const boxes = everywhere("[data-linked]").filter((box) => box.typedIn);
  const tooLong = boxes.find((box) => [...box.value].length > box.dataset.most);
  if (tooLong) {
    const [length, most] = [[...tooLong.value].length, Number(tooLong.dataset.most)].map((n) => n.toLocaleString("en"));
    tell(`That text has ${length} characters, and the limit is ${most}. Shorten it.`);
    return false;
  }
  boxes.forEach((box) => (box.typedIn = false));
  if (boxes.length) go(Object.fromEntries(boxes.map((box) => [box.name, box.value])), boxes[0].closest(".pkm").data);
  return true;
}

// The picture that was clicked may be of an earlier model, text or page. Keep what the click still means.
function stillMeant(chosen, data, element) {
  const now = { model: data.model, ...Object.fromEntries(latest.searchParams) };
  const changed = (name) => now[name] !== (name === "model" ? (data.address.model ?? data.model) : data.address[name]);
  if (chosen.afresh) return { model: data.model, ...chosen };
  if ("text" in chosen) return changed("model") ? { ...chosen, slot: null } : chosen;
  const lost = ["model", "layer", "text", "long"].filter(changed).flatMap((name) => DEPENDENTS[name]);
  const onOtherPage = chosen.page === undefined && pageOf(latest) !== data.page;
  const meant = Object.fromEntries(
    Object.entries(chosen).filter(([name]) => !lost.includes(name) && (!onOtherPage || CARRIED.includes(name))),
  );
  // Another model cuts the text into other tokens, so there a token is named by its place among the characters.
  if ("token" in chosen && changed("model") && !lost.includes("at") && hasText() && element) meant.at = element.dataset.at;
  return meant;
}

const hasText = () => latest.searchParams.has("text") || latest.searchParams.has("long"); // else each model has its own

function choose(root, chosen, { replace, element }) {
  tell();
  sendTyping();
  const page = pageOf(latest);
  const meant = stillMeant(chosen, root.data, element);
  const at = everywhere('.strip[data-name="token"] .chosen')[0]?.dataset.at ?? [...roots].find(({ data }) => data.at != null)?.data.at;
  if (meant.model && !meant.afresh && latest.searchParams.has("token") && hasText() && at !== undefined) meant.at = at;
  go(meant, root.data, replace);
  if (chosen.slots?.toggle !== undefined) {
    element.classList.toggle("chosen");
    root.html = null;
  }
  if (pageOf(latest) !== page) {
    document.querySelector('[data-testid="stMain"]')?.scrollTo(0, 0);
    everywhere(".top nav:first-of-type a").find((anchor) => anchor.pathname === latest.pathname)?.focus({ preventScroll: true });
  } else if ("slot" in chosen || "ask" in chosen) {
    everywhere(".slot-title, .answers")[0]?.scrollIntoView({ block: "nearest" }); // on a phone they are further down
  }
}

async function submit(root, form, button) {
  if (button?.ariaDisabled === "true") return;
  tell();
  if (!sendTyping()) return;
  if (!button?.dataset.request) {
    // What the boxes show counts, even if it was not typed just now, so drop whatever was chosen in its place since.
    const boxes = [...form.querySelectorAll("[data-linked]")].map((box) => [box.name, box.value]);
    if (button?.dataset.drops) go({ ...Object.fromEntries(boxes), [button.dataset.drops]: null }, root.data);
    return;
  }
  const { then, repeatable, ...own } = JSON.parse(button.dataset.request);
  const request = { ...own, ...Object.fromEntries(latest.searchParams), action: own.action, model: root.data.model };
  for (const box of form.querySelectorAll("[name]:not([type=file])")) request[box.name] = box.value;
  const file = form.querySelector("[type=file]")?.files[0];
  if (file?.size > mailbox.megabytes * 1e6) return tell(`${file.name} is larger than the limit of ${mailbox.megabytes} MB.`);
  const wish = JSON.stringify([request, file?.name]);
  if (button.busy === wish && !repeatable) return; // the very same is already under way
  const asked = latest.searchParams;
  markBusy(button, wish);
  try {
    if (file) request.file = { name: file.name, content: base64(new Uint8Array(await file.arrayBuffer())) };
    const replying = post(request);
    // After the request, so that the server does not first draw the page without it.
    if (then || asked.has("unedited")) go({ ...then, unedited: null }, root.data);
    const reply = await replying;
    const retyped = everywhere('[name="text"]')[0]?.typedIn || ["text", "long"].some((name) => asked.get(name) !== latest.searchParams.get(name));
    if (reply.go && !retyped) go(reply.go, root.data);
    if (then && !reply.keep) takeBack(then, request, root.data);
    if (reply.message) tell(reply.message);
    else fold(form.closest("details"));
  } catch {
    tell(`${file?.name} could not be read. If it has changed, choose it again.`);
  }
  if (button.busy === wish) markBusy(button, null);
}

// A button empties its boxes at once. If it then made no edit, fill them again, unless they have been used since.
function takeBack(emptied, request, data) {
  const unused = everywhere("[data-linked]").filter((box) => box.value === emptied[box.name]);
  go(Object.fromEntries(unused.map((box) => [box.name, request[box.name]])), data, true);
}

function fold(panel) {
  if (panel?.matches(":focus-within")) panel.querySelector("summary").focus();
  panel?.removeAttribute("open");
}

function markBusy(button, wish) {
  button.busy = wish;
  button.classList.toggle("busy", Boolean(wish));
}

function listen(root) {
  roots.add(root);
  root.onsubmit = (event) => {
    event.preventDefault();
    submit(root, event.target, event.submitter);
  };
  root.oninput = ({ target }) => {
    if (target.type === "range") go({ [target.name]: target.value }, root.data, true);
    else target.typedIn = true;
  };
  root.onchange = ({ target }) => target.matches("[data-at-once]") && submit(root, target.form, target.form.querySelector("button"));
  root.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form?.querySelector("button").click();
    if (event.key === "Escape") fold(event.target.closest("details"));
  };
  root.onclick = (event) => {
    const request = event.target.dataset?.request;
    if (event.detail > 1 && request && !JSON.parse(request).repeatable) event.preventDefault(); // a double click is one press
    if (event.target.type === "file") event.target.value = ""; // so that choosing the same file again counts
  };
}

const inControl = (event) => event.composedPath().some((node) => node.matches?.("label, button, summary, [role=slider]"));
document.addEventListener("click", (event) => inControl(event) || sendTyping());
// Arrow keys move along the main strip without a click on it first.
document.addEventListener("keydown", (event) => {
  const strip = everywhere('.strip[data-name="token"]')[0];
  if (strip && !inControl(event)) moveAlong(strip.closest(".pkm"), strip, event);
});

// While the connection is down, Streamlit drops every click. When it is back, send the newest address and requests.
const connection = document.querySelector("[data-test-connection-state]");
new MutationObserver(() => {
  if (connection.dataset.testConnectionState !== "CONNECTED") return;
  history.replaceState({}, "", latest);
  dispatchEvent(new PopStateEvent("popstate"));
  if (mailbox.outbox.length) mailbox.send(mailbox.outbox);
}).observe(connection, { attributeFilter: ["data-test-connection-state"] });

const sheet = new CSSStyleSheet();
sheet.replaceSync(STYLES); // script.py puts them before this file

export default function ({ parentElement, data: [data], setStateValue }) {
  if (!parentElement.adoptedStyleSheets.includes(sheet)) parentElement.adoptedStyleSheets = [sheet];
  const root = show(parentElement, data.html, (chosen, how) => choose(root, chosen, how));
  root.data = data;
  listen(root);
  if (data.replies) {
    Object.assign(mailbox, { root, megabytes: data.megabytes, send: (outbox) => setStateValue("outbox", outbox) });
    return receive(data, (reply) => {
      if (reply.go) go(reply.go, data);
      tell(reply.message);
    });
  }
  // An answer to an earlier address must not write over a box.
  const [drawn, now] = [data.address, Object.fromEntries(latest.searchParams)];
  const upToDate = Object.keys({ ...drawn, ...now }).every((name) => drawn[name] === now[name]);
  for (const box of root.querySelectorAll("[data-linked]")) {
    if (upToDate && !box.typedIn && box.value !== box.defaultValue) box.value = box.defaultValue;
  }
  root.querySelectorAll("button").forEach((button) => markBusy(button, button.busy));
  // Real addresses, so that links can be copied, opened in a new tab and reached by keyboard.
  const address = (anchor) => anchor?.setAttribute("href", addressOf(JSON.parse(anchor.dataset.choose), data.model));
  root.querySelectorAll("a[data-choose]").forEach(address);
  root.onpointerover = (event) => address(event.target.closest("a[data-choose]"));
}
