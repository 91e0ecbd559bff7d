// What makes pictures clickable. `choose(chosen, {replace, element})` belongs to the host: the app, or a notebook widget.

function show(host, html, choose) {
  let root = host.querySelector(".pkm");
  if (!root) {
    root = host.appendChild(Object.assign(document.createElement("div"), { className: "pkm live" }));
    root.addEventListener("click", (event) => click(root, event));
    root.addEventListener("keydown", (event) => key(root, event));
    root.addEventListener("mousemove", (event) => hover(root, event));
    root.addEventListener("mouseleave", () => root.querySelector(".tip")?.remove());
  }
  root.choose = choose;
  if (root.html !== html) {
    root.html = html;
    const drawn = Object.assign(document.createElement("template"), { innerHTML: html });
    const focused = root.getRootNode().activeElement;
    const hadFocus = root.contains(focused);
    patch(root, drawn.content);
    root.querySelectorAll(".strip").forEach(reveal);
    if (hadFocus && !focused.isConnected) {
      root.tabIndex = -1; // so that Tab goes on from here, and not from the top of the page
      root.focus({ preventScroll: true });
    }
  }
  return root;
}

// Give `old` the children of `fresh`, keeping the elements that are there. Replacing them would lose the focus, what
// is being typed, and a click whose button is still down.
function patch(old, fresh) {
  const wanted = [...fresh.childNodes];
  wanted.forEach((node, place) => {
    const present = old.childNodes[place];
    if (!present) return old.append(node);
    if (present.nodeName !== node.nodeName || node.nodeName === "TEMPLATE") return present.replaceWith(node);
    if (node.nodeType !== Node.ELEMENT_NODE) {
      if (present.data !== node.data) present.data = node.data;
      return;
    }
    for (const name of present.getAttributeNames()) {
      if (!node.hasAttribute(name) && name !== "href" && name !== "open") present.removeAttribute(name);
    }
    for (const { name, value } of node.attributes) if (present.getAttribute(name) !== value) present.setAttribute(name, value);
    patch(present, node);
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

// A choice may be a step, {from, by, last}. It counts from the `current` value, which can be newer than the picture.
function resolved(value, current) {
  if (value?.by === undefined) return value;
  const from = /^\d+$/.test(current) && current <= value.last ? Number(current) : value.from;
  const to = from - (from % Math.abs(value.by)) + value.by;
  return to < 0 || to > value.last ? from : to;
}

// A long strip scrolls. Keep its chosen token in view.
function reveal(strip) {
  let top = strip.scrollTop;
  const token = strip.querySelector(".chosen");
  if (token) top = Math.min(Math.max(top, token.offsetTop + token.offsetHeight + 4 - strip.clientHeight), token.offsetTop - 4);
  strip.scrollTop = top;
}

function click(root, event) {
  const target = event.target;
  if (target.closest(".save")) return save(target.closest("figure"));
  if (target.closest(".play")) return play(root);
  if (target.closest("a[href]") && (event.ctrlKey || event.metaKey || event.shiftKey)) return; // a new tab
  const chooser = target.closest("[data-choose]");
  const slot = chooser ? null : slotAt(event);
  if (!chooser && !slot) return;
  event.preventDefault();
  pause(root);
  if (chooser?.matches(".token")) mark(chooser.parentElement, chooser);
  root.choose(chooser ? JSON.parse(chooser.dataset.choose) : { page: "slots", slot: slot.number }, { element: chooser });
}

function key(root, event) {
  if (event.key === "Enter" && event.target.matches("g[data-choose]")) return click(root, event);
  const strip = event.target.closest(".strip[data-name]");
  if (strip && moveAlong(root, strip, event)) event.stopPropagation();
}

function moveAlong(root, strip, event) {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!step || event.altKey || event.ctrlKey || event.metaKey) return false;
  event.preventDefault();
  const from = Number(strip.querySelector(".chosen")?.dataset.position ?? 0);
  const element = strip.querySelector(`[data-position="${from + step}"]`);
  if (element) mark(strip, element);
  root.choose({ [strip.dataset.name]: { from, by: step, last: strip.dataset.total - 1 } }, { replace: true, element });
  return true;
}

function mark(strip, token) {
  strip.closest(".pkm").html = null; // the picture is no longer as it was drawn
  strip.querySelector(".chosen")?.classList.remove("chosen");
  token?.classList.add("chosen");
}

// The slot under the pointer, on the map or on a heatmap of the grid.
function slotAt(event) {
  const sides = Number(event.target.dataset?.grid);
  if (sides) {
    const box = event.target.getBoundingClientRect();
    const cell = (offset, length) => Math.min(Math.max(Math.floor((offset / length) * sides), 0), sides - 1);
    const [row, column] = [cell(event.clientY - box.top, box.height), cell(event.clientX - box.left, box.width)];
    return { number: row * sides + column, label: `row ${row}, column ${column}` };
  }
  const svg = event.target.closest("svg");
  const data = svg?.parentElement.querySelector(".points");
  if (!data) return null;
  if (data.parsed !== data.textContent) [data.parsed, data.points] = [data.textContent, JSON.parse(data.textContent)];
  const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
  let [best, least] = [null, 12];
  for (const [x, y, number, label] of data.points) {
    const distance = Math.hypot(x - at.x, y - at.y);
    if (distance < least) [best, least] = [{ number, label }, distance];
  }
  return best;
}

function hover(root, event) {
  root.querySelector(".tip")?.remove();
  const slot = event.target.closest("[data-choose]") ? null : slotAt(event);
  if (!slot) return;
  const figure = event.target.closest("figure");
  const box = figure.getBoundingClientRect();
  const tip = figure.appendChild(Object.assign(document.createElement("div"), { className: "tip" }));
  tip.textContent = `slot ${slot.number}: ${slot.label}`;
  tip.style.left = `${Math.max(0, Math.min(event.clientX - box.left + 12, box.width - tip.offsetWidth))}px`;
  tip.style.top = `${event.clientY - box.top + 16}px`;
}

function save(figure) {
  const svg = (figure.querySelector("template")?.content ?? figure).querySelector("svg");
  const file = new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" });
  const name = figure.dataset.name.toLowerCase().replace(/\W+/g, "-");
  saveFile(`${name}.svg`, file);
}

function saveFile(name, file) {
  const href = URL.createObjectURL(file);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10000);
}

// Play goes on from the frame that is shown, or starts again if that is the last.
function play(root) {
  if (root.matches(".playing")) return pause(root);
  const { frames, current } = root.querySelector(".play").dataset;
  let frame = (Number(current) + 1) % frames;
  root.scrollIntoView({ block: "nearest", behavior: "smooth" });
  const next = () => {
    if (!root.isConnected || !root.querySelector(".play")) return pause(root);
    root.choose({ frame: frame++ }, { replace: true });
    if (frame >= frames) pause(root);
  };
  root.classList.add("playing");
  root.playing = setInterval(next, 800);
  next();
}

function pause(root) {
  clearInterval(root.playing);
  root.classList.remove("playing");
}
