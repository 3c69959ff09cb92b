"""The machinery that every feature builds on: object model, store, API server and controllers."""
