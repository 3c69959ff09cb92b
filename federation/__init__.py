"""Generic machinery: object model, store, API server and controller runtime. Knows no feature."""
