// A laid-out graph on a canvas. Only what is in sight is drawn, and text only when it can be read.

const [MIN_SCALE, MAX_SCALE] = [0.001, 3];
const [NODES_SCALE, TEXT_SCALE] = [0.08, 0.4]; // from which nodes, and their text, are drawn
const LONG_EDGE = 900; // from this length an edge is faint, so that it hides nothing

const contains = (item, x, y) => x >= item.x && x <= item.x + item.width && y >= item.y && y <= item.y + item.height;

function roundBox(context, item, radius, fillColour, lineColour, lineWidth) {
  context.beginPath();
  context.roundRect(item.x, item.y, item.width, item.height, radius);
  Object.assign(context, { fillStyle: fillColour, strokeStyle: lineColour, lineWidth });
  context.fill();
  context.stroke();
}

class Drawing {
  scrolls = true;
  camera = { x: 0, y: 0, scale: 1 }; // the point at the centre

  constructor(onPick) {
    this.onPick = onPick;
    this.surface = new Surface("graph", "The graph, with a box around each kernel", this);
  }

  look(x, y, scale) {
    this.camera = { x, y, scale: clamp(scale, MIN_SCALE, MAX_SCALE) };
    this.surface.redraw();
  }

  move(x, y, scale) {
    this.look(x, y, scale);
    noteInAddress({ at: [x.toFixed(0), y.toFixed(0), this.camera.scale.toPrecision(3)].join("_") });
  }

  scaleToFit(item) {
    return Math.min((this.surface.width - 40) / item.width, (this.surface.height - 80) / item.height, 1);
  }

  // Show `item` at a readable size, with as little empty space above and below the graph as may be.
  reveal(item) {
    const scale = Math.max(this.scaleToFit(item), 0.6);
    const half = (this.surface.height / 2 - 40) / scale;
    const { height } = this.layout;
    const y = height < 2 * half ? height / 2 : clamp(item.y + item.height / 2, half, height - half);
    this.look(item.x + item.width / 2, y, scale);
  }

  isInSight(item) {
    const [x, y] = this.pointAt(0, 0);
    const { width, height } = this.surface;
    const sight = { x, y, width: width / this.camera.scale, height: height / this.camera.scale };
    return contains(sight, item.x, item.y) && contains(sight, item.x + item.width, item.y + item.height);
  }

  pointAt(x, y) {
    const { camera, surface } = this;
    return [camera.x + (x - surface.width / 2) / camera.scale, camera.y + (y - surface.height / 2) / camera.scale];
  }

  fit() { this.move(this.layout.width / 2, this.layout.height / 2, this.scaleToFit(this.layout)); }

  pan(dx, dy) {
    const { x, y, scale } = this.camera;
    this.move(clamp(x - dx / scale, 0, this.layout.width), clamp(y - dy / scale, 0, this.layout.height), scale);
  }

  zoom(factor, x, y) {
    const { camera } = this;
    const scale = clamp(camera.scale * factor, MIN_SCALE, MAX_SCALE);
    const [fixedX, fixedY] = this.pointAt(x, y);
    const ratio = camera.scale / scale;
    this.move(fixedX + (camera.x - fixedX) * ratio, fixedY + (camera.y - fixedY) * ratio, scale);
  }

  itemsAt(x, y) {
    const point = this.pointAt(x, y);
    const box = this.layout?.boxes.find((each) => contains(each, ...point));
    return [box, box?.shapes.find((shape) => contains(shape, ...point))];
  }

  click(x, y) { this.onPick(...this.itemsAt(x, y)); }

  hover(event, x, y) {
    const [box, shape] = this.itemsAt(x, y);
    this.surface.canvas.style.cursor = box ? "pointer" : "";
    if (shape) {
      const { node } = shape;
      showTip(event, html("b", {}, isolated(`${node.op} ${node.arg ?? ""}`)), formatType(node),
        node.cut && `Cut: ${node.cut}`, ...nodeLines(node).map(originLine));
    } else if (box) showTip(event, html("b", {}, isolated(box.title)), box.kernel && kernelSummary(box.kernel));
    else hideTip();
  }

  draw(context, width, height, colours) {
    if (!this.layout) return;
    const { scale } = this.camera;
    const [left, top] = this.pointAt(0, 0);
    const [right, bottom] = this.pointAt(width, height);
    const crosses = (a, b = a) =>
      Math.min(a.x, b.x) < right && Math.max(a.x + a.width, b.x + b.width) > left &&
      Math.min(a.y, b.y) < bottom && Math.max(a.y + a.height, b.y + b.height) > top;
    context.scale(scale, scale);
    context.translate(-left, -top);
    const boxes = this.layout.boxes.filter((box) => crosses(box));
    for (const box of boxes) this.drawBox(context, colours, box);
    if (scale < TEXT_SCALE) for (const box of boxes) this.drawCaption(context, colours, box);
    if (scale < NODES_SCALE) return;
    this.drawEdges(context, colours, crosses);
    for (const box of boxes) {
      if (scale >= TEXT_SCALE) {
        Object.assign(context, { font: `bold 12px ${colours.mono}`, fillStyle: colours.text, textAlign: "left" });
        context.fillText(box.title, box.x + BOX_PADDING, box.y + 15);
        Object.assign(context, { font: `11px ${colours.mono}`, fillStyle: colours.quiet });
        context.fillText(box.remark ?? "", box.x + BOX_PADDING, box.y + 36);
      }
      for (const shape of box.shapes) if (crosses(shape)) this.drawNode(context, colours, shape);
    }
  }

  drawBox(context, colours, box) {
    const { scale } = this.camera;
    const shade = (name, plain) => (box.kernel ? colours.of(box.kernel.number, name) : plain);
    const lineWidth = box === this.box ? 3 / scale : Math.max(1, 0.6 / scale);
    roundBox(context, box, 10, shade(scale < NODES_SCALE ? "fill" : "wash", colours.panel), shade("solid", colours.edge), lineWidth);
  }

  // From afar, the boxes at the two ends of a layer have their titles beside them.
  drawCaption(context, colours, box) {
    const { scale } = this.camera;
    if (!box.end || box.height * scale < 12) return;
    const isRight = box.end === "right";
    const fillStyle = box === this.box ? colours.text : colours.quiet;
    Object.assign(context, { font: `${11 / scale}px ${colours.mono}`, fillStyle, textAlign: isRight ? "left" : "right" });
    context.fillText(box.title, isRight ? box.x + box.width + 8 / scale : box.x - 8 / scale, box.y + box.height / 2);
  }

  drawEdges(context, colours, crosses) {
    const [near, far, chosen] = [new Path2D(), new Path2D(), new Path2D()];
    const isChosen = (source, reader) => this.shape
      ? source === this.shape || reader === this.shape
      : source.node.op !== "const" && (source.box === this.box) !== (reader.box === this.box);
    for (const box of this.layout.boxes) for (const helper of box.helpers) addEdge(near, helper, box);
    for (const reader of this.layout.shapes) {
      for (const source of reader.sources) {
        if (!crosses(source, reader)) continue;
        const isLong = Math.hypot(reader.x - source.x, reader.y - source.y) > LONG_EDGE;
        if (isChosen(source, reader)) addEdge(chosen, source, reader);
        else if (source.node.op === "const" && source.box !== reader.box) continue; // equal ones are merged
        else if (!isLong) addEdge(near, source, reader);
        else if (crosses(source) || crosses(reader)) addEdge(far, source, reader);
      }
    }
    const styles = [[far, colours.edge, 1, 0.3], [near, colours.edge, 1.3, 1], [chosen, colours.accent, 1.6, 1]];
    for (const [path, strokeStyle, lineWidth, globalAlpha] of styles) {
      Object.assign(context, { strokeStyle, lineWidth, globalAlpha });
      context.stroke(path);
    }
  }

  drawNode(context, colours, shape) {
    const { node, box } = shape;
    // A node that several kernels compute takes the colour of the chosen one.
    const { kernel } = node.launches.includes(this.box?.launch) ? this.box : box;
    const isComputed = node.launches.length > 0 && kernel;
    const fillColour = isComputed ? colours.of(kernel.number, "fill") : colours.panel;
    const lineColour = isComputed ? colours.of(kernel.number, "solid") : colours.edge;
    const isChosen = shape === this.shape;
    context.setLineDash(node.launches.length > 1 ? [4, 3] : []);
    roundBox(context, shape, isComputed ? 6 : 16, fillColour, isChosen ? colours.accent : lineColour, isChosen ? 3 : 1);
    context.setLineDash([]);
    if (this.camera.scale < TEXT_SCALE) return;
    const write = (text, y, size, fillStyle) => {
      Object.assign(context, { font: `${size}px ${colours.mono}`, fillStyle, textAlign: "center" });
      context.fillText(text, shape.x + shape.width / 2, shape.y + y);
    };
    write(shape.label, 12, 12, colours.text);
    write(shape.type, 26, 10, colours.quiet);
    if (!node.cut) return;
    context.beginPath();
    context.roundRect(shape.x + 1.5, shape.y + NODE_HEIGHT - 1, shape.width - 3, CUT_HEIGHT - 0.5, [0, 0, 5, 5]);
    context.fillStyle = colours.panel;
    context.fill();
    write(fitted(node.cut, shape.width - 12, 10), NODE_HEIGHT + 7, 10, colours.warning);
  }
}
