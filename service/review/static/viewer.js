// Draws two aligned volumes in three planes, as radiologists read them: the patient's left on the right.
import { request } from "./requests.js";

export const SIDE_BY_SIDE = 0, FLICKER = 1, CHECKERBOARD = 2, DIFFERENCE = 3;
const FLICKER_MS = 450, SQUARE_MM = 24, CAPTION = 22;
// Axes across, up and through each plane. Volumes are RAS+, so both screen axes run against their index.
const PLANES = [{ axes: [0, 1, 2] }, { axes: [0, 2, 1] }, { axes: [1, 2, 0] }];
const MAX_ZOOM = 8, EDGE_SHARE = 0.3;
// Name, level and width in Hounsfield units.
const CT_WINDOWS = [["Soft tissue", 40, 400], ["Bone", 400, 1800], ["Lung", -600, 1500], ["Brain", 40, 80]];

export async function fetchVolumes(url) {
  const reply = await request(url);
  const bytes = new Uint8Array(await reply.arrayBuffer()), half = bytes.length / 2;
  return { ...JSON.parse(reply.headers.get("X-Geometry")), a: bytes.subarray(0, half), b: bytes.subarray(half) };
}

export class Viewer {
  constructor(canvas, volumes, mode) {
    Object.assign(this, { canvas, volumes, mode, focus: [...volumes.focus], tick: 0, panes: [], level: 127.5, span: 255, preset: -1, zoom: 1 });
    if (volumes.hounsfield) this.nextWindow();
    this.timer = setInterval(() => { this.tick ^= 1; if (this.mode === FLICKER) this.draw(); }, FLICKER_MS);
    this.observer = new ResizeObserver(() => this.draw());
    this.observer.observe(canvas);
    canvas.onwheel = (event) => {
      event.preventDefault();
      const pane = this.paneAt(event);
      if (event.ctrlKey) this.zoomBy(-Math.sign(event.deltaY));
      else if (pane && event.deltaY) this.step(pane.axes[2], -Math.sign(event.deltaY));
    };
    canvas.onpointerdown = canvas.onpointermove = (event) => {
      if (event.buttons === 1 && (this.zoom === 1 || event.type === "pointerdown")) this.centreOn(event);
      if (event.buttons === 2) this.adjustWindow(event);
    };
    canvas.oncontextmenu = (event) => event.preventDefault();
    this.draw();
  }

  close() {
    clearInterval(this.timer);
    this.observer.disconnect();
  }

  replace(volumes) {
    this.focus = this.focus.map((n, axis) => Math.floor(((n + 0.5) * volumes.shape[axis]) / this.volumes.shape[axis]));
    this.volumes = volumes;
    this.draw();
  }

  step(axis, by) {
    this.focus[axis] = Math.min(Math.max(this.focus[axis] + by, 0), this.volumes.shape[axis] - 1);
    this.draw();
  }

  zoomBy(steps) {
    this.zoom = Math.min(Math.max(this.zoom * 2 ** steps, 1), MAX_ZOOM);
    this.draw();
  }

  // Where the shown part of an axis starts, as a share from the left or top. It is around the focus.
  start(axis) {
    const centre = 1 - (this.focus[axis] + 0.5) / this.volumes.shape[axis];
    return Math.min(Math.max(centre - 0.5 / this.zoom, 0), 1 - 1 / this.zoom);
  }

  paneAt({ offsetX: x, offsetY: y }) {
    return this.panes.find((p) => x >= p.x && x < p.x + p.width && y >= p.y && y < p.y + p.height);
  }

  centreOn(event) {
    const pane = this.paneAt(event);
    if (!pane) return;
    const shares = [(event.offsetX - pane.x) / pane.width, (event.offsetY - pane.y) / pane.height];
    shares.forEach((share, n) => {
      const axis = pane.axes[n], size = this.volumes.shape[axis];
      this.focus[axis] = size - 1 - Math.floor((this.start(axis) + share / this.zoom) * size);
    });
    this.draw();
  }

  nextWindow() {
    this.preset = (this.preset + 1) % CT_WINDOWS.length;
    [this.canvas.dataset.window, this.level, this.span] = CT_WINDOWS[this.preset];
    this.draw();
  }

  valueOf(tone) {
    return this.volumes.hounsfield?.[tone] ?? tone;
  }

  adjustWindow({ movementX, movementY }) {
    const [low, high] = [this.valueOf(0), this.valueOf(255)], pace = Math.max(this.span / 255, 1);
    this.span = Math.min(Math.max(this.span + pace * movementX, 8), 2 * (high - low));
    this.level = Math.min(Math.max(this.level + (pace * movementY) / 2, low), high);
    delete this.canvas.dataset.window;
    this.draw();
  }

  // Each row is a caption, the scans that it shows, and a function that gives a pixel's colour from
  // the two tones, its square's parity, and whether B has an edge there.
  rows() {
    const names = ["a", "b"].map((side, n) => {
      const turned = this.volumes.mirrored === n ? "  (shown mirrored, to match)" : "";
      return this.canvas.dataset[side] + (this.volumes.directions[n] ? turned : "  (no orientation in its header; turned to match)");
    });
    const windowed = Uint8ClampedArray.from({ length: 256 }, (_, tone) => ((this.valueOf(tone) - this.level) / this.span + 0.5) * 255);
    const grey = (tone) => windowed[tone] * 0x010101;
    const single = [(a) => grey(a), (a, b) => grey(b)];
    const difference = (a, b) => {
      const size = a && b ? Math.min(255, 3 * Math.abs(a - b)) : 0, base = Math.max(a, b) >> 3;
      const [strong, half] = [Math.max(size, base), Math.max(size * 0.6, base)];
      return a > b ? strong | (half << 8) | (base << 16) : base | (half << 8) | (strong << 16);
    };
    return {
      [SIDE_BY_SIDE]: [[names[0], [0], single[0]], [names[1], [1], single[1]]],
      [FLICKER]: [[names[this.tick], [this.tick], single[this.tick]]],
      [CHECKERBOARD]: [["Squares of A and B in turn: in one person, edges run on unbroken", [0, 1], (a, b, odd) => grey(odd ? b : a)]],
      // Two acquisitions differ in brightness whoever they show, so only copies get a difference.
      [DIFFERENCE]: ["copies" in this.canvas.dataset
        ? ["Orange where A is brighter, blue where B is", [0, 1], difference]
        : ["B's edges in orange on A: in one person, they follow A's own", [0, 1], (a, b, odd, edge) => (edge ? 0x2090ff : grey(a))]],
    }[this.mode];
  }

  draw() {
    const { canvas, volumes } = this, { clientWidth: width, clientHeight: height } = canvas;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const context = canvas.getContext("2d"), rows = this.rows();
    context.scale(devicePixelRatio, devicePixelRatio);
    context.imageSmoothingQuality = "high";
    const mm = volumes.shape.map((size, axis) => size * volumes.spacing[axis]);
    const across = PLANES.reduce((sum, { axes }) => sum + mm[axes[0]], 0), tall = Math.max(mm[1], mm[2]);
    const scale = Math.min((width - 32) / across, (height / rows.length - CAPTION - 4) / tall);
    const rowHeight = tall * scale + CAPTION + 4;
    this.panes = [];
    canvas.dataset.letters = rows.map(([, scans]) => this.letters(PLANES[0].axes, scans).join(" ")).join(", ");
    rows.forEach(([caption, scans, colour], row) => {
      const top = (height - rows.length * rowHeight) / 2 + row * rowHeight;
      let x = (width - across * scale - 16) / 2;
      Object.assign(context, { font: "600 14px system-ui", fillStyle: "#e4e7eb", textAlign: "left", textBaseline: "middle" });
      context.fillText(caption, x, top + CAPTION / 2);
      for (const plane of PLANES) {
        const [paneWidth, paneHeight] = [mm[plane.axes[0]] * scale, mm[plane.axes[1]] * scale];
        const pane = { ...plane, x, y: top + CAPTION + (tall * scale - paneHeight) / 2, width: paneWidth, height: paneHeight };
        const slice = this.slice(plane.axes, colour), corner = [this.start(plane.axes[0]) * slice.width, this.start(plane.axes[1]) * slice.height];
        context.drawImage(slice, ...corner, slice.width / this.zoom, slice.height / this.zoom, pane.x, pane.y, pane.width, pane.height);
        this.annotate(context, pane, this.letters(plane.axes, scans));
        this.panes.push(pane);
        x += paneWidth + 8;
      }
    });
    if (volumes.hounsfield) {
      Object.assign(context, { font: "13px system-ui", fillStyle: "#e4e7eb", textAlign: "right" });
      const numbers = `level ${Math.round(this.level)}, width ${Math.round(this.span)} HU`;
      context.fillText(`${canvas.dataset.window ?? "Window"}: ${numbers}`, width - 8, CAPTION / 2);
    }
    Object.assign(canvas.dataset, { focus: this.focus.join(), zoom: this.zoom, sharp: volumes.sharp });
  }

  // At the left, right, top and bottom. Where two scans share a row and disagree, A's comes first.
  letters([across, up], scans) {
    const own = scans.map((n) => this.volumes.directions[n]).filter(Boolean).map((ends) => ends[across] + ends[up]);
    return [0, 1, 2, 3].map((side) => [...new Set(own.map((letters) => letters[side]))].join("/"));
  }

  // The crests of a slice's strongest gradients, whichever side is the brighter.
  edges(tone, width, height) {
    const slopes = [0, 1].map(() => new Float32Array(width * height)), strength = new Float32Array(width * height);
    for (let y = 1; y < height - 1; y++) {
      for (let x = 1; x < width - 1; x++) {
        const at = y * width + x;
        [slopes[0][at], slopes[1][at]] = [tone(x + 1, y) - tone(x - 1, y), tone(x, y + 1) - tone(x, y - 1)];
        strength[at] = Math.hypot(slopes[0][at], slopes[1][at]);
      }
    }
    const least = Math.max(strength.toSorted()[Math.floor(strength.length * (1 - EDGE_SHARE))], 16);
    return strength.map((own, at) => {
      const step = Math.abs(slopes[0][at]) > Math.abs(slopes[1][at]) ? 1 : width;
      return own > least && own >= strength[at - step] && own > strength[at + step];
    });
  }

  slice([across, up, through], colour) {
    const { shape, spacing, a, b } = this.volumes, strides = [shape[1] * shape[2], shape[2], 1];
    const [width, height] = [shape[across], shape[up]];
    const image = new ImageData(width, height), pixels = new Uint32Array(image.data.buffer);
    const place = (x, y) => this.focus[through] * strides[through] + (height - 1 - y) * strides[up] + (width - 1 - x) * strides[across];
    const edges = this.mode === DIFFERENCE ? this.edges((x, y) => b[place(x, y)], width, height) : [];
    for (let y = 0; y < height; y++) {
      for (let x = 0; x < width; x++) {
        const at = place(x, y);
        const odd = (((x * spacing[across]) / SQUARE_MM) ^ ((y * spacing[up]) / SQUARE_MM)) & 1;
        pixels[y * width + x] = 0xff000000 | colour(a[at], b[at], odd, edges[y * width + x]);
      }
    }
    const canvas = new OffscreenCanvas(width, height);
    canvas.getContext("2d").putImageData(image, 0, 0);
    return canvas;
  }

  // Marks at the edges show where the other planes cut, without covering the anatomy.
  annotate(context, { axes, x, y, width, height }, letters) {
    const { shape } = this.volumes;
    const [u, v] = axes.map((axis) => (1 - (this.focus[axis] + 0.5) / shape[axis] - this.start(axis)) * this.zoom);
    Object.assign(context, { font: "12px system-ui", fillStyle: "#6cb2f5", textAlign: "center" });
    for (const end of [0, 1]) {
      context.fillRect(x + u * width, y + end * (height - 7), 1, 7);
      context.fillRect(x + end * (width - 7), y + v * height, 7, 1);
    }
    context.fillStyle = "#f2c063";
    const places = [[x + 14, y + height / 2], [x + width - 14, y + height / 2], [x + width / 2, y + 15], [x + width / 2, y + height - 15]];
    Object.assign(context, { strokeStyle: "#000", lineWidth: 3 });
    places.push([x + 28, y + height - 10]);
    [...letters, `${this.focus[axes[2]] + 1}/${shape[axes[2]]}`].forEach((text, n) => {
      context.strokeText(text, ...places[n]);
      context.fillText(text, ...places[n]);
    });
  }
}
