// The race's two live curves.

import { chart } from "../common/chart.js";
import { $ } from "../common/dom.js";

const lines = [{ colour: "ink" }, { colour: "rival", dash: [5, 3] }];

const goals = chart($("#goals-chart"), {
  lines,
  height: 140,
  least: 100,
  yScale: { range: (_, __, most) => [0, Math.max(4, 1.05 * most)] },
  yAxis: { incrs: [1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 50_000] },
});
const lengths = chart($("#lengths-chart"), {
  lines: lines.map((style) => ({ ...style, width: 1.5 })),
  height: 130,
  least: 10,
  yScale: {
    distr: 3,
    range: (_, least, most) => [least && least < 10 ? 1 : 10, Math.max(1000, 1.1 * most)],
  },
  yAxis: {
    splits: (_, __, least, most) =>
      [1, 10, 100, 1e3, 1e4, 1e5].filter((n) => n >= least && n <= most),
    filter: (_, ticks) => ticks,
  },
});

export function drawCurves({ sides, curve_steps: steps, edited_at: edits, setup }) {
  const curves = Object.values(sides).map((side) => side.curves);
  const scheduled =
    setup.later_layout && setup.change_after <= steps.at(-1) ? [setup.change_after] : [];
  const changes = [...scheduled, ...edits];
  $("#rule-key").hidden = !changes.length;
  goals(
    curves.map((curve) => [steps, curve.goals]),
    changes,
  );
  lengths(curves.map((curve) => [curve.episodes, curve.lengths]));
}
