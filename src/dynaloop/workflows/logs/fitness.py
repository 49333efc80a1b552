"""Whether a fitted model is fit to plan on, and why not."""

from collections.abc import Sequence

import numpy as np

from dynaloop.models.sysid.model import PlantModel
from dynaloop.planning.pid.reaction import Reactions, pair_up

MAX_UNEXPLAINED = 0.35  # of an output's standard deviation
MIN_AGREEMENT = 0.9
DIFFERENT_CONDITIONS = 3  # times the held-out error


def noise_of(model: PlantModel) -> np.ndarray:
    """The standard deviation of each sensor's noise from row to row."""
    noise = np.median([[channel.noise for channel in each.channels] for each in model.members], 0)
    return np.sqrt(noise) * model.readings.spread


def simulation_problems(model: PlantModel, errors: np.ndarray, where: str) -> list[str]:
    """Noise cannot be simulated, so only the error beyond it counts."""
    noise = noise_of(model) ** 2
    moved = np.maximum(model.readings.spread**2 - noise, 0.05 * noise)
    shares = np.sqrt(np.maximum(errors**2 - noise, 0.01 * noise) / moved)
    return [
        f"On {where}, the simulation of {signal.name} misses by {error:.3g}, while {signal.name} "
        f"varies by {signal.spread:.3g}. Look for a missing input or disturbance, or log for "
        "longer with larger changes in the inputs."
        for signal, error, share in zip(model.outputs, errors, shares, strict=True)
        if not share <= MAX_UNEXPLAINED
    ]


def sign_problems(model: PlantModel, found: Reactions, feedback: np.ndarray) -> list[str]:
    problems = []
    for drive, output in pair_up(model, found, list(range(len(model.outputs)))).items():
        reaction, driven, read = found[drive][output], model.inputs[drive], model.outputs[output]
        if reaction.gain * feedback[drive, output] > 0:
            problems.append(
                f"{driven.name} follows {read.name} as under feedback, and the model's gain has "
                "the sign of that controller's inverse, not of a plant that it could control. Log "
                "again with set point changes or added steps. If there was no feedback, give "
                "--open-loop."
            )
        elif reaction.agreement < MIN_AGREEMENT:
            problems.append(
                f"Plausible models disagree on whether {driven.name} raises or lowers {read.name}. "
                f"Log again with larger changes in {driven.name}."
            )
    return problems


def condition_notes(model: PlantModel, held_out: np.ndarray, residuals: np.ndarray) -> list[str]:
    """`residuals` are the test log's readings less their simulation."""
    biases, errors = np.nanmean(residuals, axis=0), np.sqrt(np.nanmean(residuals**2, axis=0))
    return [
        f"Conditions differ: at the same inputs, {signal.name} runs {abs(bias):.2g} "
        f"{'higher' if bias > 0 else 'lower'} in the test log than the training log implies."
        for signal, usual, bias, error in zip(model.outputs, held_out, biases, errors, strict=True)
        if error > DIFFERENT_CONDITIONS * usual
        and abs(bias) > max(0.7 * error, 0.1 * signal.spread)
    ]


def feedback_notes(
    inputs: Sequence[str], outputs: Sequence[str], feedback: np.ndarray
) -> list[str]:
    return [
        f"{inputs[drive]} follows {outputs[output]}: the log shows signs of feedback. Such data "
        "can bias the model unless the set point moved."
        for drive, output in np.argwhere(feedback).tolist()
    ]
