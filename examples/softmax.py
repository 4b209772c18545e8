"""The reference of softmax.kdl. echolock runs it once for each set of inputs."""

import os
from pathlib import Path

import numpy as np

x = np.load(Path(os.environ["ECHOLOCK_IN"]) / "x.npy").astype(np.float64)
powers = np.exp(x - x.max(axis=1, keepdims=True))
np.save(Path(os.environ["ECHOLOCK_OUT"]) / "y.npy", powers / powers.sum(axis=1, keepdims=True))
