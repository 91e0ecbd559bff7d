// The address is the app's state. A click writes the next address, and Streamlit reruns as it does for Back.

const CARRIED = ["model", "layer", "text", "long", "token", "head", "rank"]; // from page to page

function addressOf({ page, ...chosen }, model) {
  const url = new URL(location.href);
  if (page !== undefined && url.pathname !== `/${page}`) {
    url.pathname = `/${page}`;
    for (const name of [...url.searchParams.keys()]) if (!CARRIED.includes(name)) url.searchParams.delete(name);
  }
  if (chosen.afresh) url.search = "";
  for (const [name, value] of Object.entries({ model, ...chosen, afresh: null })) {
    if (value === null) url.searchParams.delete(name);
    else url.searchParams.set(name, value);
  }
  return url.href;
}

// A click can be what ends typing. The text then has to reach the address first, or it would be lost.
if (window.pkmTypedAt === undefined) {
  window.pkmTypedAt = null;
  document.addEventListener("input", (event) => {
    if (event.target.closest('[class*="st-key-linked-"]')) window.pkmTypedAt = location.href;
  });
}

async function typingSettled() {
  for (let waited = 0; window.pkmTypedAt === location.href && waited < 1500; waited += 30) {
    await new Promise((resume) => setTimeout(resume, 30));
  }
  window.pkmTypedAt = null;
}

export default function ({ parentElement, data }) {
  const root = show(parentElement, data.html, async (chosen, { replace }) => {
    await typingSettled();
    const [address, page] = [addressOf(chosen, data.model), location.pathname];
    if (address === location.href) return;
    history[replace ? "replaceState" : "pushState"]({}, "", address);
    dispatchEvent(new PopStateEvent("popstate"));
    if (location.pathname !== page) document.querySelector('[data-testid="stMain"]')?.scrollTo(0, 0);
    else if (page === "/slots" && "slot" in chosen) document.querySelector(".st-key-slot-detail")?.scrollIntoView({ block: "nearest" });
  });
  // Real addresses, so that links can be copied, opened in a new tab and reached by keyboard.
  const address = (anchor) => anchor?.setAttribute("href", addressOf(JSON.parse(anchor.dataset.choose), data.model));
  root.querySelectorAll("a[data-choose]").forEach(address);
  root.onpointerover = (event) => address(event.target.closest("a[data-choose]"));
  // Arrow keys move along the first strip without a click on it first.
  const strip = root.querySelector('.strip[data-name="token"]');
  if (strip && data.keys) {
    document.onkeydown = (event) => {
      if (strip.isConnected && !event.target.closest("input, textarea, [role=slider]")) moveAlong(root, strip, event);
    };
  }
}
