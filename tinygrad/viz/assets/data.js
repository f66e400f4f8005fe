// The parts of the trace that page.py packed, and the facts about them that several views show.

let trace; // the overview: all but graphs, rewrites and code
const unpacked = new Map();

function part(name) {
  if (!unpacked.has(name)) {
    const binary = atob(byId(`part-${name}`).textContent);
    const bytes = new Uint8Array(binary.length);
    for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    unpacked.set(name, new Response(stream).json());
  }
  return unpacked.get(name);
}

async function loadTrace() {
  trace = await part("overview");
  trace.kernelSeconds = sum(trace.kernels.map((kernel) => kernel.seconds));
  trace.kernels.forEach((kernel, number) => {
    const each = kernel.calls ? kernel.seconds / kernel.calls : 0;
    const lines = kernel.lines.map((line) => trace.lines[line]);
    const { peak_flops: peak, peak_bytes_per_second: bandwidth } = trace.devices[kernel.device];
    const [computing, moving] = peak && each ? [kernel.flops / peak, kernel.bytes / bandwidth] : [0, 0];
    const origin = lines.map((line) => `${line.file}:${line.line} ${line.function} ${line.text}`).join(" ");
    Object.assign(kernel, {
      number,
      each,
      origin,
      share: kernel.seconds / (trace.kernelSeconds || 1),
      flopRate: each ? kernel.flops / each : 0,
      byteRate: each ? kernel.bytes / each : 0,
      ofLimit: Math.max(computing, moving) / (each || 1),
      limitedBy: computing > moving ? "arithmetic" : "memory",
      words: [kernel.name, trace.devices[kernel.device].name, ...kernel.blocks, ...kernelSizes(kernel), origin].join(" "),
    });
  });
  trace.costliest = [...trace.kernels].sort((a, b) => b.seconds - a.seconds);
}

// The whole trace in Chrome's format: each event is the outline's example of its sort, moved in time.
async function chromeTrace() {
  const { sorts, outline } = await part("chrome");
  const slices = outline.traceEvents.filter((event) => event.ph === "X");
  const examples = new Map(sorts.map((sort, index) => [JSON.stringify(sort), slices[index]]));
  const microseconds = (seconds) => Math.round(seconds * 8e6) / 8; // as in chrome.py
  const events = trace.events.map(([kind, device, start, duration, subject]) =>
    ({ ...examples.get(JSON.stringify([kind, device, subject])),
      ts: microseconds(start), dur: microseconds(start + duration) - microseconds(start) }));
  return { ...outline, traceEvents: outline.traceEvents.filter((event) => event.ph !== "X").concat(events) };
}

const nodeLines = (node) => [node.line, node.library_line].filter((line) => line !== null);

function originLine(number) {
  const line = trace.lines[number];
  const file = line.file.split(/[/\\]/).slice(line.is_library ? -2 : -1).join("/");
  return html("div", { class: "origin", title: `${line.file}:${line.line} in ${line.function}` },
    quiet(isolated(file), `:${line.line}`, line.is_gradient && html("i", {}, " gradient")), html("code", {}, isolated(line.text)));
}

const kernelLink = (kernel) =>
  html("a", { href: link({ view: "kernel", kernel: kernel.number }) }, swatch(kernel.number), isolated(kernel.name));

const isLaunchSize = (name) => /^s\d/.test(name);

// What differed from call to call, or might have: "s0 = 17 to 96", "300 steps".
const kernelSizes = (kernel) =>
  Object.entries(kernel.sizes).map(([name, ends]) => {
    const range = [...new Set(ends)].map(formatCount).join(" to ");
    return isLaunchSize(name) ? `${name} = ${range}` : `${range} ${name}`;
  });

const kernelSummary = (kernel) =>
  [
    counted(kernel.calls, "call"),
    ...kernelSizes(kernel),
    kernel.calls && `${formatSeconds(kernel.each)} each`,
    kernel.flopRate && `${formatRate(kernel.flopRate)} GFLOP/s`,
    kernel.byteRate && `${formatRate(kernel.byteRate)} GB/s`,
    kernel.ofLimit && `${Math.round(100 * kernel.ofLimit)}% of the ${kernel.limitedBy} limit`,
    kernel.uncounted && `no rates, since ${kernel.uncounted}`,
  ].filter(Boolean).map((fact) => fact.replaceAll(" ", "\u00a0")).join(" · ");

const whyNoKernels = () =>
  trace.events.some(([kind, device]) => (kind === "run" || kind === "replay") && trace.devices[device].name.startsWith("NUMPY"))
    ? "No kernels ran. The NUMPY device interprets the graph, and compiles nothing."
    : "No kernels ran. Tensors are lazy: nothing is computed until realize(), numpy() or item() asks for it.";
