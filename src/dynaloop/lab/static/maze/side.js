// One agent's card: its controls, figures and boards, and drawing on them.

import { $, $$, count, element, fixed, plural, setText, slider } from "../common/dom.js";
import { repaintWith } from "../common/paint.js";
import { drawBelief, drawValues, drawWorld } from "./boards.js";
import { cellFacts, working } from "./numbers.js";

const OWN_SLIDERS = {
  planning_steps: { label: "Planning steps n", min: 0, max: 200 },
  kappa: { label: "Curiosity κ", stops: [0, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1] },
  simulations: { label: "Simulations", min: 1, max: 200 },
  rollout_depth: { label: "Rollout depth", min: 0, max: 50 },
};
const ARROWS = { ArrowUp: [-1, 0], ArrowRight: [0, 1], ArrowDown: [1, 0], ArrowLeft: [0, -1] };
const inspector = $("#inspector");
const within = (value, size) => Math.max(0, Math.min(size - 1, value));

function modelNote(modelView) {
  if (!modelView) return "";
  const { wrong, known, moves } = modelView;
  return wrong.length
    ? `wrong about ${plural(wrong.length, "move")}`
    : `knows ${known} of ${moves} moves`;
}

export class Side {
  /** `on` has the callbacks `choose(agent)`, `tune(changes)` and `paint(cells, mark)`. */
  constructor(name, agents, on) {
    Object.assign(this, { agents, on, root: $(`#side-${name}`), cursor: null, stroke: null });
    this.root.append($("#side").content.cloneNode(true));
    $(".badge", this.root).append(name.toUpperCase());
    this.select = Object.assign($(".agent", this.root), { ariaLabel: this.root.ariaLabel });
    for (const [value, { title }] of Object.entries(agents)) {
      this.select.append(element("option", { value }, title));
    }
    this.select.addEventListener("change", () => on.choose(this.select.value));
    this.sliders = Object.entries(OWN_SLIDERS).map(([setting, options]) => {
      const made = slider(options, (value) => on.tune({ [setting]: value }));
      $(".own", this.root).append(made.root);
      return { setting, ...made };
    });
    const figures = $$("[data-figure]", this.root);
    this.figures = Object.fromEntries(figures.map((node) => [node.dataset.figure, node]));
    this.canvases = [this.world, this.belief, this.values] = $$("canvas", this.root);
    this.working = $(".working", this.root);
    this.listenForPointing();
    this.listenForDrawing();
    this.listenForKeys();
    repaintWith(this.root, () => this.view && (this.measure(), this.draw()));
  }

  showSetup(entrant, { grid, model_view: modelView }) {
    this.select.value = entrant.agent;
    for (const { setting, root, show } of this.sliders) {
      root.hidden = !this.agents[entrant.agent].controls.includes(setting);
      show(entrant[setting]);
    }
    [this.rows, this.columns] = [grid.length, grid[0].length];
    this.root.classList.toggle("no-model", !modelView);
    this.root.style.setProperty("--shape", `${this.columns} / ${this.rows}`);
    this.measure();
  }

  // Kept, because reading a size in every frame would force a layout.
  measure() {
    this.boxes = this.canvases.map((canvas) => canvas.getBoundingClientRect());
  }

  show(view, gamma) {
    // An edit while paused leaves the latest step's sums standing.
    if (view.step) this.working.replaceChildren(...working(view, gamma));
    if (view.step || view.budget.real !== this.view?.budget.real) this.working.hidden = !view.step;
    this.view = view;
    const { figures } = this;
    setText(figures.real, count(view.budget.real));
    setText(figures.imagined, count(view.budget.imagined));
    setText(figures.goals, count(view.curves.goals.at(-1)));
    setText(figures.length, view.curves.last_length ? count(view.curves.last_length) : "–");
    setText(figures.model, modelNote(view.model_view));
    figures.model.classList.toggle("mistaken", view.model_view?.wrong.length > 0);
    const rows = view.model_view?.grid.join(" ");
    this.belief.ariaLabel = rows ? `The imagined world, row by row: ${rows}` : "It has no model";
    this.draw();
  }

  draw() {
    const { view, boxes, cursor } = this;
    drawWorld(this.world, boxes[0], view, cursor);
    drawBelief(this.belief, boxes[1], view, cursor);
    const [low, high] = drawValues(this.values, boxes[2], view, cursor);
    setText(this.figures.low, fixed(low, 2));
    setText(this.figures.high, fixed(high, 2));
    if (cursor !== null) inspector.replaceChildren(cellFacts(view, cursor));
  }

  /** Moves the cursor. With a `canvas`, that cell's numbers appear just outside it. */
  point(cell, canvas = null) {
    this.cursor = cell;
    this.draw();
    inspector.hidden = !canvas;
    if (!canvas) return;
    const { left, top, bottom } = canvas.getBoundingClientRect();
    const { offsetWidth: width, offsetHeight: height } = inspector;
    const y = bottom + height + 6 > innerHeight ? top - height - 6 : bottom + 6;
    inspector.style.left = `${Math.max(4, Math.min(left, innerWidth - width - 20))}px`;
    inspector.style.top = `${scrollY + y}px`;
  }

  cellAt(row, column) {
    return within(row, this.rows) * this.columns + within(column, this.columns);
  }

  cellUnder({ currentTarget, clientX, clientY }) {
    const { left, top, width } = currentTarget.getBoundingClientRect();
    const size = width / this.columns;
    return this.cellAt(Math.floor((clientY - top) / size), Math.floor((clientX - left) / size));
  }

  rowAndColumn(cell) {
    return [Math.floor(cell / this.columns), cell % this.columns];
  }

  /** A stroke of the wall tool that begins on a wall erases. */
  markFor(cell) {
    const tool = $("#tools :checked").value;
    return tool === "#" && this.view.grid.join("")[cell] === "#" ? "." : tool;
  }

  /** Paints every cell on the way, since a quick pointer skips some. */
  extendStroke(cell) {
    const [from, to] = [this.stroke.last, cell].map((end) => this.rowAndColumn(end));
    const length = Math.max(Math.abs(to[0] - from[0]), Math.abs(to[1] - from[1]), 1);
    const along = (step) =>
      from.map((start, axis) => Math.round(start + ((to[axis] - start) * step) / length));
    const cells = Array.from({ length: length + 1 }, (_, step) => this.cellAt(...along(step)));
    this.on.paint(cells, this.stroke.mark);
    Object.assign(this.stroke, { last: cell, painted: true });
  }

  handle(canvas, type, respond) {
    canvas.addEventListener(type, (event) => this.view && respond(event));
  }

  listenForPointing() {
    for (const canvas of this.canvases) {
      this.handle(canvas, "pointermove", (event) => {
        const cell = this.cellUnder(event);
        if (this.stroke && cell !== this.stroke.last) this.extendStroke(cell);
        if (cell !== this.cursor) this.point(cell, this.stroke ? null : canvas);
      });
      // A finger leaves as it lifts, and the numbers that it asked for should stay.
      this.handle(
        canvas,
        "pointerleave",
        ({ pointerType }) => pointerType === "touch" || this.point(null),
      );
    }
    addEventListener("pointerdown", () => this.cursor === null || this.point(null), true);
    for (const canvas of [this.belief, this.values]) {
      this.handle(canvas, "pointerdown", (event) => this.point(this.cellUnder(event), canvas));
    }
  }

  listenForDrawing() {
    this.handle(this.world, "pointerdown", (event) => {
      if (event.button) return;
      const cell = this.cellUnder(event);
      this.world.setPointerCapture(event.pointerId);
      this.stroke = { mark: this.markFor(cell), last: cell };
      // A finger may be about to scroll, so it draws only once it lifts or slides.
      if (event.pointerType === "touch") return;
      this.extendStroke(cell);
      this.point(cell);
    });
    this.handle(
      this.world,
      "pointerup",
      () => this.stroke && !this.stroke.painted && this.extendStroke(this.stroke.last),
    );
    this.handle(this.world, "lostpointercapture", () => (this.stroke = null));
  }

  listenForKeys() {
    this.handle(
      this.world,
      "focus",
      () => this.world.matches(":focus-visible") && this.point(this.view.cell, this.world),
    );
    this.handle(this.world, "blur", () => this.point(null));
    this.handle(this.world, "keydown", (event) => {
      const cell = this.cursor ?? this.view.cell;
      if (event.key in ARROWS) {
        const moved = this.rowAndColumn(cell).map((at, axis) => at + ARROWS[event.key][axis]);
        this.point(this.cellAt(...moved), this.world);
      } else if (event.key === "Enter" && this.cursor !== null) {
        this.on.paint([cell], this.markFor(cell));
      } else return;
      event.preventDefault();
    });
  }
}
