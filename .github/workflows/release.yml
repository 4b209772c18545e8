# A tag of "v" and the version in Cargo.toml becomes a draft release, with a wheel, a .deb and an archive for each architecture.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v6
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - run: cargo install --locked cargo-deb@3.8.0
      - name: Build the packages
        run: |
          python3 -m venv "$RUNNER_TEMP/tools"
          "$RUNNER_TEMP/tools/bin/pip" install -r packaging/requirements.txt
          PATH=$RUNNER_TEMP/tools/bin:$PATH packaging/build dist
      - name: Check the version against the tag, and the oracles on this CPU
        run: |
          sudo apt-get install -y ./dist/*.deb
          test "$(echolock --version)" = "echolock ${GITHUB_REF_NAME#v}"
          echolock selftest --backend cpu
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          path: dist/

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
