import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dynaloop as dl
from dynaloop.evaluation.paired import judge_chosen_starts
from dynaloop.models.affine import AffineModel
from dynaloop.models.rollout import Metered
from dynaloop.planning.policy_search import PolicyCost, central_differences, exact_gradient
from dynaloop.planning.tanh_linear import TanhLinear
from dynaloop.worlds.cart import Cart


def linear_plant(rng, states, actions):
    carried = 0.9 * np.linalg.qr(rng.normal(size=(states, states)))[0]
    pushed = 0.3 * rng.normal(size=(actions, states))
    return lambda state, action: state @ carried + action @ pushed + 0.01


def rehearse(plant, rng, states=3, actions=2, **changes):
    data = dl.collect(plant, rng.normal(size=(6, states)), rng.normal(size=(6, 10, actions)))
    arguments = {
        "cost": dl.QuadraticCost(np.ones(states), np.full(actions, 0.01)),
        "training_starts": rng.normal(size=(3, states)),
        "development_starts": rng.normal(size=(2, states)),
        "action_limit": 1,
        "updates": 3,
        "rate": 0.02,
    }
    return dl.rehearse(plant, data=data, **arguments | changes)


@given(st.integers(0, 2**32), st.integers(1, 5), st.integers(1, 3))
@settings(max_examples=25, deadline=None, derandomize=True)
def test_on_any_affine_plant_imagination_is_reality(seed, states, actions):
    rng = np.random.default_rng(seed)
    result = rehearse(linear_plant(rng, states, actions), rng, states, actions)
    _, imagined, simulator = result.policies.values()
    assert imagined.weights == pytest.approx(simulator.weights, abs=1e-9)
    assert imagined.imagined_cost == pytest.approx(imagined.measured_cost)
    assert result.budget["imagined"] == dl.Budget(60, 2 * states * actions * 3 * 5 * 3)
    assert max(result.diagnostics.rollout_errors[-1].model) < 1e-9


def test_finite_differences_converge_to_the_exact_gradient():
    starts = np.array([[1, 0.3], [-0.5, 0.5]])
    cost = dl.QuadraticCost([1, 0.1], [0.0025])
    objective = PolicyCost(
        Metered(Cart(quadratic_drag=0.6)), TanhLinear(2.0, None), cost, starts, 15
    )
    exact = exact_gradient(objective)
    for weights in np.random.default_rng(0).uniform(-2, 2, (10, 2, 1)):
        for step, tolerance in ((1e-3, 1e-5), (1e-5, 1e-8)):
            nudged = central_differences(objective, (2, 1), step)(weights)
            assert nudged == pytest.approx(exact(weights), abs=tolerance)


def test_the_model_recovers_the_cart_in_any_units_and_is_frozen():
    rng = np.random.default_rng(0)
    data = dl.collect(Cart(), rng.normal(size=(4, 2)), rng.normal(size=(4, 9, 1)))
    model = AffineModel.fit(dl.Transitions(data.states, data.actions * 1e-12, data.next_states))
    expected = np.array([[0, 0], [0.098, -0.02], [0.01, 0.1], [0, 0]])
    assert model.coefficients * [[1], [1], [1e-12], [1]] == pytest.approx(expected, abs=1e-12)
    with pytest.raises(ValueError, match="WRITEABLE"):
        model.coefficients.setflags(write=True)


def test_standard_errors_match_the_spread_over_repeated_experiments():
    rng = np.random.default_rng(0)
    states, actions = rng.normal(size=(2, 40, 1))
    fits = [
        AffineModel.fit(dl.Transitions(states, actions, actions + rng.normal(size=(40, 1))))
        for _ in range(600)
    ]
    spread = np.std([fit.coefficients for fit in fits], axis=0)
    assert np.mean([fit.standard_errors for fit in fits], axis=0) == pytest.approx(spread, rel=0.1)


def test_episodes_are_found_where_the_state_jumps():
    data = dl.Transitions([[0], [1], [5], [6]], [[1]] * 4, [[1], [2], [6], [7]])
    assert data.episodes.tolist() == [0, 0, 1, 1]


def test_a_plant_may_work_in_place():
    def in_place(state, action):
        state += 0.1 * action
        return state

    results = [
        rehearse(plant, np.random.default_rng(0), 2, 2)
        for plant in (in_place, lambda state, action: state + 0.1 * action)
    ]
    assert str(results[0]) == str(results[1])


def test_chosen_starts_must_agree():
    assert judge_chosen_starts(np.array([5, 1]), np.array([1, 2])).verdict == "cannot tell"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"training_starts": [[1, 2]]}, "rows of 2 numbers, but the data has 3"),
        ({"development_starts": [[1, 2, np.nan]]}, "NaN"),
        ({"action_limit": [1, 2, 3]}, "Give 1 or 2 numbers"),
        ({"cost": lambda state, action: 1.0}, "one number for each row"),
        ({"cost": dl.QuadraticCost([1], [1])}, "one weight for each"),
        ({"cost": lambda state, _: np.abs(state[:, 0]), "gradient": "exact"}, "JAX can trace"),
        ({"horizon": 0}, "horizon cannot be 0"),
    ],
)
def test_bad_arguments_name_the_remedy(changes, message):
    rng = np.random.default_rng(0)
    with pytest.raises(dl.DynaloopError, match=message):
        rehearse(linear_plant(rng, 3, 2), rng, **changes)
