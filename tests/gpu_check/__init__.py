"""scripts/gpu-check. It lives among the tests for their model builder, which needs no download."""
