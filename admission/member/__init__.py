"""Policy in one member: keeping it in force, auditing, and the webhook for Rego."""
