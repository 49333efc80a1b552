// Line charts, drawn by uPlot in the lab's style.

import { count } from "./dom.js";
import { colours, font, line, repaintWith } from "./paint.js";

const WHOLE_STEPS = [0, 1, 2, 3, 4, 5].flatMap((power) => [1, 2, 5].map((n) => n * 10 ** power));
const compact = (number) => (number >= 10_000 ? `${number / 1000}k` : count(number));

function axis(extra) {
  return {
    font: font(11),
    stroke: () => colours.soft,
    grid: { stroke: () => colours.well, width: 1 },
    ticks: { show: false },
    values: (_, ticks) => ticks.map((tick) => (tick === null ? "" : compact(tick))),
    ...extra,
  };
}

/**
 * Each of `lines` names a colour, and may have a `dash`. Returns a function that takes an
 * [xs, ys] pair for each line, and the x positions at which to draw a rule.
 */
export function chart(node, { lines, height, least, yScale, yAxis }) {
  let rules = [];
  const drawRules = ({ ctx, bbox }) => {
    for (const x of rules.map((at) => plot.valToPos(at, "x", true))) {
      const ends = [bbox.top, bbox.top + bbox.height].map((y) => [x, y]);
      line(ctx, ends, colours.soft, devicePixelRatio, [2 * devicePixelRatio, 4 * devicePixelRatio]);
    }
  };
  const series = lines.map(({ colour, dash = [], width = 2 }) => ({
    stroke: () => colours[colour],
    dash: dash.map((length) => length * devicePixelRatio),
    width,
    spanGaps: true,
    points: { show: (_, index) => plot.data[index].filter(Number.isFinite).length === 1, size: 5 },
  }));
  const options = {
    width: node.clientWidth,
    height,
    padding: [8, 18, 0, 0],
    cursor: { show: false },
    scales: { x: { time: false, range: (_, __, most) => [0, Math.max(most, least)] }, y: yScale },
    axes: [
      axis({ size: 22, gap: 6, grid: { show: false }, incrs: WHOLE_STEPS }),
      axis({ size: 40, space: 26, ...yAxis }),
    ],
    series: [{}, ...series],
    hooks: { drawAxes: [drawRules] },
  };
  const plot = new uPlot(options, [[0], ...lines.map(() => [null])], node);
  repaintWith(node, () => plot.setSize({ width: node.clientWidth, height }));
  return (pairs, rulesAt = []) => {
    rules = rulesAt;
    plot.setData(uPlot.join([...pairs, [[0]]]));
  };
}
