"""Guesses at a reply's next tokens, which one step then checks together.

A guess never changes a reply. Each token is still sampled from its own logits, by a draw that
depends only on the seed and its place; a right guess only means that the next logits are ready.
"""
