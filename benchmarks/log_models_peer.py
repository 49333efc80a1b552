"""SysIdentPy's side of log_models.py: polynomial NARX models by FROLS, one for each output.

The lag and the degree are chosen by free-run error on the last 30% of the training data.
"""

import json
import sys
import time
import warnings

import numpy as np
from sysidentpy.basis_function import Polynomial
from sysidentpy.model_structure_selection import FROLS
from sysidentpy.parameter_estimation import LeastSquares

LAGS_AND_DEGREES = [(2, 1), (5, 1), (10, 1), (20, 1), (2, 2), (5, 2), (10, 2)]
job = json.load(sys.stdin)
warmup = job["warmup"]


def simulate(lag, degree, train, test):
    count = train[0].shape[1]
    model = FROLS(
        ylag=lag,
        xlag=lag if count == 1 else [list(range(1, lag + 1))] * count,
        basis_function=Polynomial(degree=degree),
        estimator=LeastSquares(),
    )
    model.fit(X=train[0], y=train[1])
    first = warmup - model.max_lag
    return np.vstack([test[1][:first], model.predict(X=test[0][first:], y=test[1][first:warmup])])


def best_simulation(inputs, output, test):
    cut = int(0.7 * len(inputs))
    held = inputs[cut - warmup :], output[cut - warmup :]

    def error(choice):
        missed = simulate(*choice, (inputs[:cut], output[:cut]), held) - held[1]
        return np.nan_to_num(np.mean(missed**2), nan=np.inf)

    return simulate(*min(LAGS_AND_DEGREES, key=error), (inputs, output), test)


warnings.simplefilter("ignore")
(inputs, outputs), (test_inputs, test_outputs) = (
    map(np.array, job[key]) for key in ("train", "test")
)
start = time.process_time()
columns = [
    best_simulation(inputs, outputs[:, [index]], (test_inputs, test_outputs[:, [index]]))
    for index in range(outputs.shape[1])
]
simulated = np.nan_to_num(np.hstack(columns), nan=1e30, posinf=1e30, neginf=-1e30)
print(json.dumps([simulated.tolist(), time.process_time() - start]))
