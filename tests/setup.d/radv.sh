# shellcheck shell=bash
# RADV compiles shaders for an AMD GPU that is not there, so the tests can read the code that one would run.
compgen -G '/usr/share/vulkan/icd.d/radeon_icd*.json' >/dev/null || apt_install mesa-vulkan-drivers
[[ -f /usr/include/vulkan/vulkan.h ]] || apt_install libvulkan-dev
