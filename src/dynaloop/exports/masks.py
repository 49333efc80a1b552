"""The constants with which exported code reads action masks."""

from typing import Any, NamedTuple

import numpy as np

from dynaloop.agents.masks import ActionMasks


class Held(NamedTuple):
    """Where an observation's own mask lies among the values. One-hot flags have a stride of 2."""

    first: int = 0
    length: int = 0
    stride: int = 1
    is_nested: bool = False


def mask_constants(masks: ActionMasks, first_action: Any, held: Held) -> dict[str, Any]:
    layout = masks.layout
    by_value = sum(layout.sizes)
    by_bit = by_value - sum(layout.is_bit)  # Gymnasium gives a bit one number, and not two flags
    held_is_joint = held.length == layout.actions and not (layout.is_ambiguous or held.is_nested)
    count = -1 if masks.by_value else layout.actions
    return {
        "BY_DIMENSION": int(masks.by_value),
        "ACTION_COUNT": count,
        "DIMENSIONS": len(layout.sizes),
        "SIZES": np.array(layout.sizes),
        "IS_BIT": np.array(layout.is_bit, int),
        "FIRST_ACTION": np.array(first_action, int),
        "JOINT_LENGTH": -1 if layout.is_ambiguous and not masks.given_joint else count,
        "BY_VALUE_LENGTH": by_value,
        "BY_BIT_LENGTH": by_bit,
        "HELD_FIRST": held.first,
        "HELD_LENGTH": held.length,
        "HELD_STRIDE": held.stride,
        "HELD_IS_JOINT": int(held_is_joint),
    }
