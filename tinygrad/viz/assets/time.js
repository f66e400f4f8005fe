// Where did the time go? Totals, the table of kernels, the timeline, the roofline and memory.

function card(title, tools, ...content) {
  return html("section", { class: "card" }, html("div", { class: "bar" }, html("h2", {}, title), tools), content);
}

function totals() {
  const eventsOf = (kind) => trace.events.filter((event) => event[0] === kind);
  const compiles = eventsOf("compile");
  const compilingWithin = ([, , start, duration]) =>
    sum(compiles.filter((compile) => start <= compile[2] && compile[2] < start + duration).map((compile) => compile[3]));
  const tile = (title, value, remark) => html("div", { class: "tile" }, quiet(title), html("b", {}, value), quiet(remark));
  const spent = (title, kind, noun) => {
    const durations = eventsOf(kind).map((event) => event[3] - (kind === "trace" ? compilingWithin(event) : 0));
    const bound = trace.gap ? "≥ " : "";
    return tile(title, bound + formatSeconds(sum(durations)), bound + counted(durations.length, ...noun));
  };
  const calls = sum(trace.kernels.map((kernel) => kernel.calls));
  const { peak } = trace.memory;
  return html("div", { class: "tiles" },
    tile("Recorded", formatSeconds(trace.seconds), `on ${trace.devices.map((device) => device.name).join(", ") || "no device"}`),
    tile("In kernels", formatSeconds(trace.kernelSeconds), counted(calls, "call")),
    spent("Tracing", "trace", ["trace"]),
    spent("Compiling", "compile", ["compile or load", "compiles or loads"]),
    spent("JIT replays", "replay", ["replay"]),
    spent("Copying", "copy", ["copy", "copies"]),
    tile("Peak memory", formatBytes(peak?.bytes ?? 0), `at ${formatSeconds(peak?.time ?? 0)}`));
}

const MAX_REASONS = 5;

// The traces and compiles that came again, in sentences, the costliest first.
function repeats() {
  const groups = new Map();
  for (const [kind, , , duration, label] of trace.events) {
    const [, what, reason] = (["trace", "compile"].includes(kind) && label.match(/^(.*?), since (.*)$/s)) || [];
    if (!reason) continue;
    const title = kind === "trace" ? `${what} was traced again` : "A graph was compiled again";
    if (!groups.has(title)) groups.set(title, { title, reason, durations: [] });
    groups.get(title).durations.push(duration);
  }
  return [...groups.values()].sort((a, b) => sum(b.durations) - sum(a.durations)).slice(0, MAX_REASONS)
    .map(({ title, reason, durations }) =>
      `${title} ${counted(durations.length, "time")}, for ${formatSeconds(sum(durations))}. The first time, ${reason}`);
}

function notes() {
  const repeated = repeats();
  const note = (id, title, texts) =>
    html("div", { id, class: "card note" }, texts.map((text) => html("p", {}, html("b", {}, title), isolated(text))));
  return [
    trace.ended !== "normally" && note("ended", "The run ended early: ", [trace.ended]),
    repeated.length > 0 && note("repeats", "Done again: ", repeated),
    trace.dropped.length > 0 && note("dropped", "Left out: ", trace.dropped),
  ];
}

function liveAtPeak() {
  const { peak } = trace.memory;
  if (!peak?.live.length) return null;
  const groups = new Map();
  for (const item of peak.live) {
    const key = JSON.stringify([item.device, item.label, item.line]);
    const { bytes, count } = groups.get(key) ?? { bytes: 0, count: 0 };
    groups.set(key, { ...item, bytes: bytes + item.bytes, count: count + 1 });
  }
  const live = [...groups.values()].sort((a, b) => b.bytes - a.bytes);
  const rows = live.map((item) => html("tr", {},
    figure(formatBytes(item.bytes), meter(item.bytes / (live[0].bytes || 1), item.device)),
    html("td", {}, trace.devices[item.device].name),
    html("td", {}, item.count > 1 && quiet(`${item.count} × `), isolated(item.label)),
    html("td", {}, item.line !== null && originLine(item.line))));
  const table = plainTable("live", ["Size#", "Device", "What", "From"], rows);
  const remark = "Programs share one arena for their temporaries. It is shown as it was when fullest.";
  return card("Live at the peak", quiet(`${formatBytes(peak.bytes)}. ${remark}`), html("div", { class: "scroll" }, table));
}

class TimeView {
  constructor() {
    const hasKernels = trace.kernels.length > 0;
    this.table = hasKernels ? new KernelTable() : null;
    this.timeline = trace.events.length ? new Timeline() : null;
    const plots = [hasKernels && roofline(), trace.memory.samples.length > 0 && memoryPlot()].filter(Boolean);
    if (plots.length === 2) for (const each of plots) each.classList.add("half");
    const devices = facts(trace.devices.map((device) => [device.name, device.description]));
    this.element = html("div", { class: "sheet" }, notes(), totals(),
      this.table?.element ?? html("div", { class: "card" }, empty(whyNoKernels())),
      this.timeline?.element ?? null, plots, liveAtPeak(), devices);
    const move = (step) => () => amend({ kernel: neighbour(this.table.order, this.table.chosen, step) });
    const open = () => {
      const kernel = neighbour(this.table.order, this.table.chosen, 0);
      if (kernel !== undefined) go({ view: "kernel", kernel });
    };
    this.surface = this.timeline?.surface;
    this.keys = { ...this.timeline?.keys, ...(hasKernels && { j: move(1), k: move(-1), Enter: open }) };
  }

  show(fields) {
    this.table?.show(fields);
    this.timeline?.show(fields);
    for (const dot of this.element.querySelectorAll("[data-kernel]")) {
      if (dot.dataset.kernel === fields.kernel) dot.setAttribute("aria-current", "true");
      else dot.removeAttribute("aria-current");
    }
  }
}
