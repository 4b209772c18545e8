# What `inspect`, `occupancy` and `mcp` are held against. NVIDIA's library is downloaded, and never committed.
apt_tool c++ g++
apt_tool ar binutils
apt_tool clang-19 clang-19
apt_tool clang-offload-bundler-19 clang-tools-19
apt_tool ld.lld-19 lld-19
apt_tool llvm-readelf-19 llvm-19
python_tool mcp==2.4.1

nvjpeg=nvidia-nvjpeg-cu12==12.4.0.76
if ! holds nvjpeg $nvjpeg; then
    echo "installing into $ECHOLOCK_TOOLS/nvjpeg: $nvjpeg, for Linux and for Windows"
    for platform in manylinux2014_x86_64 win_amd64; do
        into=$ECHOLOCK_TOOLS/nvjpeg/$platform
        "$ECHOLOCK_TOOLS/python/bin/python" -m pip download -q --no-deps --platform $platform -d "$into" $nvjpeg
        python3 -m zipfile -e "$into"/*.whl "$into/unpacked"
    done
    echo $nvjpeg >"$ECHOLOCK_TOOLS/nvjpeg/.installed"
fi
