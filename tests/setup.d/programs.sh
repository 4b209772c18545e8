# shellcheck shell=sh
# The real programs whose output `read` knows, and the server that the `endpoint` probe is held against.
conda_tool llama 'llama.cpp=9222=cpu*'
unpacked_tool fio
unpacked_tool iperf3
apt_tool ib_write_bw perftest
