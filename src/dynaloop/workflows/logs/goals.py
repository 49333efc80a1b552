"""A continuous goal against its model: one to start from, and the checks on what comes back."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dynaloop.core.errors import unknown
from dynaloop.data.goal_file import GoalFile, quoted
from dynaloop.models.sysid.model import PlantModel
from dynaloop.planning.goal import DisturbanceGoal, Goal, InputGoal, OutputGoal, Pid
from dynaloop.planning.pid.closed_loop import ClosedLoop
from dynaloop.planning.pid.reaction import Reaction, Reactions, pair_up

MIN_STEPS, MAX_STEPS = 10, 20_000
SHARES = (0.4, 0.6, 0.45)  # of a range, for the suggested set points
REACH = 0.02  # of an input's range: how far the model may be wrong about what it can hold

TEMPLATE = """\
# What the controller should do, in the log's own units. Times are in seconds.
# Every value below is a guess from the log. Check each, and above all the limits.
format = 1
duration = {duration:g}  # of one trial
policy = "pid"  # or "linear": every reading feeds every input, with feedforward
phase_margin = 45  # degrees, held on every plausible model
gain_margin = 2
# max_sensitivity = 2  # the most by which the loop may amplify a disturbance (Ms)
# latency = {dt:g}  # from a reading to its input taking effect; the margins allow for it
max_travel = 2  # each input may move this many times as far as under the baseline
"""
OUTPUT = """
[outputs.{name}]
{set_points}  # [time, value], each held until the next
start = {start:.6g}  # a trial starts at rest here
tolerance = {tolerance:.1g}  # an error of this size costs 1
# min = {low:.6g}  # limits that the reading should not pass
# max = {high:.6g}
# valid = [{low:.6g}, {high:.6g}]  # give the sensor's whole range: a reading outside it is a fault
"""
INPUT = """
[inputs.{name}]
min = {low!r}
max = {high!r}
safe = {safe!r}  # A GUESS TO CONFIRM: applied while a reading is faulty{effect}
# rate_limit = {rate:.1g}  # per second
effort_price = 0  # cost per unit of the input's mean size
travel_price = {price:.1g}  # cost per unit moved per second
{controls}  # the output that this input's PID reads
"""
DISTURBANCE = """
[disturbances.{name}]
values = [[0, {mean:.6g}]]  # [time, value] that a trial is expected to meet
"""
BASELINE = """
# The controller in use now. This one is a rule-of-thumb PI: replace it with your own.
# input = bias + kp e + ki (integral of e) - kd (rate of the reading), e = set point - reading
[baseline.{name}]
kp = {kp:.3g}
ki = {ki:.3g}
kd = 0
filter = 0  # time constant of a filter on the reading
# bias = 0  # by default, the input that holds the start
"""


def _steady_outputs(model: PlantModel) -> np.ndarray:
    """Where the outputs settle with all the inputs at each of `SHARES` of their range."""
    free, steady = np.full(len(model.outputs), np.nan), []
    for share in SHARES:
        drives = [each.low + share * (each.high - each.low) for each in model.inputs]
        standard = model.drives.standard(np.append(drives, model.drives.mean[len(drives) :]))
        steady.append(
            np.median([each.equilibrium(free, standard).states[:, 0] for each in model.members], 0)
        )
    return model.readings.physical(np.array(steady))


def _levels(model: PlantModel, drive: int, output: int, reaction: Reaction) -> list[float]:
    """Set points that lie inside the data, and that the inputs can hold."""
    driven, read = model.inputs[drive], model.outputs[output]
    levels = _steady_outputs(model)[:, output]
    if not (reaction.settles and read.low < levels.min() < levels.max() < read.high):
        reach = abs(reaction.gain) * driven.spread
        low, high = max(read.low, read.mean - reach), min(read.high, read.mean + reach)
        levels = low + np.array(SHARES) * (high - low)
    digits = 1 - int(np.floor(np.log10(max(np.ptp(levels), 0.01 * read.spread))))
    return [round(level, digits) for level in levels.tolist()]


def _effect_of(change: float, reactions: Sequence[Reaction], model: PlantModel) -> str:
    """No log shows which way is safe, so the goal says where its guess leads."""
    moves = [
        f"{quoted(output.name)} {'UP' if change * reaction.gain > 0 else 'down'}"
        for output, reaction in zip(model.outputs, reactions, strict=True)
        if abs(change * reaction.gain) > 0.2 * output.spread
    ]
    return f". It drives {', '.join(moves)}" if moves else ""


def goal_template(model: PlantModel, found: Reactions) -> str:
    pairs = pair_up(model, found, list(range(len(model.outputs))))
    slowest = max(found[drive][output].seconds for drive, output in pairs.items())
    hold = float(f"{np.clip(3 * slowest, 20 * model.dt, MAX_STEPS / 4 * model.dt):.2g}")
    parts = [TEMPLATE.format(duration=3 * hold, dt=model.dt)]
    for index, signal in enumerate(model.outputs):
        line = f"# set_points = [[0, {signal.mean:.3g}]]"
        for drive in (drive for drive, output in pairs.items() if output == index):
            levels = _levels(model, drive, index, found[drive][index])
            line = (
                "set_points = "
                f"[{', '.join(f'[{n * hold:g}, {v!r}]' for n, v in enumerate(levels))}]"
            )
        tolerance = max(0.02 * (signal.high - signal.low), model.sensors[index].resolution)
        fields = vars(signal) | {"name": quoted(signal.name), "start": signal.first}
        parts.append(OUTPUT.format(**fields, set_points=line, tolerance=tolerance))
    for index, signal in enumerate(model.inputs):
        span = signal.high - signal.low
        line = f"# controls = {quoted(model.outputs[0].name)}"
        if index in pairs:
            line = f"controls = {quoted(model.outputs[pairs[index]].name)}"
        safe = min(max(0.0, signal.low), signal.high)
        effect = _effect_of(safe - signal.mean, found[index], model)
        fields = vars(signal) | {"name": quoted(signal.name), "controls": line, "effect": effect}
        parts.append(
            INPUT.format(**fields, safe=safe, rate=10 * span / slowest, price=0.1 * slowest / span)
        )
    parts += [DISTURBANCE.format(name=quoted(s.name), mean=s.mean) for s in model.disturbances]
    for drive, output in sorted(pairs.items()):
        pid = found[drive][output].rule_of_thumb()
        parts.append(BASELINE.format(name=quoted(model.inputs[drive].name), kp=pid.kp, ki=pid.ki))
    return "".join(parts)


def _with_loops(file: GoalFile, goal: Goal, model: PlantModel, found: Reactions) -> Goal:
    """Check which input controls which output, and pair them up if the goal does not."""
    inputs, tracked = dict(goal.inputs), goal.tracked
    if not tracked:
        raise file.error(("outputs",), "No output has set_points. Give some to at least one.")
    if len(tracked) > len(inputs):
        problem = f"{len(inputs)} input(s) cannot hold {len(tracked)} outputs at their set points."
        raise file.error(("outputs", tracked[-1], "set_points"), f"{problem} Remove some.")
    if not any(wish.controls for wish in inputs.values()):
        names = list(goal.outputs)
        for drive, output in pair_up(model, found, [names.index(name) for name in tracked]).items():
            name = model.inputs[drive].name
            inputs[name] = inputs[name].model_copy(update={"controls": names[output]})
    controlled = [wish.controls for wish in inputs.values()]
    for name, wish in inputs.items():
        if wish.controls and wish.controls not in tracked:
            problem = str(unknown("output with set points", wish.controls, tracked))
            raise file.error(("inputs", name, "controls"), problem)
        pid = goal.baseline.get(name) if isinstance(goal.baseline, dict) else None
        if pid and (pid.kp or pid.ki or pid.kd) and not wish.controls:
            raise file.error(("baseline", name), "This input controls no output. Set its controls.")
    for name in tracked:
        if controlled.count(name) != 1:
            problem = f"{controlled.count(name)} inputs control it. Name it in the controls of one."
            raise file.error(("outputs", name), problem)
    return goal.model_copy(update={"inputs": inputs})


def read_goal(file: GoalFile, model: PlantModel, found: Reactions) -> Goal:
    """The goal with every signal listed, in the model's order."""
    outputs = file.tables("outputs", OutputGoal, [each.name for each in model.outputs])
    names = [each.name for each in model.inputs]
    inputs = file.tables("inputs", InputGoal, names)
    given = file.tables("disturbances", DisturbanceGoal, [each.name for each in model.disturbances])
    for name in names:
        if name not in inputs:
            raise file.error(("inputs", name), "This table is missing. Add it, with min and max.")
    baseline = file.values.get("baseline")
    if not baseline:
        raise file.error(("baseline",), "This is missing. Give the controller that is in use now.")
    if isinstance(baseline, str | Path):
        baseline = str(Path(file.path or "").parent / baseline)
    else:
        baseline = file.tables("baseline", Pid, names)
    outputs = {each.name: outputs.get(each.name, OutputGoal()) for each in model.outputs}
    for signal, sensor in zip(model.outputs, model.sensors, strict=True):
        wish = outputs[signal.name]
        if wish.start is None:
            started = wish.model_dump() | {"start": signal.first}
            outputs[signal.name] = file.checked(OutputGoal, started, "outputs", signal.name)
        low, high = (np.nan if limit is None else limit for limit in (sensor.low, sensor.high))
        for _, value in wish.set_points or ():
            if value >= high or value <= low:
                problem = f"The reading clips before it reaches {value:g}. Choose another value."
                raise file.error(("outputs", signal.name, "set_points"), problem)
    disturbances = {
        each.name: given.get(each.name, DisturbanceGoal(values=((0, each.mean),)))
        for each in model.disturbances
    }
    tables = {"outputs": outputs, "disturbances": disturbances, "baseline": baseline}
    goal = file.checked(Goal, file.values | tables | {"inputs": {n: inputs[n] for n in names}})
    if not MIN_STEPS <= goal.duration / model.dt <= MAX_STEPS:
        raise file.error(
            ("duration",),
            f"At {model.dt:g} s a step, it must be from {MIN_STEPS * model.dt:g} to "
            f"{MAX_STEPS * model.dt:g} s. Change it, or fit with another --sample-time.",
        )
    for name in goal.tracked:
        if (last := max(time for time, _ in outputs[name].set_points or ())) >= goal.duration:
            problem = f"The time {last:g} is not within the duration. Change one of them."
            raise file.error(("outputs", name, "set_points"), problem)
    return _with_loops(file, goal, model, found)


def check_reach(file: GoalFile, simulation: ClosedLoop) -> None:
    """Refuse set points that no input within its limits can hold."""
    goal, room = simulation.goal, REACH * (simulation.high - simulation.low)
    for row, points in simulation.operating_points.items():
        needed = simulation.model.holding_inputs(points)
        for index, (name, wish) in enumerate(goal.inputs.items()):
            if (
                wish.controls
                and not wish.min - room[index] <= needed[index] <= wish.max + room[index]
            ):
                value = simulation.set_points[row, goal.tracked.index(wish.controls)]
                raise file.error(
                    ("outputs", wish.controls, "set_points"),
                    f"Holding {value:g} needs {name} at about {needed[index]:.3g}, outside its "
                    f"limits of {wish.min:g} to {wish.max:g}. Change the set point or the limits.",
                )
