"""The ways in which models write a call's arguments, one to a file."""
