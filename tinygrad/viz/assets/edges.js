// The path of an edge. It goes around the nodes in the boxes at its two ends, since an edge that
// vanished behind a node would seem to end there.

const [TURN, CLEARANCE] = [18, 7]; // the height of a bend, and the gap beside a node

const centreOf = (item) => item.x + item.width / 2;

// Where to go down from `top` to `bottom` in a box, as near to `x` as no node is in the way.
function freeColumn(box, x, top, bottom) {
  const obstacles = box.shapes.filter((shape) => shape.y >= top && shape.y + shape.height <= bottom);
  const blocks = (shape, at) => Math.abs(at - centreOf(shape)) < shape.width / 2 + CLEARANCE - 1;
  let [left, right] = [x, x];
  for (const shape of obstacles.sort((a, b) => a.x - b.x)) if (blocks(shape, right)) right = shape.x + shape.width + CLEARANCE;
  for (const shape of obstacles.sort((a, b) => b.x + b.width - a.x - a.width)) if (blocks(shape, left)) left = shape.x - CLEARANCE;
  return obstacles.length ? (right - x <= x - left ? right : left) : null;
}

function waypoints(source, reader) {
  const [start, end] = [[centreOf(source), source.y + source.layerHeight], [centreOf(reader), reader.y]];
  const past = (box, x, top, bottom) => {
    const column = freeColumn(box, x, top, bottom);
    return column === null ? [] : [[column, top + TURN], [column, bottom - TURN]];
  };
  if (!source.box || end[1] < start[1]) return [start, end];
  if (source.box === reader.box) return [start, ...past(source.box, start[0], start[1], end[1]), end];
  const leaving = past(source.box, start[0], start[1], source.box.y + source.box.height + TURN);
  return [start, ...leaving, ...past(reader.box, end[0], reader.box.y - TURN, end[1]), end];
}

// Between two nodes or two boxes. Only edges that come into sight are routed.
function addEdge(path, source, reader) {
  reader.routes ??= new Map();
  if (!reader.routes.has(source)) reader.routes.set(source, waypoints(source, reader));
  const points = reader.routes.get(source);
  path.moveTo(centreOf(source), source.y + source.height);
  path.lineTo(...points[0]); // past its taller neighbours
  points.slice(1).forEach(([x1, y1], index) => {
    const [x0, y0] = points[index];
    const reach = clamp((y1 - y0) / 2, 2, 120);
    path.bezierCurveTo(x0, y0 + reach, x1, y1 - reach, x1, y1);
  });
}
