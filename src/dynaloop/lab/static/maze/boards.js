// The three pictures of one agent. A pair is numbered 4 * cell + action.

import { colours, disc, font, label, line, surface } from "../common/paint.js";

export const MOVES = [
  { name: "up", x: 0, y: -1 },
  { name: "right", x: 1, y: 0 },
  { name: "down", x: 0, y: 1 },
  { name: "left", x: -1, y: 0 },
];
export const cellOf = (pair) => pair >> 2;
export const moveOf = (pair) => MOVES[pair & 3];
export const ofCell = (values, cell) => values.slice(4 * cell, 4 * cell + 4);

const FADED_AFTER_STEPS = 3000;
const LARGE_CHANGE = 0.02; // as a share of the largest value

class Board {
  constructor(canvas, width, grid) {
    this.columns = grid[0].length;
    this.size = width / this.columns;
    Object.assign(this, surface(canvas, width, this.size * grid.length));
    this.marks = [...grid.join("")];
  }

  /** A cell's centre, or a point `reach` cells from it along `move`. */
  at(cell, move = MOVES[0], reach = 0) {
    const x = (cell % this.columns) + 0.5 + move.x * reach;
    const y = Math.floor(cell / this.columns) + 0.5 + move.y * reach;
    return [x * this.size, y * this.size];
  }

  square(cell, inset) {
    const [x, y] = this.at(cell);
    const half = this.size / 2 - inset;
    this.pen.beginPath();
    this.pen.roundRect(x - half, y - half, 2 * half, 2 * half, inset ? this.size / 9 : 0);
  }

  fill(cell, colour, inset = 0) {
    this.square(cell, inset);
    Object.assign(this.pen, { fillStyle: colour }).fill();
  }

  outline(cell, colour) {
    this.square(cell, 1.5);
    Object.assign(this.pen, { strokeStyle: colour, lineWidth: 2 }).stroke();
  }

  rule() {
    const { pen, size, width, height } = this;
    pen.fillStyle = colours.well;
    for (let x = size; x < width - 1; x += size) pen.fillRect(Math.round(x), 0, 1, height);
    for (let y = size; y < height - 1; y += size) pen.fillRect(0, Math.round(y), width, 1);
  }

  arrow(cell, move, from, to, colour, width) {
    const [x, y] = this.at(cell, move, to);
    const barb = this.size * 0.11;
    const side = (turn) => [
      x - barb * (move.x + turn * move.y),
      y - barb * (move.y + turn * move.x),
    ];
    line(this.pen, [this.at(cell, move, from), [x, y], side(1), [x, y], side(-1)], colour, width);
  }

  /** Walls and goals. */
  features(wall, flag) {
    const { pen, size } = this;
    this.marks.forEach((mark, cell) => {
      if (mark === "#") this.fill(cell, wall, 1);
      if (mark !== "G") return;
      const [x, y] = this.at(cell);
      const point = ([right, down]) => [x + right * size, y + down * size];
      const shape = [
        [-0.16, 0.28],
        [-0.16, -0.28],
        [0.25, -0.11],
        [-0.16, 0.06],
      ];
      line(pen, shape.map(point), flag, size / 16);
      Object.assign(pen, { fillStyle: flag }).fill();
    });
  }
}

export function drawWorld(canvas, { width }, view, cursor) {
  const board = new Board(canvas, width, view.grid);
  const { pen, size } = board;
  pen.fillStyle = colours.real;
  view.ages.forEach((age, pair) => {
    if (age < 0 || board.marks[cellOf(pair)] === "#") return;
    const freshness = Math.max(0, 1 - Math.log1p(age) / Math.log(FADED_AFTER_STEPS));
    const [x, y] = board.at(cellOf(pair), moveOf(pair), 0.5);
    const [across, down] = [moveOf(pair).y, moveOf(pair).x].map((part) => (part * size) / 2);
    pen.globalAlpha = 0.04 + 0.66 * freshness ** 2;
    pen.beginPath();
    pen.moveTo(...board.at(cellOf(pair)));
    pen.lineTo(x + across, y + down);
    pen.lineTo(x - across, y - down);
    pen.fill();
  });
  pen.globalAlpha = 1;
  board.rule();
  board.features(colours.wall, colours.ink);
  pen.font = font(size * 0.42, 700);
  board.marks.forEach(
    (mark, cell) => mark === "S" && label(pen, "S", ...board.at(cell), colours.ink),
  );
  disc(pen, ...board.at(view.cell), size * 0.3, colours.real, colours.card, size / 12);
  if (cursor !== null) board.outline(cursor, colours.ink);
}

function drawFog(board) {
  const { pen, size } = board;
  const unknown = [...board.marks.keys()].filter((cell) => board.marks[cell] === "?");
  for (const cell of unknown) board.fill(cell, colours.fog);
  pen.beginPath();
  for (const [x, y] of unknown.map((cell) => board.at(cell).map((centre) => centre - size / 2))) {
    for (let along = size / 3; along < 1.9 * size; along += size / 3) {
      const [far, near] = [Math.min(along, size), Math.max(along - size, 0)];
      pen.moveTo(x + far, y + near);
      pen.lineTo(x + near, y + far);
    }
  }
  Object.assign(pen, { strokeStyle: colours["fog-line"], lineWidth: 1 }).stroke();
}

function drawNoModel({ pen, width, height }) {
  Object.assign(pen, { fillStyle: colours.well }).fillRect(0, 0, width, height);
  pen.font = font(14, 600);
  label(pen, "No model", width / 2, height / 2 - 18, colours.ink);
  pen.font = font(12);
  label(pen, "It learns only from the", width / 2, height / 2 + 3);
  label(pen, "step it has just taken.", width / 2, height / 2 + 20);
}

export function drawBelief(canvas, { width, height }, view, cursor) {
  if (!view.model_view) return drawNoModel(surface(canvas, width, height));
  const board = new Board(canvas, width, view.model_view.grid);
  const { pen, size } = board;
  board.rule();
  drawFog(board);
  board.features(colours["believed-wall"], colours.imagined);
  const largeChange = LARGE_CHANGE * Math.max(...view.q.map(Math.abs)) || 1;
  for (const [pair, change] of view.imagined) {
    const strength = Math.min(1, Math.sqrt(Math.abs(change) / largeChange));
    pen.globalAlpha = 0.45 + 0.55 * strength;
    board.arrow(
      cellOf(pair),
      moveOf(pair),
      0.08,
      0.4,
      colours.imagined,
      size * (0.04 + 0.05 * strength),
    );
  }
  pen.globalAlpha = 1;
  for (const pair of view.model_view.wrong) {
    const [x, y] = board.at(cellOf(pair), moveOf(pair), 0.32);
    const arm = size * 0.07;
    disc(pen, x, y, size * 0.2, colours.real, colours.card, 1.5);
    line(
      pen,
      [
        [x - arm, y - arm],
        [x + arm, y + arm],
      ],
      colours.card,
      size / 20,
    );
    line(
      pen,
      [
        [x - arm, y + arm],
        [x + arm, y - arm],
      ],
      colours.card,
      size / 20,
    );
  }
  if (cursor !== null) board.outline(cursor, colours.ink);
}

/** Returns the values that the two ends of the colour scale stand for. */
export function drawValues(canvas, { width }, view, cursor) {
  const board = new Board(canvas, width, view.grid);
  const { pen, size, marks } = board;
  const visited = [...marks.keys()].filter(
    (cell) => !"#G".includes(marks[cell]) && Math.max(...ofCell(view.ages, cell)) >= 0,
  );
  const values = visited.map((cell) => Math.max(...ofCell(view.q, cell)));
  const [low, high] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 0];
  visited.forEach((cell, index) => {
    if (values[index] === 0) return;
    pen.globalAlpha = 0.12 + 0.88 * ((values[index] - low) / (high - low || 1)) ** 0.6;
    board.fill(cell, colours.value);
  });
  pen.globalAlpha = 1;
  board.rule();
  board.features(colours.rule, colours.ink);
  visited.forEach((cell, index) => {
    const best = MOVES.filter((_, action) => view.q[4 * cell + action] === values[index]);
    if (best.length === MOVES.length) return disc(pen, ...board.at(cell), size / 22, colours.soft);
    const [from, to] = best.length > 1 ? [0, 0.36] : [-0.2, 0.22];
    for (const move of best) board.arrow(cell, move, from, to, colours.ink, size / 24);
  });
  if (cursor !== null) board.outline(cursor, colours.ink);
  return [low, high];
}
