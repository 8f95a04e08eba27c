"""The routes of OpenAI's Responses API."""

from fastapi import APIRouter

router = APIRouter(tags=["OpenAI Responses"])
