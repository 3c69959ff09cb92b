"""CEL as Kubernetes has it, for any feature that takes expressions from its users."""
