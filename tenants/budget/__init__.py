"""One budget across clusters: how it is divided, and how a share is changed without overshoot."""
