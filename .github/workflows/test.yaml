name: test
on:
  push: {branches: [main]}
  pull_request:
permissions:
  contents: read

jobs:
  processes:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        kubernetes: ["1.30.3", "1.34.3"]
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0} # The upgrade tests run the release from the history.
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      # These runners have cgroup v2, so the tests on real nodes are skipped.
      - run: make test test-slow
        env:
          TENANTRY_KUBERNETES: ${{ matrix.kubernetes }}

  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: make install
      - run: .venv/bin/tenantry testbed up --driver kind --clusters 4 --dir "$RUNNER_TEMP/bed"
      - run: .venv/bin/pytest e2e --members "$RUNNER_TEMP"/bed/member-?.kubeconfig
