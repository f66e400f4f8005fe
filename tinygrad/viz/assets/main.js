// The frame: which view is open, the keys, the theme, and saving the trace.
//
// A view has an `element`, `keys`, any `surface`, and `show(fields of the address)`. It is built when first opened.

const VIEWS = new Map([
  ["time", { title: "Where did the time go?", Kind: TimeView }],
  ["graph", { title: "What was fused?", Kind: GraphView }],
  ["kernel", { title: "What did the compiler do?", Kind: KernelView }],
]);
const main = document.querySelector("main");
let current;
let showing = Promise.resolve();

// Work that reads or changes the view waits its turn, since unpacking a part takes a moment.
function inTurn(work) {
  showing = showing.then(work).catch((error) => console.error(error));
}

const panes = () => [main, ...main.querySelectorAll(".scroll, .list, #stage, #details")];

function showAddress() {
  inTurn(async () => {
    const fields = address();
    const next = VIEWS.get(fields.view) ?? VIEWS.get("time");
    next.view ??= new next.Kind();
    if (next !== current) {
      if (current) current.scrolled = panes().map((pane) => pane.scrollTop);
      replace(main, next.view.element);
      markCurrent(byId("views"), next.tab);
      hideTip();
    }
    const scrolled = next === current ? null : next.scrolled;
    current = next;
    // A tab returns to where the reader left it.
    next.tab.href = link({ ...fields, view: [...VIEWS.keys()].find((name) => VIEWS.get(name) === next) });
    await next.view.show(fields);
    if (scrolled) panes().forEach((pane, index) => (pane.scrollTop = scrolled[index] ?? 0));
  });
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  current?.view.surface?.redraw();
}

function storedTheme() {
  try {
    return localStorage.getItem("kernel-viewer-theme");
  } catch {
    return null; // some browsers give a local file no storage
  }
}

function switchTheme() {
  const theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  setTheme(theme);
  try {
    localStorage.setItem("kernel-viewer-theme", theme);
  } catch {
    // The choice then lasts until the page is closed.
  }
}

async function saveTrace() {
  const text = JSON.stringify(await chromeTrace());
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  html("a", { href, download: "trace.json" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

const PAGE_KEYS = {
  ...Object.fromEntries([...VIEWS.values()].map((entry, index) => [index + 1, () => entry.tab.click()])),
  t: switchTheme,
  "?": () => byId("keys").showModal(),
  "/": () => main.querySelector("input")?.focus(),
};

const SCROLL_KEYS = ["PageDown", "PageUp", "ArrowDown", "ArrowUp", "Home", "End"];

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || byId("keys").open) return;
  if (target.matches("input, select")) {
    if (key !== "Escape" && key !== "Enter") return;
    if (target.matches("input")) event.preventDefault(); // Escape would clear it
    return target.blur();
  }
  // The browser scrolls what has the focus, and the page as a whole has nothing to scroll.
  if (SCROLL_KEYS.includes(key) && (target === document.body || target.closest("nav"))) {
    (byId("stage") ?? main).focus({ preventScroll: true });
  }
  if (key === "Enter" && target.matches("a, button")) return;
  if (PAGE_KEYS[key]) PAGE_KEYS[key]();
  else if (current?.view.keys?.[key]) {
    target.blur?.(); // so that Enter then opens what the keys chose
    inTurn(() => current.view.keys?.[key]?.());
  } else return;
  event.preventDefault();
}

async function start() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  prefersDark.onchange = () => setTheme(storedTheme() ?? (prefersDark.matches ? "dark" : "light"));
  prefersDark.onchange();
  await loadTrace();
  document.title = `${trace.title} · kernel viewer`;
  byId("title").textContent = byId("title").title = trace.title;
  [...VIEWS].forEach(([view, entry], index) => {
    entry.tab = html("a", { href: link({ view }) }, html("kbd", {}, index + 1), ` ${entry.title}`);
    byId("views").append(entry.tab);
  });
  byId("theme").onclick = switchTheme;
  byId("save").onclick = saveTrace;
  byId("help").onclick = PAGE_KEYS["?"];
  byId("keys").onclick = () => byId("keys").close();
  addEventListener("hashchange", showAddress);
  addEventListener("keydown", onKey);
  showAddress();
}

start();
