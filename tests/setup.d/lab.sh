# The lab's page is driven in Chromium, and its script is linted and type-checked. echolock itself needs no Node.
apt_tool chromium chromium
apt_tool npm nodejs npm
lab_tools=(playwright-core@1.56.0 typescript@5.9.3 eslint@9.39.1 @eslint/js@9.39.1)
if ! holds lab "${lab_tools[@]}"; then
    echo "installing into $ECHOLOCK_TOOLS/lab: ${lab_tools[*]}"
    npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$ECHOLOCK_TOOLS/lab" "${lab_tools[@]}"
    echo "${lab_tools[*]}" >"$ECHOLOCK_TOOLS/lab/.installed"
fi
