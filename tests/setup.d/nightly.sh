# shellcheck shell=sh
# The scripts that docs/nightly.md shows, which the tests run.
apt_tool curl curl
apt_tool jq jq
