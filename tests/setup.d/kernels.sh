# shellcheck shell=sh
# What writes and reads the .npy files of the `kernel` probe's tests, and runs the examples' reference.
python_tool numpy
