"""The routes of Anthropic's Messages API."""

from fastapi import APIRouter

router = APIRouter(tags=["Anthropic"])
