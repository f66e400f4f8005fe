// A program's nodes go in; a box for each launch, with its nodes placed inside, comes out.
//
// The layout is done here, not by a package in Python, so that only a program that the reader opens
// costs any time. It is Sugiyama's layered method, applied inside each box and then to the boxes.
// It leaves out the dummy nodes that route long edges (edges.js does that): in a training step each
// saved activation spans hundreds of layers, so their number would grow with the square of the depth.

const NODE_HEIGHT = 36;
const BOX_PADDING = 12;
const BOX_TITLE = 26;
const CUT_HEIGHT = 16; // of the reason under a node that goes to memory
const SWEEPS = 3;

// Give each item an x and a y. Items have a width, a height and `above`, a list of earlier items.
function layered(items, gapX, gapY) {
  for (const item of items) Object.assign(item, { below: [], rank: 0, centre: 0 });
  for (const item of items) {
    for (const source of item.above) {
      source.below.push(item);
      item.rank = Math.max(item.rank, source.rank + 1);
    }
  }
  for (const item of [...items].reverse()) { // a value stands just above its first reader
    if (item.below.length) item.rank = smallest(item.below.map((reader) => reader.rank)) - 1;
  }
  const ranks = [];
  for (const item of items) (ranks[item.rank] ??= []).push(item);
  const layers = ranks.filter(Boolean);
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    for (const layer of layers) spread(layer, "above", gapX);
    for (const layer of [...layers].reverse()) spread(layer, "below", gapX);
  }
  const left = smallest(items.map((item) => item.centre - item.width / 2));
  let top = 0;
  for (const layer of layers) {
    const layerHeight = largest(layer.map((item) => item.height));
    for (const item of layer) Object.assign(item, { x: item.centre - item.width / 2 - left, y: top, layerHeight });
    layer[0].end = "left";
    layer.at(-1).end = "right";
    top += layerHeight + gapY;
  }
  return { width: largest(items.map((item) => item.x + item.width)), height: top - gapY };
}

// Move each item towards its neighbours on one side. Items that would overlap move as one run.
function spread(layer, side, gap) {
  for (const item of layer) {
    const weights = item[side].map((other) => 1 / (other.rank - item.rank) ** 2);
    if (weights.length) item.centre = sum(item[side].map((other, index) => other.centre * weights[index])) / sum(weights);
  }
  layer.sort((a, b) => a.centre - b.centre);
  const runs = [];
  for (const item of layer) {
    let run = { count: 1, width: item.width + gap, left: item.centre - item.width / 2 };
    while (runs.length && runs.at(-1).left + runs.at(-1).width > run.left) {
      const last = runs.pop();
      const count = last.count + run.count;
      const left = (last.left * last.count + (run.left - last.width) * run.count) / count;
      run = { count, left, width: last.width + run.width };
    }
    runs.push(run);
  }
  let next = 0;
  for (let { count, left } of runs) {
    for (const item of layer.slice(next, (next += count))) {
      item.centre = left + item.width / 2;
      left += item.width + gap;
    }
  }
}

// The launch in whose box each node is drawn: the first that computes it, else the first that
// reads it, else the last that it reads. `none` stands for no launch at all.
function homes(nodes, none) {
  const home = nodes.map((node) => Math.min(smallest(node.launches), none));
  for (let number = nodes.length - 1; number >= 0; number--) {
    for (const source of nodes[number].src) {
      if (!nodes[source].launches.length) home[source] = Math.min(home[source], home[number]);
    }
  }
  nodes.forEach((node, number) => {
    if (home[number] === none && node.src.length) home[number] = largest(node.src.map((source) => home[source]));
  });
  return home;
}

const textWidth = (text, size) => text.length * size * LETTER_WIDTH;

function shapeOf(node, number) {
  const label = fitted(`${node.op} ${node.arg ?? ""}`.trim(), 190, 12);
  const type = fitted(formatType(node).replaceAll(" ", ""), 220, 10);
  const cutWidth = Math.min(textWidth(node.cut ?? "", 10), 300);
  const width = Math.max(textWidth(label, 12), textWidth(type, 10), cutWidth) + 18;
  return { node, number, label, type, width, height: NODE_HEIGHT + (node.cut ? CUT_HEIGHT : 0), readers: [] };
}

function layOut(program, nodes) {
  const none = program.launches.length;
  const boxes = [...program.launches, null].map((number, launch) => {
    const kernel = trace.kernels[number] ?? null;
    const title = launch === none ? "no kernel" : `${launch + 1}. ${kernel?.name ?? "not launched"}`;
    return { launch, kernel, title, shapes: [], packers: [] };
  });
  program.packs_for.forEach((reader, launch) => {
    if (reader === null) return;
    boxes[launch].remark = `packs weights for kernel ${reader + 1}`;
    boxes[reader].packers.push(boxes[launch]);
  });
  const shapes = nodes.map(shapeOf);
  homes(nodes, none).forEach((home, number) => {
    const shape = shapes[number];
    shape.box = boxes[home];
    shape.box.shapes.push(shape);
    shape.sources = [...new Set(shape.node.src)].map((source) => shapes[source]);
    shape.above = shape.sources.filter((source) => source.box === shape.box);
    for (const source of shape.sources) source.readers.push(shape);
  });
  if (!boxes[none].shapes.length) boxes.pop();
  for (const box of boxes) {
    // A launch that computes nodes again, or finishes a split sum, may have none of its own.
    const owner = box.shapes.length ? null : shapes.findLast(({ node }) => node.launches.includes(box.launch))?.box;
    const isOfLoop = owner?.shapes.some(({ node }) => node.op === "loop" && node.launches.includes(box.launch));
    if (owner) box.remark = `${isOfLoop ? "belongs to the loop in" : "shares its nodes with"} kernel ${owner.launch + 1}`;
    const inner = box.shapes.length ? layered(box.shapes, 18, 20) : { width: textWidth(box.remark ?? "", 11), height: 12 };
    box.width = Math.max(inner.width, textWidth(box.title, 12) + 2) + 2 * BOX_PADDING;
    box.height = inner.height + BOX_TITLE + BOX_PADDING + 4;
    box.inset = (box.width - inner.width) / 2;
    const sources = new Set(box.shapes.flatMap((shape) => shape.sources.map((source) => source.box)));
    box.helpers = owner ? [owner, ...box.packers] : box.packers;
    box.above = [...new Set([...sources, ...box.helpers])].filter((source) => source.launch < box.launch);
  }
  const size = boxes.length ? layered(boxes, 32, 40) : { width: 1, height: 1 };
  for (const shape of shapes) {
    shape.x += shape.box.x + shape.box.inset;
    shape.y += shape.box.y + BOX_TITLE + 4;
  }
  return { boxes, shapes, ...size };
}
