# shellcheck shell=sh
# Independent readers of what the plan commands write, and git for `diff --git`.
apt_tool dot graphviz
apt_tool git git
python_tool check-jsonschema
