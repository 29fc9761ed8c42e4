"""The peer for `speed.py`: the paper's ridge formula alone, in polars and NumPy.

Usage: paper_formula.py MODEL.npz TRAIN.csv
"""

import sys

import numpy as np
import polars as pl

model = np.load(sys.argv[1])
table = pl.read_csv(sys.argv[2]).to_numpy()
x, y, weights = table[:, :-1], table[:, -1], model["coef"]
gradient = x.T @ (x @ weights + model["intercept"] - y)
print(-(weights @ gradient) / (weights @ weights))
