"""What HTTP needs, whichever the protocol."""
