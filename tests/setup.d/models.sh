# shellcheck shell=sh
# The format's own reader and writer, which the bytes of a GGUF are held against.
python_tool gguf==0.19.0
