// The browser's half of mailbox.py, and the store in which long texts and edits outlast a reload or the server.

const TEXTS_KEPT = 20;
const mailbox = { outbox: [], last: Date.now(), root: null, send: () => {}, megabytes: 0 };

// Texts and edits are in base64 throughout. Where the browser refuses IndexedDB, they last as long as the page.
const unsaved = new Map();
const database = new Promise((opened, failed) => {
  const opening = indexedDB.open("pkm-explore");
  opening.onupgradeneeded = () => opening.result.createObjectStore("kept");
  opening.onsuccess = () => opened(opening.result);
  opening.onerror = () => failed(opening.error);
}).catch(() => null);

async function inStore(use) {
  const transaction = (await database).transaction("kept", "readwrite");
  const request = use(transaction.objectStore("kept"));
  transaction.commit(); // now, since a reload would abort a transaction that was still open
  return new Promise((done, failed) => {
    transaction.oncomplete = () => done(request.result);
    transaction.onabort = () => failed(transaction.error);
  });
}

async function keep(key, content) {
  unsaved.set(key, content);
  try {
    await inStore((store) => store.put(content, key));
    if (unsaved.get(key) === content) unsaved.delete(key);
    const texts = await inStore((store) => store.getAllKeys(IDBKeyRange.bound("text:", "text;"))); // oldest first
    for (const old of texts.slice(0, -TEXTS_KEPT)) await inStore((store) => store.delete(old));
  } catch {
    tell("This browser would not store your work, so a reload will lose it. Save what you want to keep.");
  }
}

async function kept(key) {
  return unsaved.get(key) ?? (await inStore((store) => store.get(key)).catch(() => null)) ?? null;
}

const otherTabs = new BroadcastChannel("pkm-explore");
otherTabs.onmessage = (event) => post({ action: "outdated", key: event.data });

function base64(bytes) {
  const pieces = [];
  for (let start = 0; start < bytes.length; start += 8192) pieces.push(String.fromCharCode(...bytes.subarray(start, start + 8192)));
  return btoa(pieces.join(""));
}

// A text that is too long for a link. The address holds the name that this returns.
function keepText(text) {
  const [name, content] = [Date.now().toString(36) + Math.random().toString(36).slice(2, 6), base64(new TextEncoder().encode(text))];
  keep(`text:${name}`, content);
  post({ action: "supply", key: `text:${name}`, content });
  return name;
}

const awaiting = new Map(); // by the request's number, what to do with its reply

function post(request) {
  const ticket = request.ticket ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  if (request.slow) remember({ ...request, ticket });
  mailbox.outbox = [...mailbox.outbox, { ...request, ticket, number: ++mailbox.last }];
  mailbox.send(mailbox.outbox);
  return new Promise((answered) => awaiting.set(mailbox.last, answered));
}

// A slow request is stored until its reply comes. After a reload this tab posts it again, and by its ticket the server
// finds the work that is under way.
const TICKETS = "pkm-explore-tickets";
const tickets = () => JSON.parse(sessionStorage.getItem(TICKETS) ?? "[]");

function remember(request) {
  sessionStorage.setItem(TICKETS, JSON.stringify([...new Set([...tickets(), request.ticket])]));
  keep(`request:${request.ticket}`, request);
}

function tickOff(ticket) {
  sessionStorage.setItem(TICKETS, JSON.stringify(tickets().filter((other) => other !== ticket)));
  inStore((store) => store.delete(`request:${ticket}`)).catch(() => null);
}

async function resume(onReply) {
  for (const ticket of tickets()) {
    const request = await kept(`request:${ticket}`);
    request ? post(request).then(onReply) : tickOff(ticket);
  }
}

const fetching = new Set();

function receive({ replies, wanted }, onResumed) {
  mailbox.resumed ??= resume(onResumed);
  const answered = mailbox.outbox.filter((request) => request.number in replies);
  mailbox.outbox = mailbox.outbox.filter((request) => !answered.includes(request));
  for (const { number, slow, ticket } of answered) {
    const reply = replies[number];
    if (slow) tickOff(ticket);
    if (reply.keep) keep(reply.keep.key, reply.keep.content).then(() => otherTabs.postMessage(reply.keep.key));
    if (reply.download) saveFile(reply.download.name, new Blob([Uint8Array.from(atob(reply.download.content), (c) => c.charCodeAt(0))]));
    awaiting.get(number)(reply);
    awaiting.delete(number);
  }
  if (answered.length) mailbox.send(mailbox.outbox);
  if (wanted && !fetching.has(wanted)) {
    fetching.add(wanted);
    kept(wanted).then((content) => post({ action: "supply", key: wanted, content })).then(() => fetching.delete(wanted));
  }
}

// Show a message at the top of the page, until the next click. Without one, clear it.
function tell(message) {
  mailbox.root?.replaceChildren();
  if (!message) return;
  const alert = Object.assign(document.createElement("p"), { className: "alert", role: "alert", textContent: message });
  mailbox.root?.appendChild(alert).scrollIntoView({ block: "nearest" });
}
