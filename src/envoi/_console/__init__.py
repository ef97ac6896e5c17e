"""The web console, and the operator's view.

Each is a page in `static/` and a few routes. The routes turn tasks into what is to be shown, and the page only draws.
"""
