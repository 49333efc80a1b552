"""An agent's portable policy as an ONNX model. docs/export.md gives its inputs and outputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dynaloop.core.errors import DynaloopError
from dynaloop.core.extras import import_extra
from dynaloop.exports.portable import Portable

OPSET, IR_VERSION = 17, 8
FORBIDDEN = 1e30


class Graph:
    """Nodes are added by `graph.Operator(...)`, whose inputs are earlier results or constants."""

    def __init__(self) -> None:
        self.onnx: Any = import_extra("onnx", "onnx", "Export to ONNX")
        self._nodes, self._constants, self._inputs, self._outputs = (list[Any]() for _ in range(4))

    def _kind(self, dtype: Any) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _declared(self, name: str, dtype: Any, width: int) -> Any:
        return self.onnx.helper.make_tensor_value_info(name, self._kind(dtype), ["batch", width])

    def _name_of(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        name = f"constant{len(self._constants)}"
        self._constants.append(self.onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def __getattr__(self, operator: str) -> Any:
        def add(*inputs: Any, name: str | None = None, **attributes: Any) -> str:
            names, name = [*map(self._name_of, inputs)], name or f"node{len(self._nodes)}"
            self._nodes.append(self.onnx.helper.make_node(operator, names, [name], **attributes))
            return name

        return add

    def cast(self, value: str, dtype: Any, name: str | None = None) -> str:
        return self.Cast(value, to=self._kind(dtype), name=name)

    def columns(self, value: str, first: int, last: int) -> str:
        return self.Slice(value, [int(first)], [int(last)], [1])

    def take(self, name: str, dtype: Any, width: int) -> str:
        self._inputs.append(self._declared(name, dtype, width))
        return self.cast(name, float)

    def give(self, name: str, dtype: Any, width: int, value: str) -> None:
        self._outputs.insert(0, self._declared(self.cast(value, dtype, name), dtype, width))

    def serialised(self, notes: Mapping[str, str]) -> bytes:
        helper = self.onnx.helper
        graph = helper.make_graph(
            self._nodes, "policy", self._inputs, self._outputs, self._constants
        )
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(
            graph, producer_name="dynaloop", opset_imports=opsets, ir_version=IR_VERSION
        )
        helper.set_model_props(model, dict(notes))
        return bytes(model.SerializeToString())


def _allowed_scores(g: Graph, scores: str, length: int) -> str:
    allowed = g.Greater(g.take("action_mask", bool, length), 0.0)
    return g.Where(allowed, scores, -FORBIDDEN)


def _combinations(sizes: np.ndarray) -> np.ndarray:
    return np.indices(tuple(sizes)).reshape(len(sizes), -1).T


def _table(g: Graph, c: Mapping[str, Any], seen: str, masked: bool) -> str:
    matches = g.cast(g.Equal(g.Unsqueeze(seen, [1]), c["OBSERVATIONS"].astype(float)), np.int32)
    found = g.ReduceMin(matches, axes=[2], keepdims=0)
    row = g.ArgMax(g.Pad(found, [0, 0, 0, 1], np.int32(1)), axis=1, keepdims=0)  # or one past all
    if not masked:
        return g.Gather(np.vstack([c["ACTIONS"], c["FALLBACK"]]), row)
    ranks = g.Gather(np.vstack([c["RANKS"], np.zeros(c["ACTION_COUNT"])]), row)
    best = g.ArgMax(_allowed_scores(g, ranks, c["ACTION_COUNT"]), axis=1, keepdims=0)
    return g.Gather(c["FIRST_ACTION"] + _combinations(c["SIZES"]), best)


def _choices(g: Graph, c: Mapping[str, Any], scores: str, masked: bool) -> str:
    """Each choice one-hot."""
    sizes, firsts = c["SIZES"], np.cumsum(c["SIZES"]) - c["SIZES"]
    if masked and not c["BY_DIMENSION"]:
        table = np.eye(sizes.sum())[firsts + _combinations(sizes)].sum(axis=1)
        joint = _allowed_scores(g, g.MatMul(scores, table.T), len(table))
        return g.Gather(table, g.ArgMax(joint, axis=1, keepdims=0))
    scores = _allowed_scores(g, scores, int(sizes.sum())) if masked else scores
    parts = (
        g.columns(scores, first, first + size) for first, size in zip(firsts, sizes, strict=True)
    )
    best = [g.ArgMax(part, axis=1, keepdims=0) for part in parts]
    return g.Concat(*(g.Gather(np.eye(n), own) for n, own in zip(sizes, best, strict=True)), axis=1)


def _actor(g: Graph, c: Mapping[str, Any], state: str) -> str:
    scaled = g.Div(g.Sub(state, c["CENTRE"]), c["SPREAD"] * c["KNEE"])
    x, used = g.Mul(g.Asinh(g.cast(scaled, np.float32)), c["KNEE"].astype(np.float32)), 0
    for layer, (fan_in, fan_out) in enumerate(zip(c["WIDTHS"], c["WIDTHS"][1:], strict=False)):
        weights = c["WEIGHTS"][used : (used := used + (fan_in + 1) * fan_out)]
        weights = weights.reshape(fan_out, -1).T.astype(np.float32)
        x = g.Gemm(g.Mul(x, g.Sigmoid(x)) if layer else x, weights[1:], weights[0])
    return g.cast(x, float)


def _network(g: Graph, c: Mapping[str, Any], seen: str, masked: bool) -> str:
    present, amounts, size, remembered = c["PRESENT"], c["AMOUNTS"], c["ROW"], c["REMEMBERED"]
    faults = g.cast(g.Not(g.LessOrEqual(g.Abs(seen), 1e30)), float)
    sound = g.Less(g.ReduceMax(faults, axes=[1]), 0.5)
    state = now = g.Where(sound, seen, 0.0)
    if present < len(c["PLACES"]):
        state = now = g.MatMul(now, c["FACTORS"][:, None] * np.eye(present)[c["PLACES"]])
    if remembered:  # the last present, the last action, a 1, and the memory that went with them
        past = g.take("state", float, present + size + 1 + remembered)
        begun = g.columns(past, present + size, present + size + 1)
        change = g.Mul(begun, g.Sub(now, g.columns(past, 0, present)))
        memory = g.Concat(change, g.columns(past, present, remembered), axis=1)
        state = g.Concat(now, memory, axis=1)
    preferred, row, numbers = g.Where(sound, _actor(g, c, state), 0.0), [], []
    low, high, safe = (
        c[name][np.argsort(c["ORDER"])][:amounts] for name in ("LOW", "HIGH", "SAFE")
    )
    if amounts:
        grid, amount = np.maximum(c["INTERVALS"], 1) / 2, g.Tanh(g.columns(preferred, 0, amounts))
        snapped = g.Sub(g.Div(g.Round(g.Mul(g.Add(amount, 1.0), grid)), grid), 1.0)
        row.append(g.Where(whole := c["INTERVALS"] > 0, snapped, amount))
        number = g.Min(g.Max(g.Add(g.Mul(row[0], (high - low) / 2), (high + low) / 2), low), high)
        numbers.append(g.Where(sound, g.Where(whole, g.Round(number), number), safe))
    if size > amounts:
        row.append(_choices(g, c, g.columns(preferred, amounts, size), masked))
        digits = np.concatenate([np.arange(n) for n in c["SIZES"]])[:, None]
        digits = digits * np.repeat(np.eye(c["DIMENSIONS"]), c["SIZES"], axis=0)
        numbers.append(g.Add(g.MatMul(row[-1], digits), c["FIRST_ACTION"].astype(float)))
    if remembered:
        kept = g.Concat(now, *row, g.cast(sound, float), memory, axis=1)
        g.give("next_state", float, present + size + 1 + remembered, g.Where(sound, kept, 0.0))
    return g.Gather(g.Concat(*numbers, axis=1), c["ORDER"], axis=1)


def onnx_bytes(policy: Portable) -> bytes:
    if policy.law not in ("table", "network"):
        raise DynaloopError("Only an agent exports to ONNX. Export a controller as .c or .py.")
    g, constants, (takes, gives) = Graph(), policy.constants, policy.dtypes
    seen = g.take("observation", takes, len(policy.takes))
    action = (_table if policy.law == "table" else _network)(
        g, constants, seen, policy.has_met_masks
    )
    g.give("action", gives, len(policy.gives), action)
    return g.serialised({"action_repeat": str(constants.get("ACTION_REPEAT", 1))})
