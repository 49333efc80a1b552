// The animation: each policy's measured trajectory as a cart, and the model's as its ghost.

import { $, fixed, slider } from "../common/dom.js";
import { colours, disc, font, label, line, repaintWith, surface } from "../common/paint.js";
import { ticks } from "./plots.js";
import { POLICIES } from "./words.js";

const LANE = 76;
const SLOWDOWN = 1.6;
const REST_SECONDS = 1.2;
const canvas = $("#carts");
const time = slider(
  { label: "Time", min: 0, max: 2, step: 0.02, format: (t) => `${t.toFixed(1)} s` },
  seek,
);
const state = { lanes: [], dt: 0.1, seconds: 0, duration: 2, request: null, inView: true };

function between(values, step) {
  const index = Math.min(Math.floor(step), values.length - 2);
  return values[index] + (step - index) * (values[index + 1] - values[index]);
}

function drawCart(pen, x, ground, colour, ghost) {
  const grow = ghost ? 3 : 0;
  pen.beginPath();
  pen.roundRect(x - 20 - grow, ground - 25 - grow, 40 + 2 * grow, 18 + 2 * grow, 4 + grow);
  Object.assign(pen, { fillStyle: colour, strokeStyle: colour, lineWidth: 1.8 });
  pen.globalAlpha = ghost ? 0.14 : 1;
  pen.fill();
  pen.globalAlpha = 1;
  pen.setLineDash([4, 4]);
  if (ghost) pen.stroke();
  pen.setLineDash([]);
  for (const side of [-11, 11]) disc(pen, x + side, ground - 5.5, 4.5, colours.card, colour, 1.8);
}

function drawForce(pen, x, y, newtons) {
  if (Math.abs(newtons) < 0.05) return;
  const way = Math.sign(newtons);
  const [tail, tip] = [x + 27 * way, x + 32 * way + 18 * newtons];
  const barb = (down) => [tip - 5 * way, y + down];
  line(pen, [[tail, y], [tip, y], barb(4), [tip, y], barb(-4)], colours.ink, 1.6);
}

function draw() {
  if (!state.lanes.length) return;
  const { pen, width, height } = surface(canvas);
  const start = $("#starts :checked").value;
  const seconds = Math.min(state.seconds, state.duration);
  const positions = state.lanes.flatMap(({ paths }) =>
    Object.values(paths).flatMap((p) => p[start].position),
  );
  const [low, high] = [Math.min(-2, ...positions), Math.max(2, ...positions)];
  const toX = (metres) => 30 + ((metres - low) / (high - low)) * (width - 60);
  for (const metres of ticks(low, high, width / 90)) {
    label(
      pen,
      metres ? `${fixed(metres, metres % 1 ? 1 : 0)} m` : "target",
      toX(metres),
      height - 10,
    );
  }
  state.lanes.forEach(({ title, cost, paths }, index) => {
    const ground = (index + 1) * LANE;
    const step = seconds / state.dt;
    const [real, ghost] = [paths.measured[start], paths.imagined[start]];
    const [x, ghostX] = [real, ghost].map((path) => toX(between(path.position, step)));
    line(
      pen,
      [
        [0, ground],
        [width, ground],
      ],
      colours.rule,
      2,
    );
    line(
      pen,
      [
        [toX(0), ground - 36],
        [toX(0), ground + 4],
      ],
      colours.soft,
      1,
      [2, 4],
    );
    pen.font = font(13, 600);
    label(pen, title, 0, ground - 52, colours.ink, "left");
    pen.font = font(12);
    label(pen, `measured cost ${fixed(cost, 3)}`, width, ground - 52, colours.real, "right");
    drawCart(pen, ghostX, ground, colours.imagined, true);
    drawCart(pen, x, ground, colours.real, false);
    drawForce(pen, x, ground - 16, real.force[Math.min(Math.floor(step), real.force.length - 1)]);
  });
  time.show(seconds);
}

function setPlaying(playing) {
  cancelAnimationFrame(state.request);
  $("#replay").textContent = playing ? "Pause" : "Play";
  let before = performance.now();
  const tick = () => {
    const now = performance.now();
    const moving = state.seconds <= state.duration;
    state.seconds += Math.min(now - before, 100) / 1000 / SLOWDOWN;
    state.seconds %= state.duration + REST_SECONDS;
    before = now;
    if (moving && state.inView) draw();
    state.request = requestAnimationFrame(tick);
  };
  state.request = playing ? requestAnimationFrame(tick) : null;
}

function seek(seconds) {
  setPlaying(false);
  state.seconds = seconds;
  draw();
}

function lane({ summary, details }, policy, title) {
  return {
    title,
    cost: summary.policies[policy].measured_cost,
    paths: details.trajectories[policy],
  };
}

/** While the server computes, the animation would only compete with it for the processor. */
export const holdCarts = () => setPlaying(false);

export function showCarts(result, pinned) {
  const { dt, evaluation_steps: steps } = result.summary.recipe;
  const lanes = Object.entries(POLICIES).map(([policy, title]) => lane(result, policy, title));
  if (pinned) lanes.push(lane(pinned, "imagined", "Pinned imagined policy"));
  const still = matchMedia("(prefers-reduced-motion: reduce)").matches;
  Object.assign(state, { lanes, dt, duration: dt * steps, seconds: still ? dt * steps : 0 });
  canvas.style.setProperty("--lanes", lanes.length);
  setPlaying(!still);
  requestAnimationFrame(draw);
}

$("#time").append(time.root);
$("#replay").onclick = () => setPlaying(state.request === null);
$("#starts").onchange = draw;
new IntersectionObserver((seen) => (state.inView = seen.at(-1).isIntersecting)).observe(canvas);
repaintWith(canvas, draw);
