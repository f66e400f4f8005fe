// The roofline and memory plots, in SVG.

const PLOT = { width: 680, height: 300, left: 68, right: 656, top: 18, bottom: 258 };

const linear = (low, high, start, end) => (value) => start + ((value - low) / (high - low)) * (end - start);
const plotText = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);

// Ticks are pairs of a position and a text.
function plot(id, xTitle, xTicks, yTicks, ...marks) {
  const { width, height, left, right, top, bottom } = PLOT;
  return svg("svg", { id, class: "plot", viewBox: `0 0 ${width} ${height}` },
    xTicks.map(([x, text]) => [svg("path", { class: "grid", d: `M${x} ${top}V${bottom}` }), plotText(x, bottom + 16, "middle", text)]),
    yTicks.map(([y, text]) => [svg("path", { class: "grid", d: `M${left} ${y}H${right}` }), plotText(left - 8, y + 4, "end", text)]),
    plotText((left + right) / 2, height - 8, "middle", xTitle), marks);
}

function logAxis(values, start, end) {
  const low = Math.floor(Math.log10(smallest(values)) - 0.05);
  const high = Math.ceil(Math.log10(largest(values)) + 0.05);
  const place = (value) => linear(low, high, start, end)(Math.log10(value));
  const powers = Array.from({ length: high - low + 1 }, (_, index) => 10 ** (low + index));
  const marks = powers.map((power) => [place(power), threeDigits(power)]);
  return { place, marks, low: 10 ** low, high: 10 ** high };
}

function roofline() {
  const kernels = trace.costliest.filter((kernel) => kernel.flopRate > 0 && kernel.bytes > 0);
  if (!kernels.length) return card("Roofline", [], empty("No kernel did any arithmetic."));
  const roofs = trace.devices.filter((device) => device.peak_flops && device.peak_bytes_per_second);
  const intensity = (kernel) => kernel.flops / kernel.bytes;
  const ridge = (device) => device.peak_flops / device.peak_bytes_per_second;
  const rates = [...kernels.map((kernel) => kernel.flopRate), ...roofs.map((device) => device.peak_flops)];
  const x = logAxis([...kernels.map(intensity), ...roofs.map(ridge)], PLOT.left, PLOT.right);
  const y = logAxis(rates.map((rate) => rate / 1e9), PLOT.bottom, PLOT.top);
  const lines = roofs.map((device, row) => {
    const [peak, slope] = [device.peak_flops / 1e9, device.peak_bytes_per_second / 1e9];
    const start = Math.max(x.low, y.low / slope);
    const d = `M${x.place(start)} ${y.place(start * slope)}L${x.place(ridge(device))} ${y.place(peak)}H${PLOT.right}`;
    const label = `The roof of ${device.name}: ${threeDigits(peak)} GFLOP/s and ${threeDigits(slope)} GB/s`;
    return [svg("path", { class: "roof", d }), plotText(PLOT.right - 6, PLOT.bottom - 8 - 15 * row, "end", label)];
  });
  const dots = kernels.map((kernel) =>
    svg("a", { href: link({ view: "kernel", kernel: kernel.number }), "aria-label": kernel.name, "data-kernel": kernel.number },
      svg("circle", {
        class: "tinted", css: { "--hue": hueOf(kernel.number) },
        cx: x.place(intensity(kernel)), cy: y.place(kernel.flopRate / 1e9), r: 3 + 16 * Math.sqrt(kernel.share),
        onpointermove: (event) => showTip(event, html("b", {}, isolated(kernel.name)), kernelSummary(kernel)),
        onpointerleave: hideTip,
      })));
  const note = `GFLOP/s; larger dots took more time${roofs.length ? "" : ". The device's limits are unknown"}`;
  const isAbove = kernels.some((kernel) => kernel.flopRate > 1.5 * (trace.devices[kernel.device].peak_flops ?? Infinity));
  const remark = "Above the roof, less was computed than is counted, as by Winograd's algorithm, or the machine was busy when the roof was measured.";
  return card("Roofline", quiet(note), plot("roofline", "FLOP per byte", x.marks, y.marks, lines, dots),
    isAbove && html("div", { class: "bar quiet" }, remark));
}

// Samples of (time, bytes) as steps. Of those in one column, the highest and the last are drawn.
function stepPath(samples, x, y) {
  const columns = new Map();
  for (const [time, , bytes] of samples) {
    const column = Math.round(x(time));
    columns.set(column, { most: Math.max(bytes, columns.get(column)?.most ?? 0), last: bytes });
  }
  const steps = [...columns].map(([column, { most, last }]) => `H${column}V${y(most)}V${y(last)}`);
  return `M${PLOT.left} ${PLOT.bottom}${steps.join("")}H${PLOT.right}V${PLOT.bottom}`;
}

function memoryPlot() {
  const { samples, peak } = trace.memory;
  if (!samples.length) return card("Memory", [], empty("No memory was allocated."));
  const end = Math.max(trace.seconds, samples.at(-1)[0], SHORTEST_SPAN);
  const most = 1.08 * Math.max(largest(samples.map((sample) => sample[2])), 8);
  const [x, y] = [linear(0, end, PLOT.left, PLOT.right), linear(0, most, PLOT.bottom, PLOT.top)];
  const areas = trace.devices.map((_, device) => {
    const own = samples.filter((sample) => sample[1] === device);
    return own.length > 0 && svg("path", { class: "area", css: { "--hue": hueOf(device) }, d: stepPath(own, x, y) });
  });
  const times = ticks(0, end, 7);
  const xTicks = times.values.map((time) => [x(time), formatMoment(time, times.step, end)]);
  const yTicks = ticks(0, most, 6).values.map((bytes) => [y(bytes), formatBytes(bytes)]);
  const marker = peak?.bytes > 0 && [
    svg("path", { class: "peak", d: `M${x(peak.time)} ${PLOT.top}V${PLOT.bottom}` }),
    plotText(x(peak.time), PLOT.top - 6, "middle", "peak"),
  ];
  const legend = trace.devices.map((device, number) => quiet(swatch(number), device.name));
  return card("Memory", legend, plot("memory", "time", xTicks, yTicks, areas, marker));
}
