# The lab's script is typed in its comments, so the browser gets it as it is written.
"$ECHOLOCK_TOOLS/lab/node_modules/.bin/tsc" --project tests/lab/tsconfig.json
NODE_PATH=$ECHOLOCK_TOOLS/lab/node_modules "$ECHOLOCK_TOOLS/lab/node_modules/.bin/eslint" \
    --config tests/lab/eslint.config.cjs templates/lab tests/lab
