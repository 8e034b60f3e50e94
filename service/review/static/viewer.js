// Draws two aligned volumes in three planes, as radiologists read them: the patient's left on the right.

export const SIDE_BY_SIDE = 0, FLICKER = 1, CHECKERBOARD = 2, DIFFERENCE = 3;
const FLICKER_MS = 450, SQUARE_MM = 24, CAPTION = 22;
// Axes across, up and through each plane, and the letters at its left, right, top and bottom.
// Volumes are RAS+, so both screen axes run against their index.
const PLANES = [
  { axes: [0, 1, 2], letters: "RLAP" },
  { axes: [0, 2, 1], letters: "RLSI" },
  { axes: [1, 2, 0], letters: "APSI" },
];
// Name, level and width in Hounsfield units.
const CT_WINDOWS = [["Soft tissue", 40, 400], ["Bone", 400, 1800], ["Lung", -600, 1500], ["Brain", 40, 80]];

export async function fetchVolumes(url) {
  const reply = await fetch(url);
  if (!reply.ok) throw new Error((await reply.json()).detail);
  const bytes = new Uint8Array(await reply.arrayBuffer()), half = bytes.length / 2;
  return { ...JSON.parse(reply.headers.get("X-Geometry")), a: bytes.subarray(0, half), b: bytes.subarray(half) };
}

export class Viewer {
  constructor(canvas, volumes, mode) {
    Object.assign(this, { canvas, volumes, mode, focus: [...volumes.focus], tick: 0, panes: [], level: 127.5, span: 255, preset: -1 });
    if (volumes.hounsfield) this.nextWindow();
    this.timer = setInterval(() => { this.tick ^= 1; if (this.mode === FLICKER) this.draw(); }, FLICKER_MS);
    this.observer = new ResizeObserver(() => this.draw());
    this.observer.observe(canvas);
    canvas.onwheel = (event) => {
      event.preventDefault();
      const pane = this.paneAt(event);
      if (pane && event.deltaY) this.step(pane.axes[2], -Math.sign(event.deltaY));
    };
    canvas.onpointerdown = canvas.onpointermove = (event) => {
      if (event.buttons === 1) this.centreOn(event);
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

  paneAt({ offsetX: x, offsetY: y }) {
    return this.panes.find((p) => x >= p.x && x < p.x + p.width && y >= p.y && y < p.y + p.height);
  }

  centreOn(event) {
    const pane = this.paneAt(event);
    if (!pane) return;
    const shares = [(event.offsetX - pane.x) / pane.width, (event.offsetY - pane.y) / pane.height];
    shares.forEach((share, n) => {
      const size = this.volumes.shape[pane.axes[n]];
      this.focus[pane.axes[n]] = size - 1 - Math.floor(share * size);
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

  // Each row is a caption and a function from the two tones, and a square's parity, to a colour.
  rows() {
    const names = ["a", "b"].map((side, n) => this.canvas.dataset[side] + (this.volumes.mirrored === n ? "  (shown mirrored, to match)" : ""));
    const windowed = Uint8ClampedArray.from({ length: 256 }, (_, tone) => ((this.valueOf(tone) - this.level) / this.span + 0.5) * 255);
    const grey = (tone) => windowed[tone] * 0x010101;
    const single = [(a) => grey(a), (a, b) => grey(b)];
    const difference = (a, b) => {
      const size = a && b ? Math.min(255, 3 * Math.abs(a - b)) : 0, base = Math.max(a, b) >> 3;
      const [strong, half] = [Math.max(size, base), Math.max(size * 0.6, base)];
      return a > b ? strong | (half << 8) | (base << 16) : base | (half << 8) | (strong << 16);
    };
    return {
      [SIDE_BY_SIDE]: [[names[0], single[0]], [names[1], single[1]]],
      [FLICKER]: [[names[this.tick], single[this.tick]]],
      [CHECKERBOARD]: [["Squares of A and B in turn: in one person, edges run on unbroken", (a, b, odd) => grey(odd ? b : a)]],
      [DIFFERENCE]: [["Orange where A is brighter, blue where B is: in one person, little of either", difference]],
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
    rows.forEach(([caption, colour], row) => {
      const top = (height - rows.length * rowHeight) / 2 + row * rowHeight;
      let x = (width - across * scale - 16) / 2;
      Object.assign(context, { font: "600 14px system-ui", fillStyle: "#e4e7eb", textAlign: "left", textBaseline: "middle" });
      context.fillText(caption, x, top + CAPTION / 2);
      for (const plane of PLANES) {
        const [paneWidth, paneHeight] = [mm[plane.axes[0]] * scale, mm[plane.axes[1]] * scale];
        const pane = { ...plane, x, y: top + CAPTION + (tall * scale - paneHeight) / 2, width: paneWidth, height: paneHeight };
        context.drawImage(this.slice(plane.axes, colour), pane.x, pane.y, pane.width, pane.height);
        this.annotate(context, pane);
        this.panes.push(pane);
        x += paneWidth + 8;
      }
    });
    if (volumes.hounsfield) {
      Object.assign(context, { font: "13px system-ui", fillStyle: "#e4e7eb", textAlign: "right" });
      const numbers = `level ${Math.round(this.level)}, width ${Math.round(this.span)} HU`;
      context.fillText(`${canvas.dataset.window ?? "Window"}: ${numbers}`, width - 8, CAPTION / 2);
    }
    canvas.dataset.focus = this.focus.join();
  }

  slice([across, up, through], colour) {
    const { shape, spacing, a, b } = this.volumes, strides = [shape[1] * shape[2], shape[2], 1];
    const [width, height] = [shape[across], shape[up]];
    const image = new ImageData(width, height), pixels = new Uint32Array(image.data.buffer);
    for (let y = 0; y < height; y++) {
      const start = this.focus[through] * strides[through] + (height - 1 - y) * strides[up];
      for (let x = 0; x < width; x++) {
        const at = start + (width - 1 - x) * strides[across];
        const odd = (((x * spacing[across]) / SQUARE_MM) ^ ((y * spacing[up]) / SQUARE_MM)) & 1;
        pixels[y * width + x] = 0xff000000 | colour(a[at], b[at], odd);
      }
    }
    const canvas = new OffscreenCanvas(width, height);
    canvas.getContext("2d").putImageData(image, 0, 0);
    return canvas;
  }

  // Marks at the edges show where the other planes cut, without covering the anatomy.
  annotate(context, { axes, letters, x, y, width, height }) {
    const [u, v] = [0, 1].map((n) => 1 - (this.focus[axes[n]] + 0.5) / this.volumes.shape[axes[n]]);
    Object.assign(context, { font: "12px system-ui", fillStyle: "#6cb2f5", textAlign: "center" });
    for (const end of [0, 1]) {
      context.fillRect(x + u * width, y + end * (height - 7), 1, 7);
      context.fillRect(x + end * (width - 7), y + v * height, 7, 1);
    }
    context.fillStyle = "#f2c063";
    const places = [[x + 14, y + height / 2], [x + width - 14, y + height / 2], [x + width / 2, y + 15], [x + width / 2, y + height - 15]];
    Object.assign(context, { strokeStyle: "#000", lineWidth: 3 });
    places.forEach((place, n) => {
      context.strokeText(letters[n], ...place);
      context.fillText(letters[n], ...place);
    });
  }
}
