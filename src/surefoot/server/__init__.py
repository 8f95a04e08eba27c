"""The HTTP server and the batch runner. They need the extra `server`.

`app.create_app`, the classes in `settings`, and `ray.build` are public. The rest is internal.
"""
