"""The projector, or mmproj, that lets a model see: finding it, and bringing it to this disk."""

from surefoot.store.projectors.finding import can_see, find_projector, projector_of
from surefoot.store.projectors.given import fetch_projector
from surefoot.store.projectors.projector import Blind, Projector

__all__ = ["Blind", "Projector", "can_see", "fetch_projector", "find_projector", "projector_of"]
