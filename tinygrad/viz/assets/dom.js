// Building elements. Strings become text nodes, so nothing in a trace is ever read as HTML.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "css") for (const pair of Object.entries(value)) element.style.setProperty(...pair);
    else if (value !== null && value !== false) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child !== null && child !== false) element.append(child);
  }
  return element;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);
const quiet = (...children) => html("span", { class: "quiet" }, children);
const empty = (text) => html("p", { class: "empty" }, text);
const figure = (...children) => html("td", { class: "figure" }, children);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const largest = (values) => values.reduce((most, value) => Math.max(most, value), -Infinity);
const smallest = (values) => values.reduce((least, value) => Math.min(least, value), Infinity);

// Right-to-left text in a <bdi> cannot reorder what stands around it.
const isolated = (text) => html("bdi", {}, text);

function replace(element, ...children) {
  element.replaceChildren();
  return fill(element, {}, children);
}

const facts = (pairs) =>
  html("dl", {}, pairs.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]));

// Headings that end in "#" stand over figures.
function plainTable(id, headings, rows) {
  const heading = (text) => html("th", { class: text.endsWith("#") && "figure" }, text.replace("#", ""));
  return html("table", { id }, html("thead", {}, html("tr", {}, headings.map(heading))), html("tbody", {}, rows));
}

// Steps of the golden angle keep neighbouring kernels far apart in colour.
const hueOf = (number) => Math.round(215 + number * 137.508) % 360;
const swatch = (number) => html("span", { class: "swatch tinted", css: { "--hue": hueOf(number) } });

function meter(share, number) {
  const css = { "--hue": hueOf(number), width: `${100 * share}%` };
  return html("span", { class: "meter" }, html("span", { class: "tinted", css }));
}

function markCurrent(container, element) {
  container.querySelector("[aria-current]")?.removeAttribute("aria-current");
  element?.setAttribute("aria-current", "true");
  if (!element) return;
  // A step to a neighbour scrolls as little as it can, and a jump puts the item among its neighbours.
  const frame = (element.closest(".list, .scroll") ?? container).getBoundingClientRect();
  const { top, bottom, height } = element.getBoundingClientRect();
  const isFar = bottom < frame.top - height || top > frame.bottom + height;
  element.scrollIntoView({ block: isFar && element.closest(".list") ? "center" : "nearest" });
}

// The item that lies `step` places from `item`, or the first if `item` is not among them.
function neighbour(items, item, step) {
  const place = items.indexOf(item);
  return items[place < 0 ? 0 : clamp(place + step, 0, items.length - 1)];
}

function searchBox(placeholder) {
  const oninput = (event) => amend({ q: event.target.value || null });
  return html("input", { type: "search", placeholder, "aria-label": placeholder, oninput });
}

function matches(text, query) {
  const lowered = text.toLowerCase();
  return query.toLowerCase().split(/\s+/).every((word) => lowered.includes(word));
}

function showTip(event, ...lines) {
  const tip = replace(byId("tip"), lines.filter(Boolean).map((line) => html("div", {}, line)));
  tip.hidden = false;
  tip.style.left = `${clamp(event.clientX + 14, 0, innerWidth - tip.offsetWidth - 8)}px`;
  const below = event.clientY + 16;
  const fits = below + tip.offsetHeight < innerHeight;
  tip.style.top = `${fits ? below : event.clientY - tip.offsetHeight - 8}px`;
}

function hideTip() {
  byId("tip").hidden = true;
}
