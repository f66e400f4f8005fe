// What was fused? A program's launches, its graph, and the facts of the chosen node or launch.

const MAX_LINKS = 40; // of a node's readers; a constant may have thousands

class GraphView {
  layouts = new Map();

  constructor() {
    if (!trace.programs.length) {
      this.element = empty(trace.kernels.length ? "No graph was recorded." : whyNoKernels());
      return;
    }
    const seconds = trace.programs.map((program) => program.seconds);
    this.programs = [...seconds.keys()].sort((a, b) => seconds[b] - seconds[a]);
    const options = this.programs.map((number) => {
      const { name, launches, runs } = trace.programs[number];
      return html("option", { value: number }, `${name} · ${counted(launches.length, "kernel")} · ${counted(runs, "run")}`);
    });
    const open = (program) => go({ view: "graph", program });
    this.picker = html("select", { "aria-label": "Program", onchange: () => open(this.picker.value) }, options);
    this.search = searchBox("Search kernels, ops and lines");
    this.list = html("div", { class: "list", id: "launches" });
    this.details = html("aside", { id: "details" });
    this.drawing = new Drawing((box, shape) => box && this.pick(box, shape));
    const { canvas, buttons, keys } = (this.surface = this.drawing.surface);
    this.element = html("div", { class: "split" },
      html("div", { class: "side" }, this.picker, this.search, this.list),
      html("div", { class: "stage" }, canvas, html("div", { class: "bar" }, quiet("Drag or scroll · Ctrl+wheel to zoom"), buttons)),
      this.details);
    const toLaunch = (step) => () => this.found.length && this.pick(neighbour(this.found, this.drawing.box, step));
    const toNode = (step) => () => {
      const { layout, box, shape } = this.drawing;
      const next = shape ? neighbour(layout.boxes.flatMap((each) => each.shapes), shape, step) : box?.shapes[0];
      if (next) this.pick(next.box, next);
    };
    const toProgram = (step) => () => open(neighbour(this.programs, this.program, step));
    this.keys = {
      ...keys, j: toLaunch(1), k: toLaunch(-1), n: toNode(1), p: toNode(-1), "]": toProgram(1), "[": toProgram(-1),
      Enter: () => this.details.querySelector("#open")?.click(),
    };
  }

  pick(box, shape) {
    amend({ program: this.program, launch: box.launch, node: shape?.number, at: null });
  }

  async show(fields) {
    if (!this.drawing) return;
    const { drawing } = this;
    const number = indexIn(fields.program, trace.programs.length) ?? this.programs[0];
    if (!this.layouts.has(number)) this.layouts.set(number, layOut(trace.programs[number], await part(`nodes-${number}`)));
    const layout = this.layouts.get(number);
    const isNew = layout !== drawing.layout;
    const shape = layout.shapes[indexIn(fields.node, layout.shapes.length)];
    const box = layout.boxes[indexIn(fields.launch, layout.boxes.length)] ?? shape?.box ?? this.costliest(layout);
    const hasMoved = box !== drawing.box || shape !== drawing.shape;
    Object.assign(drawing, { layout, box, shape });
    this.program = this.picker.value = number;
    if (isNew || this.query !== (fields.q ?? "")) this.listLaunches(fields.q ?? "");
    markCurrent(this.list, this.list.children[this.found.indexOf(box)]);
    if (hasMoved || !box) replace(this.details, shape ? this.describeNode(shape) : box ? this.describeLaunch(box) : empty("This graph was not kept."));
    const [camera, target] = [numbersIn(fields.at, 3), shape ?? box];
    if (camera) drawing.look(...camera);
    else if (target && (isNew || (hasMoved && (!drawing.isInSight(target) || drawing.camera.scale < TEXT_SCALE)))) drawing.reveal(target);
    drawing.surface.redraw();
  }

  costliest({ boxes }) {
    return [...boxes].sort((a, b) => (b.kernel?.seconds ?? 0) - (a.kernel?.seconds ?? 0))[0];
  }

  linkTo(box, shape) {
    return link({ view: "graph", program: this.program, launch: box.launch, node: shape?.number, q: this.query || null });
  }

  listLaunches(query) {
    this.query = this.search.value = query;
    const words = (box) => [box.title, box.kernel?.words, ...box.shapes.map(({ label, node }) => `${label} ${node.cut ?? ""}`)].join(" ");
    this.found = this.drawing.layout.boxes.filter((box) => !query || matches(words(box), query));
    replace(this.list, this.found.map((box) =>
      html("a", { href: this.linkTo(box), title: box.title }, box.kernel && swatch(box.kernel.number),
        html("bdi", { class: "clip" }, box.title), box.kernel && quiet(formatSeconds(box.kernel.each)))));
  }

  nodeLink(shape) {
    return html("div", { class: "clip" },
      html("a", { href: this.linkTo(shape.box, shape) }, isolated(shape.label)), " ", quiet(shape.type));
  }

  openLink({ kernel, launch }) {
    const href = link({ view: "kernel", kernel: kernel?.number, program: this.program, launch });
    return kernel && html("p", {}, html("a", { id: "open", href }, "What did the compiler do? →"));
  }

  // A sentence to a line, and then the kernels that read the node from memory.
  whyCut({ node, readers }) {
    const launches = new Set(readers.flatMap((reader) => reader.node.launches));
    const others = [...launches].filter((launch) => !node.launches.includes(launch)).slice(0, MAX_LINKS);
    return [
      node.cut.split(". ").map((sentence) => html("div", {}, `${sentence[0].toUpperCase()}${sentence.slice(1)}.`)),
      others.map((launch) => this.drawing.layout.boxes[launch]).map((box) =>
        html("div", { class: "clip" }, quiet("read by "), html("a", { href: this.linkTo(box) }, isolated(box.title)))),
    ];
  }

  describeLaunch(box) {
    const own = this.drawing.layout.shapes.filter(({ node }) => node.launches.includes(box.launch));
    const lines = new Set(own.flatMap(({ node }) => nodeLines(node)));
    const cuts = own.filter(({ node }) => node.cut);
    return [
      html("h2", {}, box.kernel && swatch(box.kernel.number), isolated(box.title)),
      box.kernel && html("p", { class: "quiet" }, kernelSummary(box.kernel)),
      box.remark ? html("p", {}, `It ${box.remark}.`) : null,
      this.openLink(box),
      section("Why it ends here", cuts.map((shape) => html("div", { class: "cut" }, this.nodeLink(shape), this.whyCut(shape)))),
      section("From", [...lines].map(originLine)),
      section(`Computes ${counted(own.length, "node")}`, own.map((shape) => this.nodeLink(shape))),
    ];
  }

  describeNode(shape) {
    const { node, sources, readers } = shape;
    const links = (shapes) => [
      ...shapes.slice(0, MAX_LINKS).map((each) => this.nodeLink(each)),
      ...(shapes.length > MAX_LINKS ? [quiet(`and ${shapes.length - MAX_LINKS} more`)] : []),
    ];
    const boxes = node.launches.map((launch) => this.drawing.layout.boxes[launch]);
    return [
      html("h2", {}, node.op, " ", quiet(isolated(node.arg ?? ""))),
      html("p", {}, html("code", {}, formatType(node))),
      this.openLink(this.drawing.box),
      section("Why it goes to memory", node.cut ? [html("div", { class: "cut" }, this.whyCut(shape))] : []),
      section("From", nodeLines(node).map(originLine)),
      section("Computed by", boxes.map((box) => html("div", { class: "clip" },
        html("a", { href: this.linkTo(box) }, box.kernel && swatch(box.kernel.number), isolated(box.title))))),
      section("Reads", links(sources)),
      section("Read by", links(readers)),
    ];
  }
}

function section(title, items) {
  return items.length > 0 && [html("h3", {}, title), items];
}
