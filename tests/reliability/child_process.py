"""Runs a function in a new interpreter, so that a crash fails one test and no more."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor


def in_child(function, *arguments):
    """It has this process's environment as it is now. Its exception is raised here."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
