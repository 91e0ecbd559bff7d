// What makes pictures clickable. `choose(chosen, {replace})` belongs to the host: the app, or a notebook widget.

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
    const focused = root.getRootNode().activeElement;
    const strip = root.contains(focused) && focused.matches(".strip") ? focused.dataset.name : null;
    const scrolled = Object.fromEntries([...root.querySelectorAll(".strip")].map((s) => [s.dataset.name, s.scrollTop]));
    root.innerHTML = root.html = html;
    root.querySelectorAll(".strip").forEach((drawn) => reveal(drawn, scrolled[drawn.dataset.name]));
    if (strip) root.querySelector(`.strip[data-name="${strip}"]`)?.focus({ preventScroll: true });
  }
  return root;
}

// A long strip scrolls. Keep its place, and its chosen token in view.
function reveal(strip, top = 0) {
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
  clearInterval(root.playing);
  if (chooser?.matches(".token")) mark(chooser.parentElement, chooser);
  root.choose(chooser ? JSON.parse(chooser.dataset.choose) : { page: "slots", slot: slot.number }, {});
}

function key(root, event) {
  const strip = event.target.closest(".strip[data-name]");
  if (strip && moveAlong(root, strip, event)) event.stopPropagation();
}

function moveAlong(root, strip, event) {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!step || event.altKey || event.ctrlKey || event.metaKey) return false;
  event.preventDefault();
  // Keys can come faster than answers, so count from the last position asked for, if that was a moment ago.
  const recent = root.asked?.name === strip.dataset.name && event.timeStamp - root.asked.time < 1500;
  const from = recent ? root.asked.position : Number(strip.querySelector(".chosen")?.dataset.position ?? 0);
  const position = Math.min(Math.max(from + step, 0), strip.dataset.total - 1);
  mark(strip, strip.querySelector(`[data-position="${position}"]`));
  root.asked = { name: strip.dataset.name, position, time: event.timeStamp };
  root.choose({ [strip.dataset.name]: position }, { replace: true });
  return true;
}

function mark(strip, token) {
  strip.closest(".pkm").asked = null;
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
  data.points ??= JSON.parse(data.textContent);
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
  const href = URL.createObjectURL(file);
  Object.assign(document.createElement("a"), { href, download: `${name}.svg` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 10000);
}

function play(root) {
  clearInterval(root.playing);
  const frames = Number(root.querySelector(".play").dataset.frames);
  let frame = 0;
  root.scrollIntoView({ block: "nearest", behavior: "smooth" });
  const next = () => {
    if (frame >= frames || !root.isConnected || !root.querySelector(".play")) return clearInterval(root.playing);
    root.choose({ frame: frame++ }, { replace: true });
  };
  root.playing = setInterval(next, 800);
  next();
}
