// The frame: which view is open, the keys, the theme, and saving the trace.
//
// A view has an `element`, `keys`, and `show(fields of the address)`. It is built when first opened.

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

function showAddress() {
  inTurn(async () => {
    const fields = address();
    const next = VIEWS.get(fields.view) ?? VIEWS.get("time");
    next.view ??= new next.Kind();
    if (next !== current) {
      if (current) current.scrolled = main.scrollTop;
      replace(main, next.view.element).scrollTop = next.scrolled ?? 0;
      markCurrent(byId("views"), next.tab);
      hideTip();
    }
    current = next;
    if (fields.view) next.tab.href = location.hash; // a tab returns to where the reader left it
    await next.view.show(fields);
  });
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  if (current) showAddress();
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

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || byId("keys").open) return;
  if (target.matches("input, select")) {
    if (key !== "Escape" && key !== "Enter") return;
    if (target.matches("input")) event.preventDefault(); // Escape would clear it
    return target.blur();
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
