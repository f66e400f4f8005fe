// A canvas that can be dragged and zoomed. Its owner says what that means:
//
//     draw(context, width, height, colours)    pan(dx, dy)    zoom(factor, x, y)    fit()
//     hover(event, x, y)    click(x, y)    scrolls: whether a bare wheel pans it up and down

const KEY_ZOOM = 1.6;
const KEY_PAN = 120; // pixels
const CLICK_SLACK = 4; // pixels that a click may move before it is a drag

function themeColours() {
  const style = getComputedStyle(document.documentElement);
  const names = "page panel rule hover text quiet edge accent warning solid fill wash sans mono".split(" ");
  const colours = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
  colours.of = (number, shade) => `hsl(${hueOf(number)} ${colours[shade]})`;
  return colours;
}

// `text`, cut to fit `width` pixels of a monospaced font of `size` pixels.
const LETTER_WIDTH = 0.61;
function fitted(text, width, size) {
  const room = Math.floor(width / (size * LETTER_WIDTH));
  return text.length <= room ? text : `${text.slice(0, Math.max(room - 1, 0))}…`;
}

class Surface {
  constructor(id, label, owner) {
    this.owner = owner;
    this.canvas = html("canvas", { id, role: "img", "aria-label": label });
    this.listen();
    new ResizeObserver(() => this.redraw()).observe(this.canvas);
    const zoom = (factor) => () => owner.zoom(factor, this.width / 2, this.height / 2);
    this.keys = {
      "+": zoom(KEY_ZOOM), "=": zoom(KEY_ZOOM), "-": zoom(1 / KEY_ZOOM), 0: () => owner.fit(),
      a: () => owner.pan(KEY_PAN, 0), d: () => owner.pan(-KEY_PAN, 0),
      w: () => owner.pan(0, KEY_PAN), s: () => owner.pan(0, -KEY_PAN),
    };
    this.buttons = [
      html("button", { onclick: this.keys["+"], "aria-label": "Zoom in" }, "+"),
      html("button", { onclick: this.keys["-"], "aria-label": "Zoom out" }, "−"),
      html("button", { onclick: this.keys[0] }, "Show all"),
    ];
  }

  get width() { return this.canvas.clientWidth; }
  get height() { return this.canvas.clientHeight; }

  listen() {
    const { canvas, owner } = this;
    let drag = null;
    canvas.onpointerdown = (event) => {
      if (event.button !== 0) return;
      drag = { x: event.clientX, y: event.clientY, moved: false };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (!drag) return owner.hover(event, event.offsetX, event.offsetY);
      const [dx, dy] = [event.clientX - drag.x, event.clientY - drag.y];
      if (!drag.moved && Math.hypot(dx, dy) < CLICK_SLACK) return;
      drag = { x: event.clientX, y: event.clientY, moved: true };
      hideTip();
      owner.pan(dx, dy);
    };
    canvas.onpointerup = (event) => {
      if (drag && !drag.moved) owner.click(event.offsetX, event.offsetY);
      drag = null;
    };
    canvas.onpointercancel = () => { drag = null; };
    canvas.onpointerleave = hideTip;
    canvas.addEventListener("wheel", (event) => {
      if (event.ctrlKey || event.metaKey) { // a pinch arrives this way too
        owner.zoom(Math.exp(-clamp(event.deltaY, -40, 40) / 100), event.offsetX, event.offsetY);
      } else if (owner.scrolls || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
        owner.pan(-event.deltaX, -event.deltaY);
      } else return;
      hideTip();
      event.preventDefault();
    }, { passive: false });
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      const { canvas, width, height } = this;
      if (!width || !height) return;
      canvas.width = width * devicePixelRatio;
      canvas.height = height * devicePixelRatio;
      const context = canvas.getContext("2d");
      context.scale(devicePixelRatio, devicePixelRatio);
      context.textBaseline = "middle";
      this.owner.draw(context, width, height, themeColours());
    });
  }
}
