"""Running the test files of Gatekeeper and Kyverno, with no hub and no cluster."""
