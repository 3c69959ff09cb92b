"""What can go wrong in bringing a policy in."""


class Unportable(ValueError):
    """An AdmissionPolicy could not be made to give the same verdicts."""
