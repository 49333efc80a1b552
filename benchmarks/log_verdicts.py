"""How often `verdict` is false where two PIs cost the same, and right where one saves 30%.

Usage: python benchmarks/log_verdicts.py [FIRST_RIG RIGS VERDICTS_PER_RIG]
"""

import sys
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from trial_rigs import UPSETS, Rig, judge

first, rigs, count = map(int, sys.argv[1:] or (100, 20, 3))  # constants were chosen on rigs 0 to 9
said = defaultdict(list)
for seed in range(first, first + rigs):
    rig = Rig.random(seed)
    improved = rig.improved(rig.fitted(seed))
    for upset, gain, repeats, n in product(UPSETS, (0, 0.3), (1, 3), range(count)):
        draw = [seed, UPSETS.index(upset), int(10 * gain), repeats, n]
        if summary := judge(rig, improved, gain, draw, upset, repeats):
            said[upset, gain, repeats].append(summary["verdict"])

print("upset   false: 1 trial each  3 trials  right: 1 trial each  3 trials  reversed")
for upset in UPSETS:
    false = [np.array(said[upset, 0, repeats]) != "cannot tell" for repeats in (1, 3)]
    right = [np.array(said[upset, 0.3, repeats]) == "better" for repeats in (1, 3)]
    backwards = sum(said[upset, 0.3, repeats].count("worse") for repeats in (1, 3))
    print(f"{upset:9}", *(f"{each.sum():7} of {len(each)}" for each in false + right), backwards)
