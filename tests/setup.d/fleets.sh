# shellcheck shell=bash
# The tests of `plan --ssh` and `plan --slurm` start these daemons themselves, in namespaces of their own. They
# are system services, and so are installed only for `tests/run --with-daemons`.

# apt_daemon COMMAND UNITS PKG…: as apt_tool, but Debian does not get to start it as a service of this machine.
apt_daemon() {
    local mask=(systemctl mask) units
    PATH=$PATH:/usr/sbin:/sbin command -v "$1" >/dev/null && return
    if [[ -d /run/systemd/system ]]; then
        read -ra units <<<"$2"
        [[ $EUID == 0 ]] || mask=(sudo "${mask[@]}")
        echo "masking $2, which the tests do not need; \`systemctl unmask\` undoes that"
        "${mask[@]}" "${units[@]}"
    fi
    apt_install "${@:3}"
}

apt_tool ssh openssh-client
apt_tool ip iproute2
if [[ -n ${with_daemons:-} ]]; then
    apt_daemon sshd "ssh.service ssh.socket" openssh-server
    apt_daemon munged munge.service munge
    apt_daemon slurmctld slurmctld.service slurmctld
    apt_daemon slurmd slurmd.service slurmd
    apt_daemon iperf3 iperf3.service iperf3
    apt_tool sbatch slurm-client
fi
