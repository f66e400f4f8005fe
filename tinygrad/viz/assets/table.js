// The table of kernels, sorted and filtered as the address says.

const COLUMNS = [
  { key: "name", title: "Kernel", isText: true },
  { key: "seconds", title: "Time" },
  { key: "share", title: "Share" },
  { key: "calls", title: "Calls" },
  { key: "each", title: "Each" },
  { key: "flopRate", title: "GFLOP/s" },
  { key: "byteRate", title: "GB/s" },
  { key: "ofLimit", title: "Of limit" },
  { key: "origin", title: "From", isText: true },
];

class KernelTable {
  constructor() {
    this.rows = trace.kernels.map((kernel) => this.row(kernel));
    this.headings = COLUMNS.map((column) =>
      html("th", { "data-key": column.key, class: !column.isText && "figure" },
        html("button", { onclick: () => this.sortBy(column) }, column.title)));
    this.body = html("tbody");
    this.count = html("span", { class: "quiet grow", id: "count" });
    this.search = searchBox("Search kernels and lines");
    const table = html("table", { id: "kernels" }, html("thead", {}, html("tr", {}, this.headings)), this.body);
    this.element = card("Kernels", [this.count, this.search], html("div", { class: "scroll" }, table));
  }

  row(kernel) {
    const device = trace.devices.length > 1 && quiet(` ${trace.devices[kernel.device].name}`);
    const remarks = [...kernel.blocks, ...kernelSizes(kernel)].join(", ");
    const rate = (perSecond) => figure(kernel.uncounted ? html("abbr", { title: `Not known, since ${kernel.uncounted}` }, "?") : formatRate(perSecond));
    const [first, ...others] = kernel.lines;
    const origin = first === undefined ? null : originLine(first);
    if (others.length) origin.firstChild.append(` +${others.length}`);
    const showLines = (event) => others.length && showTip(event, ...kernel.lines.slice(0, 12).map(originLine));
    return html("tr", { onclick: () => go({ view: "kernel", kernel: kernel.number }) },
      html("td", { class: "clip", title: `${kernel.name} ${remarks}` }, kernelLink(kernel), device, remarks && quiet(" ", isolated(remarks))),
      figure(formatSeconds(kernel.seconds)),
      figure(`${(100 * kernel.share).toFixed(1)}%`, meter(kernel.share / (trace.costliest[0].share || 1), kernel.number)),
      figure(formatCount(kernel.calls)),
      figure(formatSeconds(kernel.each)),
      rate(kernel.flopRate),
      rate(kernel.byteRate),
      figure(kernel.ofLimit ? [`${Math.round(100 * kernel.ofLimit)}% `, quiet(kernel.limitedBy)] : "–"),
      html("td", { onpointermove: showLines, onpointerleave: hideTip }, origin));
  }

  sortBy(column) {
    const ascends = column === this.column ? !this.ascends : column.isText;
    amend({ sort: column.key, order: ascends ? "up" : "down" });
  }

  show({ sort, order, q = "", kernel }) {
    const arrangement = JSON.stringify([sort, order, q]);
    if (arrangement !== this.arrangement) this.arrange(sort, order, q);
    this.arrangement = arrangement;
    const chosen = indexIn(kernel, this.rows.length);
    if (chosen !== this.chosen) markCurrent(this.body, this.rows[chosen]);
    this.chosen = chosen;
  }

  arrange(sort, order, query) {
    this.column = COLUMNS.find((column) => column.key === sort) ?? COLUMNS[1];
    this.ascends = order === "up";
    const { key, isText } = this.column;
    const collator = new Intl.Collator("en", { numeric: true });
    const compare = (a, b) => (isText ? collator.compare(a[key], b[key]) : a[key] - b[key]);
    const found = trace.kernels.filter((kernel) => matches(kernel.words, query));
    found.sort((a, b) => (this.ascends ? compare(a, b) : compare(b, a)));
    this.order = found.map((kernel) => kernel.number);
    for (const row of this.rows) row.removeAttribute("aria-current");
    this.chosen = null;
    replace(this.body, this.order.map((number) => this.rows[number]));
    for (const heading of this.headings) heading.removeAttribute("aria-sort");
    this.headings[COLUMNS.indexOf(this.column)].setAttribute("aria-sort", this.ascends ? "ascending" : "descending");
    const seconds = formatSeconds(sum(found.map((kernel) => kernel.seconds)));
    this.count.textContent = `${found.length} of ${trace.kernels.length}, taking ${seconds}`;
    this.search.value = query;
  }
}
