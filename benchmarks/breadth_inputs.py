"""What `breadth.py` runs. No default was tuned on these worlds, plants or seeds.

A feature has a method for each of its interfaces. `scale` is 1, 10 (the usual size) or 100.
"""

import json
import random
import runpy
import shutil
from pathlib import Path

SCALES = (1, 10, 100)
SEED = 4711

TANK = """
import gymnasium as gym, numpy as np

class Tank(gym.Env):
    '''Hold the lower of two tanks half full.'''
    observation_space, action_space = gym.spaces.Box(0, 1, (2,)), gym.spaces.Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.levels, self.time = self.np_random.random(2), 0
        return self.levels.astype("f4"), {}

    def step(self, action):
        upper, lower = 0.1 * np.sqrt(self.levels)
        self.levels = np.clip(self.levels + [0.15 * action[0] - upper, upper - lower], 0, 1)
        self.time += 1
        return self.levels.astype("f4"), -abs(self.levels[1] - 0.5), False, self.time == 80, {}
"""


def maze(cells):
    """A square with scattered pillars, which never close the way."""
    side, dice = round(cells**0.5), random.Random(SEED)
    rows = [
        ["#" if r % 2 and c % 3 and dice.random() < 0.7 else "." for c in range(side)]
        for r in range(side)
    ]
    rows[0][0], rows[-1][-1] = "S", "G"
    return "\n".join(map("".join, rows))


def motor_log(path, rows, voltage=None):
    """A motor with a lagging current, drag that grows with speed, and a noisy sensor."""
    dice, current, speed, level, lines = random.Random(SEED), 0.0, 0.0, 6.0, ["time,volts,speed"]
    for time in range(rows):
        level = dice.uniform(0, 12) if time % 25 == 0 else level
        reading = speed + dice.gauss(0, 0.2)
        volts = level if voltage is None else voltage(time, reading)
        lines.append(f"{time},{volts:.3f},{reading:.2f}")
        current += (volts - current) / 4
        speed += current / 2 - speed / 15 - speed**2 / 2000
    Path(path).write_text("\n".join(lines))


def goal(steps):
    text = f"""
        duration = {steps}
        outputs.speed = {{ set_points = [[0, 25], [{steps // 2}, 40]], start = 0 }}
        inputs.volts = {{ min = 0, max = 12 }}
        baseline.volts = {{ kp = 0.1, ki = 0.005 }}
    """
    Path(f"goal-{steps}.toml").write_text(text)
    return f"goal-{steps}.toml"


def once(folder, make):
    if not Path(folder).exists():
        import dynaloop as dl

        make(dl, folder)
    return folder


def motor_model():
    motor_log("motor.csv", 1000)
    return once("model", lambda dl, f: dl.fit("motor.csv", inputs="volts", outputs="speed").save(f))


def maze_agent(dl, scale):
    import gymnasium as gym

    env = gym.make("dynaloop/Maze-v0", layout=maze(1000 * scale), slip=0.1)
    return dl.DynaQ(env, seed=SEED, planning_steps=5).learn(30_000 * scale)


def saved_maze_agent(scale):
    return once(f"agent-{scale}", lambda dl, path: maze_agent(dl, scale).save(path))


def lake_run(dl, out, agent, seeds):
    dl.train("FrozenLake8x8-v1", out, agent=agent, seeds=seeds, seed=SEED, steps=300, episodes=3)


class Feature:
    def prepare(self, scale):
        """Write the input files. Not timed."""


class Tabular(Feature):
    """rainy, fickle Taxi, 20,000 steps"""

    def python(self, dl, scale):
        import gymnasium as gym

        env = gym.make("Taxi-v4", is_rainy=True, fickle_passenger=True)
        dl.evaluate(dl.Dyna(env, seed=SEED).learn(2000 * scale), env)

    def command(self, scale):
        world = "--set env_args.is_rainy=true --set env_args.fickle_passenger=true"
        return f"train Taxi-v4 {world} --seed {SEED} --steps {2000 * scale}"


class Maze(Feature):
    """Dyna-Q, 1,000 cells, 30,000 steps; lab: two agents, 400 cells, 3,000 steps"""

    def prepare(self, scale):
        Path(f"maze-{scale}.txt").write_text(maze(100 * scale))

    def python(self, dl, scale):
        import gymnasium as gym

        env = gym.make("dynaloop/Maze-v0", path=f"maze-{scale}.txt")
        dl.evaluate(dl.DynaQ(env, seed=SEED).learn(3000 * scale), env)

    def command(self, scale):
        return f"train maze-{scale}.txt --agent dyna-q --seed {SEED} --steps {3000 * scale}"

    def lab(self, post, scale):
        setup = {"layout": maze(400), "a": {"agent": "dyna-q"}, "b": {"agent": "q-learning"}}
        race = json.loads(post("races", setup))["name"]
        for _ in range(scale):
            post(f"races/{race}/advance", {"steps": 300})


class Seeds(Feature):
    """10 seeds of FrozenLake8x8, 3,000 steps"""

    def command(self, scale):
        return (
            f"train FrozenLake8x8-v1 --seed {SEED} --seeds {scale} --steps 3000 --set episodes=20"
        )


class Callbacks(Feature):
    """20,000 steps with a callback on each, TensorBoard and a checkpoint"""

    def python(self, dl, scale):
        import gymnasium as gym

        Path("checkpoint").unlink(missing_ok=True)
        agent = dl.DynaQ(gym.make("FrozenLake8x8-v1"), seed=SEED, tensorboard_log="logs")
        agent.learn(2000 * scale, lambda *_: True, checkpoint="checkpoint")


class Neural(Feature):
    """two tanks, 500 steps"""

    def prepare(self, scale):
        Path("tank.py").write_text(TANK)

    def python(self, dl, scale):
        env = runpy.run_path("tank.py")["Tank"]()
        dl.evaluate(dl.Dyna(env, seed=SEED).learn(50 * scale), env, 10)

    def command(self, scale):
        return f"train tank.py:Tank --seed {SEED} --steps {50 * scale} --set episodes=10"


class Preset(Feature):
    """shortcut-maze, 100 seeds"""

    def python(self, dl, scale):
        dl.run("shortcut-maze", seed=SEED, seeds=10 * scale)

    def command(self, scale):
        return f"run shortcut-maze --set seed={SEED} --set seeds={10 * scale}"


class Cart(Feature):
    """40 updates; lab: horizon 3"""

    def python(self, dl, scale):
        dl.run("cart", quadratic_drag=0.35, updates=4 * scale)

    def command(self, scale):
        return f"run cart --set quadratic_drag=0.35 --set updates={4 * scale}"

    def lab(self, post, scale):
        post("cart", {"quadratic_drag": 0.35, "horizon": max(1, 3 * scale // 10)})


class Fit(Feature):
    """a motor, 2,000 rows"""

    def prepare(self, scale):
        motor_log(f"motor-{scale}.csv", 200 * scale)

    def python(self, dl, scale):
        dl.fit(f"motor-{scale}.csv", inputs="volts", outputs="speed")

    def command(self, scale):
        return f"fit motor-{scale}.csv --inputs volts --outputs speed"


class Decisions(Feature):
    """fit to 20,000 logged decisions"""

    def prepare(self, scale):
        dice, lines = random.Random(SEED), ["episode,stock,order,profit"]
        stock = order = 0
        for row in range(2000 * scale):
            stock = 20 if row % 10 == 0 else max(0, stock + order - dice.randrange(5))
            order = dice.randrange(4)
            lines.append(f"{row // 10},{stock},{order},{min(stock, 3) - order / 2}")
        Path(f"stock-{scale}.csv").write_text("\n".join(lines))

    def python(self, dl, scale):
        dl.fit(f"stock-{scale}.csv", state="stock", action="order", reward="profit", endings="cut")

    def command(self, scale):
        return f"fit stock-{scale}.csv --state stock --action order --reward profit --endings cut"


class Improve(Feature):
    """a goal of 500 steps"""

    def prepare(self, scale):
        motor_model()

    def python(self, dl, scale):
        dl.improve("model", goal(50 * scale), anyway=True)

    def command(self, scale):
        return f"improve model {goal(50 * scale)} --anyway"


class Verdict(Feature):
    """10 trials of each controller"""

    def prepare(self, scale):
        import dynaloop as dl

        once("policy", lambda dl, f: dl.improve(motor_model(), goal(200), anyway=True).save(f))
        for name in ("old", "new"):
            dl.export("policy", f"{name}{scale}.py", baseline=name == "old")
            policy = runpy.run_path(f"{name}{scale}.py")["Policy"]()
            motor_log("trial.csv", 200, lambda t, y, p=policy: p.step([y, 25 + t // 100 * 15])[0])
            header, *rows = Path("trial.csv").read_text().splitlines()
            trials = [f"{row},{trial}" for trial in range(scale) for row in rows]
            Path(f"{name}-{scale}.csv").write_text("\n".join([f"{header},episode", *trials]))

    def python(self, dl, scale):
        dl.verdict("policy", old=f"old-{scale}.csv", new=f"new-{scale}.csv")

    def command(self, scale):
        return f"verdict policy --old old-{scale}.csv --new new-{scale}.csv"


class Export(Feature):
    """a policy of 10,000 states, as C"""

    prepare = staticmethod(saved_maze_agent)

    def python(self, dl, scale):
        Path("policy.c").unlink(missing_ok=True)
        dl.export(f"agent-{scale}", "policy.c")

    def command(self, scale):
        return f"export agent-{scale} policy.c --force"


class Saves(Feature):
    """load and save an agent of 10,000 states"""

    prepare = staticmethod(saved_maze_agent)

    def python(self, dl, scale):
        dl.load(f"agent-{scale}").save("copy")


class Report(Feature):
    """a run of 10 seeds"""

    def prepare(self, scale):
        once(f"dyna-q-{scale}", lambda dl, out: lake_run(dl, out, "dyna-q", scale))

    def command(self, scale):
        return f"report dyna-q-{scale}"


class Sweep(Feature):
    """40 cells"""

    def python(self, dl, scale):
        shutil.rmtree("swept", ignore_errors=True)
        grid = {"agent": ["dyna-q"], "planning_steps": [2, 20], "env_args.slip": [0, 0.15]}
        dl.sweep("dynaloop/DynaMaze-v0", grid, out="swept", seeds=scale, steps=3000, episodes=10)

    def command(self, scale):
        grid = "--grid agent=dyna-q --grid planning_steps=2,20 --grid env_args.slip=0,0.15"
        sizes = f"--seeds {scale} --set steps=3000 --set episodes=10"
        return f"sweep dynaloop/DynaMaze-v0 {grid} {sizes} --out {{out}}"


class Compare(Feature):
    """two runs of 30 seeds"""

    def prepare(self, scale):
        for agent in ("dyna-q", "q-learning"):
            once(f"{agent}-x{scale}", lambda dl, out, a=agent: lake_run(dl, out, a, 3 * scale))

    def python(self, dl, scale):
        dl.compare(f"dyna-q-x{scale}", f"q-learning-x{scale}")

    def command(self, scale):
        return f"compare dyna-q-x{scale} q-learning-x{scale}"


FEATURES = {feature.__name__.lower(): feature() for feature in Feature.__subclasses__()}
