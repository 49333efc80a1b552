// The collected data, the cost curves and the cost surfaces.

import { chart } from "../common/chart.js";
import { $, element, fixed } from "../common/dom.js";
import { colours, disc, label, line, repaintWith, surface } from "../common/paint.js";

const BANDS = 12;
let shown = null;
let drawCurves = null;

/** Round numbers from `low` to `high`, at most about `most` of them. */
export function ticks(low, high, most) {
  const power = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (factor * power) <= most);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, n) => (first + n) * step);
}

/** Axes from minus to plus each `reach`. Returns the box, and a map from values to pixels. */
function axes({ pen, width, height }, reach, titles) {
  const box = { left: 34, top: 6, width: width - 40, height: height - 40 };
  const place = ([x, y]) => [
    box.left + (box.width * (1 + x / reach[0])) / 2,
    box.top + (box.height * (1 - y / reach[1])) / 2,
  ];
  const text = (tick) => fixed(tick, tick % 1 ? 1 : 0);
  for (const x of ticks(-reach[0], reach[0], 5)) label(pen, text(x), place([x, 0])[0], height - 24);
  for (const y of ticks(-reach[1], reach[1], 5))
    label(pen, text(y), 29, place([0, y])[1], colours.soft, "right");
  label(pen, titles[0], box.left + box.width / 2, height - 8);
  pen.save();
  pen.rotate(-Math.PI / 2);
  label(pen, titles[1], -box.top - box.height / 2, 6);
  pen.restore();
  Object.assign(pen, { strokeStyle: colours.rule, lineWidth: 1 });
  pen.strokeRect(box.left, box.top, box.width, box.height);
  return { box, place };
}

function drawData({ states, next_states: nextStates }) {
  const sheet = surface($("#data"));
  const every = [...states, ...nextStates];
  const reach = [0, 1].map(
    (axis) => 1.1 * Math.max(...every.map((state) => Math.abs(state[axis]))),
  );
  const { place } = axes(sheet, reach, ["position (m)", "velocity (m/s)"]);
  sheet.pen.globalAlpha = 0.4;
  states.forEach((state, row) =>
    line(sheet.pen, [state, nextStates[row]].map(place), colours.real, 1.2),
  );
  sheet.pen.globalAlpha = 1;
  for (const state of every) disc(sheet.pen, ...place(state), 2.2, colours.real);
}

function drawCoverage({ diagnostics, recipe }) {
  const { pen, width } = surface($("#coverage"));
  const force = diagnostics.coverage.find(({ name }) => name === "force");
  const toX = (newtons) => 112 + ((width - 180) * (1 + newtons / recipe.force_limit)) / 2;
  const rows = [
    ["Forces recorded", force.data, colours.real, 18],
    ["Forces imagined", force.imagined, colours.imagined, 44],
  ];
  for (const [title, range, colour, y] of rows) {
    const across = (ends) => ends.map((newtons) => [toX(newtons), y]);
    label(pen, title, 0, y, colours.soft, "left");
    line(pen, across([-recipe.force_limit, recipe.force_limit]), colours.well, 8);
    line(pen, across(range), colour, 8);
    label(pen, `±${fixed(Math.max(...range.map(Math.abs)), 2)} N`, width, y, colour, "right");
  }
}

/** The grid of costs as bands of one colour, smoothed between its points. */
function bands(costs, size) {
  const finite = costs.flat().filter(Number.isFinite);
  const [low, high] = [Math.min(...finite), Math.max(...finite)];
  const shares = costs.map((row) =>
    row.map((cost) => Math.sqrt(((cost ?? high) - low) / (high - low || 1))),
  );
  const last = costs.length - 1;
  const image = new ImageData(size, size);
  for (let y = 0; y < size; y++) {
    const up = (last * (size - y - 0.5)) / size;
    const [below, above, share] = [shares[Math.floor(up)], shares[Math.floor(up) + 1], up % 1];
    const row = below.map((value, column) => value + share * (above[column] - value));
    for (let x = 0; x < size; x++) {
      const along = (last * (x + 0.5)) / size;
      const column = Math.floor(along);
      const value = row[column] + (along - column) * (row[column + 1] - row[column]);
      image.data[4 * (y * size + x) + 3] = 170 * (1 - Math.ceil(value * BANDS) / BANDS) ** 1.4;
    }
  }
  return image;
}

function drawSurface(world, colour, { surfaces, curves }) {
  const sheet = surface($(`#surface-${world}`));
  const { pen } = sheet;
  const reach = surfaces.axis.at(-1);
  const { box, place } = axes(sheet, [reach, reach], ["position weight", "velocity weight"]);
  const size = Math.max(1, Math.round(box.width));
  const stencil = element("canvas", { width: size, height: size }).getContext("2d");
  stencil.putImageData(bands(surfaces[world], size), 0, 0);
  Object.assign(stencil, { globalCompositeOperation: "source-in", fillStyle: colour });
  stencil.fillRect(0, 0, size, size);
  pen.drawImage(stencil.canvas, box.left, box.top, box.width, box.height);
  const [simulator, imagined] = [curves.simulator, curves.imagined].map(({ weights }) =>
    weights.map(place),
  );
  line(pen, simulator, colours.ink, 1.5, [1, 4]);
  line(pen, imagined, colours.card, 5);
  line(pen, imagined, colours.imagined, 2);
  disc(pen, ...simulator.at(-1), 7.5, null, colours.ink, 1.8);
  disc(pen, ...imagined.at(-1), 5, colours.imagined, colours.card, 1.5);
}

function draw() {
  if (!shown) return;
  drawData(shown.details.transitions);
  drawCoverage(shown.summary);
  drawSurface("imagined", colours.imagined, shown.details);
  drawSurface("true", colours.real, shown.details);
}

export function showPlots(result) {
  shown = result;
  draw();
  drawCurves ??= chart($("#curves"), {
    height: 262,
    least: 5,
    lines: [
      { colour: "real", width: 3.5 },
      { colour: "soft", dash: [2, 4] },
      { colour: "imagined", dash: [7, 6], width: 2.5 },
    ],
    yAxis: { size: 44, space: 40 },
  });
  const { imagined, simulator } = result.details.curves;
  const costs = [imagined.true, simulator.true, imagined.imagined];
  drawCurves(costs.map((values) => [[...values.keys()], values]));
}

repaintWith($("#data"), draw);
