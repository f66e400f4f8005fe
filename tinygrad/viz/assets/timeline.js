// A lane for each kind of event on each device. Only one event is drawn on a pixel.

const LANES = { mark: "marks", trace: "JIT traces", compile: "compiles", replay: "JIT replays", run: "runs", copy: "copies", kernel: "kernels" };
const LANE_COLOURS = { mark: 5, trace: 3, compile: 9, replay: 0, run: 7, copy: 2 }; // as numbers for hueOf
const [GUTTER, RULER, LANE_HEIGHT] = [160, 24, 26]; // pixels
const SHORTEST_SPAN = 1e-6; // seconds

function eventName({ kind, subject }) {
  if (kind === "kernel") return trace.kernels[subject].name;
  return typeof subject === "number" ? trace.programs[subject].name : (subject ?? kind);
}

const eventSummary = ({ kind, duration, start }) => `${kind} of ${formatSeconds(duration)}, at ${formatSeconds(start)}`;

class Timeline {
  constructor() {
    const events = trace.events.map(([kind, device, start, duration, subject]) => ({ kind, device, start, duration, subject }));
    events.sort((a, b) => a.start - b.start);
    this.lanes = trace.devices.flatMap(({ name }, device) =>
      Object.entries(LANES).map(([kind, title]) => ({
        title: `${name} ${title}`,
        events: events.filter((event) => event.kind === kind && event.device === device),
      }))).filter((lane) => lane.events.length);
    this.end = Math.max(trace.seconds, largest(events.map((event) => event.start + event.duration)), SHORTEST_SPAN);
    this.surface = new Surface("timeline", `Timeline: ${this.lanes.map((lane) => lane.title).join(", ")}`, this);
    this.surface.canvas.style.height = `${RULER + this.lanes.length * LANE_HEIGHT + 8}px`;
    this.span = html("span", { id: "span", class: "quiet grow" });
    const hint = quiet("Drag to pan · Ctrl+wheel to zoom · click to look closer");
    this.caption = html("div", { id: "event", class: "bar", role: "status" }, quiet("n and p step through the events in sight"));
    this.element = card("Timeline", [this.span, hint, this.surface.buttons], this.surface.canvas, this.caption);
    const toEvent = (step) => () => {
      const isInSight = (event) => event.start + event.duration >= this.from && event.start <= this.from + this.length;
      this.choose(this.event && isInSight(this.event) ? neighbour(events, this.event, step) : events.find(isInSight));
    };
    this.keys = { ...this.surface.keys, n: toEvent(1), p: toEvent(-1) };
  }

  choose(event) {
    if (!event) return;
    this.event = event;
    replace(this.caption, html("b", {}, isolated(eventName(event))), quiet(eventSummary(event)));
    if (event.kind === "kernel") amend({ kernel: event.subject });
    inTurn(() => this.move(event.start + event.duration / 2 - this.length / 2, this.length));
  }

  show({ span, kernel }) {
    this.chosen = indexIn(kernel, trace.kernels.length);
    this.setRange(...(numbersIn(span, 2) ?? [0, this.end]));
  }

  setRange(from, length) {
    this.length = clamp(length, SHORTEST_SPAN, this.end);
    this.from = clamp(from, 0, this.end - this.length);
    this.span.textContent = `${formatSeconds(this.length)} of ${formatSeconds(this.end)}`;
    this.surface.redraw();
  }

  move(from, length) {
    this.setRange(from, length);
    noteInAddress({ span: this.length < this.end ? `${this.from.toFixed(9)}_${this.length.toFixed(9)}` : null });
  }

  get scale() { return (this.surface.width - GUTTER - 14) / this.length; }
  timeAt(x) { return this.from + (x - GUTTER) / this.scale; }
  pan(dx) { this.move(this.from - dx / this.scale, this.length); }
  fit() { this.move(0, this.end); }

  zoom(factor, x) {
    const length = clamp(this.length / factor, SHORTEST_SPAN, this.end);
    const fixed = this.timeAt(x);
    this.move(fixed - ((fixed - this.from) * length) / this.length, length);
  }

  eventAt(x, y) {
    if (x < GUTTER) return null;
    const time = this.timeAt(x);
    let [nearest, least] = [null, 3 / this.scale];
    for (const event of this.lanes[Math.floor((y - RULER) / LANE_HEIGHT)]?.events ?? []) {
      const distance = Math.max(event.start - time, time - event.start - event.duration, 0);
      if (distance <= least) [nearest, least] = [event, distance];
    }
    return nearest;
  }

  hover(pointer, x, y) {
    const event = this.eventAt(x, y);
    if (!event) return hideTip();
    const lines = event.kind === "kernel" ? trace.kernels[event.subject].lines.slice(0, 3) : [];
    showTip(pointer, html("b", {}, isolated(eventName(event))), eventSummary(event), ...lines.map(originLine));
  }

  // A kernel that is wide enough to aim at is picked in the table. Anything else is zoomed to.
  click(x, y) {
    const event = this.eventAt(x, y);
    if (!event) return;
    hideTip();
    if (event.kind !== "kernel") this.move(event.start - event.duration * 0.05, event.duration * 1.1);
    else if (event.duration * this.scale < 3) this.zoom(8, x);
    else amend({ kernel: event.subject });
  }

  draw(context, width, height, colours) {
    const { scale, from, length } = this;
    const place = (time) => clamp(GUTTER + (time - from) * scale, GUTTER, width - 14);
    context.font = `11px ${colours.sans}`;
    const { step, values } = ticks(from, from + length, Math.max(width / 140, 2));
    for (const time of values) {
      context.fillStyle = colours.rule;
      context.fillRect(Math.round(place(time)), 4, 1, height - 12);
      context.fillStyle = colours.quiet;
      context.fillText(formatMoment(time, step, from + length), place(time) + 5, 10);
    }
    if (trace.gap) this.drawGap(context, colours, ...trace.gap.map(place), height);
    this.lanes.forEach((lane, row) => {
      const top = RULER + row * LANE_HEIGHT;
      context.font = `12px ${colours.sans}`;
      context.fillStyle = colours.quiet;
      context.fillText(lane.title, 14, top + 11, GUTTER - 20);
      context.font = `11px ${colours.mono}`;
      let painted = 0;
      for (const event of lane.events) {
        if (event.start > from + length) break;
        const [left, right] = [place(event.start), place(event.start + event.duration)];
        const isThin = right - left < 1;
        if (event.start + event.duration < from || (isThin && left < painted)) continue;
        painted = isThin ? left + 1 : right;
        this.drawEvent(context, colours, event, left, top, Math.max(right - left, 1));
      }
    });
  }

  drawGap(context, colours, left, right, height) {
    context.fillStyle = colours.hover;
    context.fillRect(left, RULER, right - left, height - RULER - 12);
    context.fillStyle = colours.quiet;
    if (right - left > 110) context.fillText("events left out", (left + right) / 2 - 40, (RULER + height - 12) / 2);
  }

  drawEvent(context, colours, event, left, top, width) {
    const number = LANE_COLOURS[event.kind] ?? event.subject;
    const isChosen = event === this.event || (event.kind === "kernel" && event.subject === this.chosen);
    context.fillStyle = colours.of(number, "solid");
    context.fillRect(left, top, width > 3 ? width - 1 : width, LANE_HEIGHT - 4);
    if (width > 30) {
      context.fillStyle = colours.of(number, "fill");
      context.fillRect(left + 1, top + 1, width - 3, LANE_HEIGHT - 6);
      context.fillStyle = colours.text;
      context.fillText(fitted(eventName(event), width - 10, 11), left + 5, top + 11);
    }
    if (isChosen) {
      context.fillStyle = colours.text;
      context.fillRect(left, top + LANE_HEIGHT - 3, width, 3);
    }
  }
}
