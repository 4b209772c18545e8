# shellcheck shell=bash
# What packaging/build needs.
mapfile -t packaging_tools < <(grep -v '^#' packaging/requirements.txt)
python_tool "${packaging_tools[@]}"
apt_tool dpkg-deb dpkg
cargo_deb=cargo-deb@3.8.0
if ! holds cargo-deb $cargo_deb; then
    echo "installing into $ECHOLOCK_TOOLS/cargo-deb: $cargo_deb"
    cargo install -q --locked --debug --force --root "$ECHOLOCK_TOOLS/cargo-deb" $cargo_deb
    echo $cargo_deb >"$ECHOLOCK_TOOLS/cargo-deb/.installed"
fi
