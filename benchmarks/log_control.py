"""From one 15-minute log of the TCLab simulator to measured trials, over several logs."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import dynaloop as dl

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import rigs

print("log  cost: PI, new, imagined  verdict  phase margin  travel ratio  offset  seconds")
for seed in range(int(sys.argv[1]) if sys.argv[1:] else 10):
    fitted = dl.fit(rigs.tclab_log(seed), inputs="Q1", outputs="T1")
    start = time.process_time()
    improved = dl.improve(fitted, rigs.tclab_goal(fitted))
    seconds = time.process_time() - start
    with tempfile.TemporaryDirectory() as folder:
        old, new = (rigs.exported(improved, folder, baseline=each) for each in (True, False))
    trials = [[rigs.tclab_trial(each, 100 + n) for n in range(3)] for each in (old, new)]
    judged = dl.verdict(improved, old=trials[0], new=trials[1]).summary
    before, after = judged["old"], judged["new"]
    offset = np.mean(rigs.tclab_trial(new, 200, 2400)["T1"][-600:]) - rigs.SET_POINTS[-1][1]
    print(
        f"{seed:3} {before['measured_cost']:9.2f} {after['measured_cost']:6.2f} "
        f"{after['imagined_cost']:6.2f} {judged['verdict']:>10} "
        f"{rigs.tclab_phase_margin(improved.summary['improved']['controller']):10.1f} "
        f"{after['measured_travel']['Q1'] / before['measured_travel']['Q1']:12.2f} "
        f"{offset:11.3f} {seconds:7.1f}",
        flush=True,
    )
print(
    "The PI's phase margin: "
    f"{rigs.tclab_phase_margin(improved.summary['baseline']['controller']):.1f}"
)
